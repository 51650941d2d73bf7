"""The command line."""

import argparse
import io
import json
import sys
import warnings
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NoReturn, get_args

import torch

from torchmetrics_frontier import MAUVE, PRD, DivergenceFrontier, Features, FrontierIntegral, __version__, compare
from torchmetrics_frontier.data.extracted import holds_features
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.layout import NO_EXTRACTOR, PIXELS, Description
from torchmetrics_frontier.data.sources import open_path
from torchmetrics_frontier.extractors.base import Precision
from torchmetrics_frontier.extractors.images import DEFAULT_IMAGE_MODEL, ImageFeatures
from torchmetrics_frontier.extractors.pixels import RGBPixels
from torchmetrics_frontier.extractors.text import DEFAULT_TEXT_MODEL, TextFeatures

_PROGRAM = "torchmetrics-frontier"
_METRICS: dict[str, Callable[..., Any]] = {
    "fi": FrontierIntegral,
    "frontier": lambda seed: DivergenceFrontier(summary="midpoint", seed=seed),
    "mauve": MAUVE,
    "prd": PRD,
}
_SOURCES = "a folder of images, saved features, or a .npy, .npz, .txt or .jsonl file"
_EXTRACT_EXAMPLES = f"""\
  {_PROGRAM} extract data/val val.npz
  {_PROGRAM} extract human.jsonl human.npz --field completion --model gpt2 --max-length 128
"""
_COMPARE_EXAMPLES = f"""\
  {_PROGRAM} compare val.npz out/cfg1 out/cfg2
  {_PROGRAM} compare val.npz out/cfg1 out/cfg2 --metrics fi mauve --json out.json --figures figures/
  {_PROGRAM} compare val.npz out/cfg1 --train train.npz
  {_PROGRAM} compare real.npy fake.npy --model none
"""


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. A mistake is reported in one line."""
    options = _parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks ± must not cost the results
        sys.stdout.reconfigure(errors="replace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            options.run(options)
        except KeyboardInterrupt:
            return 130
        except Exception as error:
            if options.traceback:
                raise
            _say("error", error)
            return 1
    return 0


def _say(kind: str, message: object) -> None:
    print(f"{_PROGRAM}: {kind}: {' '.join(str(message).split()) or type(message).__name__}", file=sys.stderr)


def _extract(options: argparse.Namespace) -> None:
    output = Path(options.output)
    if output.suffix.lower() != ".npz":
        raise ValueError(f"The output must be a .npz file, got {output}.")
    if output.exists() and not holds_features(output):
        raise ValueError(f"{output} holds other data than saved features, and is not overwritten.")
    output.parent.mkdir(parents=True, exist_ok=True)
    (features,) = _features_of([options.source], options)
    features.save(output)
    print(f"{output}: {features}")


def _compare(options: argparse.Namespace) -> None:
    metrics = {name: _METRICS[name](seed=options.seed).to(_device(options)) for name in options.metrics}
    if options.metrics[0] == "prd":
        raise ValueError("The first of --metrics ranks the models, and prd is a curve. Put another first.")
    if len(set(options.models)) < len(options.models):
        raise ValueError("A model is given twice.")
    if options.json not in (None, "-"):
        if Path(options.json).suffix.lower() != ".json":  # or a forgotten name would overwrite the next argument
            raise ValueError(f"--json takes a .json file or -, got {options.json}.")
        Path(options.json).parent.mkdir(parents=True, exist_ok=True)
    if options.figures:
        from torchmetrics_frontier import plotting  # noqa: F401  (fail now, not after the extraction)

        Path(options.figures).mkdir(parents=True, exist_ok=True)

    paths = list(dict.fromkeys([options.reference, *options.models, *([options.train] if options.train else [])]))
    features = dict(zip(paths, _features_of(paths, options), strict=True))
    models = {model: features[model] for model in options.models}
    table = compare(features[options.reference], models, metrics=metrics, train=features.get(options.train))
    origin = f"Rows from {features[options.reference].extractor}."
    print(json.dumps(table.to_dict()) if options.json == "-" else f"{table}\n{origin}")
    if options.json not in (None, "-"):
        Path(options.json).write_text(json.dumps(table.to_dict(), indent=2) + "\n", encoding="utf-8")
    if options.figures:
        table.plot()[0].savefig(Path(options.figures) / "comparison.png", dpi=150)
    if unscored := [model for model in options.models if model not in table.ranking]:
        raise ValueError(f"These could not be scored: {', '.join(unscored)}.")


def _features_of(paths: list[str], options: argparse.Namespace) -> list[Features]:
    """All paths are opened before a model is loaded, and that is checked before anything is extracted."""
    sources = [open_path(path, path, options.field or ()) for path in paths]
    saved = {source.name: source.features.extractor for source in sources if source.features is not None}
    # Arrays that may be images are taken for such if an option or another source says so.
    are_images = (
        options.value_range
        or options.model not in (None, "none")
        or any(source.kind == "images" for source in sources)
        or any(description.kind == "ImageFeatures" or description == PIXELS for description in saved.values())
    )
    unsure = [source for source in sources if source.kind == "maybe images"]
    for source in unsure:
        source.kind = "images" if are_images else "rows"
    kinds = {source.kind for source in sources} - {"rows"}
    if len(kinds) > 1:
        raise ValueError("Images cannot be compared with texts.")
    feature = _extractor(kinds.pop(), next(iter(saved.values()), None), options) if kinds else None
    if feature is None and options.model not in (None, "none") and len(saved) < len(sources):
        raise ValueError("--model is for images and texts, but these arrays are rows already. Leave it out.")
    for name, description in saved.items():
        description.require_like(Description.of(feature), name, "--model")
    # Arrays are taken as they are, unless that would put them on another scale than the pictures beside them.
    has_pictures = PIXELS in saved.values() or any(source.holds_pictures for source in sources)
    as_pixels = feature is None and (options.value_range or has_pictures or (unsure and are_images))

    feature = RGBPixels(options.value_range and tuple(options.value_range)) if as_pixels else feature
    extractors = (None if source.kind == "rows" or feature is None else _ChannelsFirst(feature) for source in sources)
    return [Features.extract(*pair, batch_size=options.batch_size) for pair in zip(sources, extractors, strict=True)]


class _ChannelsFirst:
    """An extractor for arrays from files. Their shapes have been judged whole, so no batch of them is in doubt."""

    def __init__(self, extractor: Feature) -> None:
        self.extractor, self.description = extractor, Description.of(extractor)

    def __call__(self, samples: Any) -> Any:
        if isinstance(samples, torch.Tensor) and samples.ndim == 3:
            samples = samples[:, None]
        elif isinstance(samples, torch.Tensor) and samples.shape[1] not in (1, 3):
            samples = samples.permute(0, 3, 1, 2)
        return self.extractor(samples)


def _extractor(kind: str, saved: Description | None, options: argparse.Namespace) -> Feature | None:
    model, wanted = options.model, "ImageFeatures" if kind == "images" else "TextFeatures"
    if model is None and saved is not None:
        if saved.kind != wanted and saved != NO_EXTRACTOR and not saved.is_scale:
            raise ValueError(f"The saved features are from {saved}, which cannot be run on these {kind} from here.")
        model = saved.model or "none"
    if model == "none" and kind == "text":
        raise ValueError("Texts need a --model.")
    if model == "none":
        return None
    running = {"precision": options.precision, "compile": options.compile}
    if kind == "images":
        value_range = options.value_range and tuple(options.value_range)
        return ImageFeatures(model or DEFAULT_IMAGE_MODEL, value_range=value_range, **running).to(_device(options))
    max_length = options.max_length or dict(saved.settings if saved else ()).get("max_length")
    length = {"max_length": max_length} if max_length else {}
    return TextFeatures(model or DEFAULT_TEXT_MODEL, **length, **running).to(_device(options))


def _device(options: argparse.Namespace) -> torch.device:
    try:
        return torch.empty(0, device=options.device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"--device {options.device} cannot be used: {str(error).partition(chr(10))[0]}") from error


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{_PROGRAM}: error: {message}. See `{self.prog} --help`.\n")


def _parser() -> argparse.ArgumentParser:
    def described(text: str, examples: str) -> dict[str, Any]:
        layout = argparse.RawDescriptionHelpFormatter
        return {"description": text, "epilog": f"examples:\n{examples}", "formatter_class": layout}

    about = "Compare the samples of generative models with real ones."
    parser = _Parser(_PROGRAM, **described(about, _EXTRACT_EXAMPLES + _COMPARE_EXAMPLES))
    parser.add_argument("--version", action="version", version=__version__)
    commands = parser.add_subparsers(required=True, metavar="{extract,compare}")

    about = "Save the features of some samples, to compare with them again and again."
    extracting = commands.add_parser("extract", help=about, **described(about, _EXTRACT_EXAMPLES))
    extracting.add_argument("source", help=_SOURCES)
    extracting.add_argument("output", help="the .npz file to write")
    extracting.set_defaults(run=_extract)

    about = "Score models against a reference, and print a table with the best first."
    comparing = commands.add_parser("compare", help=about, **described(about, _COMPARE_EXAMPLES))
    comparing.add_argument("reference", help=f"the real samples: {_SOURCES}")
    comparing.add_argument("models", nargs="+", metavar="samples", help="likewise each model's, named by its path")
    comparing.add_argument(
        "--metrics", nargs="+", choices=_METRICS, default=["fi"], help="the first ranks (default: fi)"
    )
    comparing.add_argument("--train", metavar="SOURCE", help="the training set, to add the share of copies of it")
    comparing.add_argument("--json", metavar="FILE", help="also write all reports there; - prints them instead")
    comparing.add_argument(
        "--figures", metavar="FOLDER", help="draw the values and frontiers into comparison.png there"
    )
    comparing.add_argument("--seed", type=int, default=0, help="of the metrics (default: 0)")
    comparing.set_defaults(run=_compare)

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
