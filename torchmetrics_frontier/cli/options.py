"""The commands' options and help."""

import argparse
from typing import Any, NoReturn, get_args

import torch

from torchmetrics_frontier import __version__
from torchmetrics_frontier.extractors.base import Precision
from torchmetrics_frontier.extractors.images import DEFAULT_IMAGE_MODEL
from torchmetrics_frontier.extractors.text import DEFAULT_TEXT_MODEL
from torchmetrics_frontier.metrics.naming import BY_NAME

PROGRAM = "torchmetrics-frontier"
_SOURCES = "a folder of images, saved features, or a .npy, .npz, .txt, .jsonl, .csv or .parquet file"
_EXTRACT_EXAMPLES = f"""\
  {PROGRAM} extract data/val val.npz
  {PROGRAM} extract human.jsonl human.npz --field completion --model gpt2 --max-length 128
"""
_COMPARE_EXAMPLES = f"""\
  {PROGRAM} compare val.npz out/cfg1 out/cfg2
  {PROGRAM} compare val.npz out/cfg1 out/cfg2 --metrics fi fd kid prdc --html report.html --latex table.tex
  {PROGRAM} compare data/val out/base --runs ours out/seed0 out/seed1 out/seed2 --classes
  {PROGRAM} compare val.npz out/cfg1 --train train.npz
  {PROGRAM} compare real.npy fake.npy --model none
"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{PROGRAM}: error: {message}. See `{self.prog} --help`.\n")


def new_parser() -> argparse.ArgumentParser:
    def described(text: str, examples: str) -> dict[str, Any]:
        layout = argparse.RawDescriptionHelpFormatter
        return {"description": text, "epilog": f"examples:\n{examples}", "formatter_class": layout}

    about = "Compare the samples of generative models with real ones."
    parser = _Parser(PROGRAM, **described(about, _EXTRACT_EXAMPLES + _COMPARE_EXAMPLES))
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(dest="command", required=True, metavar="{extract,compare}")

    about = "Save the features of some samples, to compare with them again and again."
    extracting = commands.add_parser("extract", help=about, **described(about, _EXTRACT_EXAMPLES))
    extracting.add_argument("source", help=_SOURCES)
    extracting.add_argument("output", help="the .npz file to write")

    about = "Score models against a reference, and print a table with the best first."
    comparing = commands.add_parser("compare", help=about, **described(about, _COMPARE_EXAMPLES))
    comparing.add_argument("reference", help=f"the real samples: {_SOURCES}")
    models = comparing.add_argument(
        "models", nargs="+", default=[], metavar="samples", help="likewise each model's, named by its path"
    )
    models.required = False  # beside --runs. With nargs="*", no option could stand between the paths.
    comparing.add_argument(
        "--runs",
        nargs="+",
        action="append",
        default=[],
        metavar=("NAME", "SAMPLES"),
        help="a model's name, and its samples from each of several training seeds",
    )
    comparing.add_argument(
        "--metrics", nargs="+", choices=BY_NAME, default=["fi"], help="the first ranks (default: fi)"
    )
    comparing.add_argument("--train", metavar="SOURCE", help="the training set, to add the share of copies of it")
    comparing.add_argument("--html", metavar="FILE", help="write a page with the table, charts and examples")
    comparing.add_argument("--latex", metavar="FILE", help="write the table for LaTeX")
    comparing.add_argument("--markdown", metavar="FILE", help="write the table in Markdown")
    comparing.add_argument("--json", metavar="FILE", help="write a summary of the reports; - prints it instead")
    comparing.add_argument("--figures", metavar="FOLDER", help="draw the values, frontiers and examples there")
    comparing.add_argument("--seed", type=int, default=0, help="of the metrics (default: 0)")

    for command in (extracting, comparing):
        _add_extraction_options(command)
    return parser


def _add_extraction_options(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "--model",
        help="the extractor's model, as a name on the Hugging Face hub or a folder; none takes RGB pixels in [0, 1], "
        f"or arrays as they are (default: that of saved features, else {DEFAULT_IMAGE_MODEL} or {DEFAULT_TEXT_MODEL})",
    )
    device = "cuda" if torch.cuda.is_available() else "cpu"
    command.add_argument("--device", default=device, help="such as cpu, cuda:1 or mps (default: cuda if there is one)")
    command.add_argument(
        "--field",
        action="append",
        help="the key of the array in a .npz file, or of the text in JSON records, such as messages.-1.content; "
        "with several, each file takes the first that it has",
    )
    command.add_argument(
        "--classes",
        action=argparse.BooleanOptionalAction,
        help="take each folder's subfolders as labels, or leave out those of saved features (default: as saved)",
    )
    command.add_argument("--ignore", action="append", default=[], metavar="COLUMN", help="of a table, to leave out")
    command.add_argument("--max-length", type=int, metavar="N", help="tokens of a text (default: as saved, else 1024)")
    command.add_argument(
        "--value-range",
        type=float,
        nargs=2,
        metavar=("BLACK", "WHITE"),
        help="of images in arrays, and in files of over 8 bits",
    )
    command.add_argument("--batch-size", type=int, default=256, metavar="N", help="most samples at once (default: 256)")
    command.add_argument(
        "--precision", choices=get_args(Precision), default="auto", help="of the model (default: float16 on CUDA)"
    )
    command.add_argument("--compile", action="store_true", help="compile the model, which pays for many samples")
    command.add_argument("--traceback", action="store_true", help="show where an error comes from")
