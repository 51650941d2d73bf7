"""The command line."""

import argparse
import io
import json
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NoReturn, get_args

import torch

from torchmetrics_frontier import __version__
from torchmetrics_frontier.data.extracted import holds_features
from torchmetrics_frontier.data.features import Features
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.layout import NO_EXTRACTOR, PIXELS, Description
from torchmetrics_frontier.data.sources import Source, Unreadable, open_path
from torchmetrics_frontier.extractors.base import Precision
from torchmetrics_frontier.extractors.images import DEFAULT_IMAGE_MODEL, ImageFeatures
from torchmetrics_frontier.extractors.pixels import RGBPixels
from torchmetrics_frontier.extractors.tables import TableFeatures, feature_for
from torchmetrics_frontier.extractors.text import DEFAULT_TEXT_MODEL, TextFeatures
from torchmetrics_frontier.metrics.naming import BY_NAME
from torchmetrics_frontier.ranking.compare import compare, require_ranking
from torchmetrics_frontier.ranking.runs import Runs
from torchmetrics_frontier.ranking.table import Comparison

_PROGRAM = "torchmetrics-frontier"
#: By the option that names such a file: its ending, and how to make its text.
_EXPORTS: dict[str, tuple[str, Callable[[Comparison], str]]] = {
    "json": (".json", lambda table: json.dumps(table.to_dict(), indent=2) + "\n"),
    "html": (".html", Comparison.to_html),
    "latex": (".tex", Comparison.to_latex),
    "markdown": (".md", Comparison.to_markdown),
}
_PLURALS = {"images": "images", "table": "tables", "text": "texts"}
_SOURCES = "a folder of images, saved features, or a .npy, .npz, .txt, .jsonl, .csv or .parquet file"
_EXTRACT_EXAMPLES = f"""\
  {_PROGRAM} extract data/val val.npz
  {_PROGRAM} extract human.jsonl human.npz --field completion --model gpt2 --max-length 128
"""
_COMPARE_EXAMPLES = f"""\
  {_PROGRAM} compare val.npz out/cfg1 out/cfg2
  {_PROGRAM} compare val.npz out/cfg1 out/cfg2 --metrics fi fd kid prdc --html report.html --latex table.tex
  {_PROGRAM} compare data/val out/base --runs ours out/seed0 out/seed1 out/seed2 --classes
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
    source = open_path(options.source, options.source, options.field or ())
    _choose_classes([source], options)
    feature = _feature_for([source], options)
    features = Features.extract(source, None if source.kind == "rows" else feature, batch_size=options.batch_size)
    features.save(output)
    print(f"{output}: {features}")


def _compare(options: argparse.Namespace) -> None:
    metrics = {name: BY_NAME[name](seed=options.seed).to(_device(options)) for name in options.metrics}
    require_ranking(*next(iter(metrics.items())))
    paths, files = _paths_by_model(options), _files_to_write(options)
    if options.figures:
        from torchmetrics_frontier import plotting  # noqa: F401  (fail now, not after the extraction)

        Path(options.figures).mkdir(parents=True, exist_ok=True)

    def opened(path: str) -> Source:
        return open_path(path, path, options.field or ())

    # All paths are opened before a model is loaded, and that is checked before anything is extracted.
    reference, train = opened(options.reference), [opened(options.train)] if options.train else []
    runs = {model: [Unreadable.unless(partial(opened, path), path) for path in own] for model, own in paths.items()}
    readable = [source for own in runs.values() for source in own if not isinstance(source, Unreadable)]
    _choose_classes([reference, *readable], options)
    feature = _feature_for([reference, *readable, *train], options)

    def given(source: Source) -> Source | Features:
        """Arrays of rows skip the extractor."""
        is_rows = source.kind == "rows" and source.features is None and not isinstance(source, Unreadable)
        return Features.extract(source) if is_rows and feature is not None else source

    table = compare(
        given(reference),
        {model: Runs(*map(given, own)) for model, own in runs.items()},
        feature=feature,
        metrics=metrics,
        train=next(map(given, train), None),
        batch_size=options.batch_size,
    )
    print(json.dumps(table.to_dict()) if options.json == "-" else f"{table}\n{table.origin}")
    for kind, file in files.items():
        file.write_text(_EXPORTS[kind][1](table), encoding="utf-8", errors="replace")
    if options.figures:
        _draw(table, Path(options.figures))
    if table.causes:
        raise ValueError(f"These could not be scored: {', '.join(table.causes)}.")


def _paths_by_model(options: argparse.Namespace) -> dict[str, list[str]]:
    models = [*([path, path] for path in options.models), *options.runs]
    if not models:
        raise ValueError("The samples of a model are required, as a path or with --runs.")
    if any(len(model) < 3 for model in options.runs):
        raise ValueError("--runs takes a name, and then the samples of at least two runs.")
    if len(paths := {name: own for name, *own in models}) < len(models):
        raise ValueError("A model is given twice.")
    return paths


def _files_to_write(options: argparse.Namespace) -> dict[str, Path]:
    named = {kind: name for kind in _EXPORTS if (name := getattr(options, kind)) and (kind, name) != ("json", "-")}
    for kind, name in named.items():
        if Path(name).suffix.lower() != _EXPORTS[kind][0]:  # or a forgotten name would overwrite the next argument
            raise ValueError(f"--{kind} takes a {_EXPORTS[kind][0]} file, got {name}.")
        Path(name).parent.mkdir(parents=True, exist_ok=True)
    return {kind: Path(name) for kind, name in named.items()}


def _draw(table: Comparison, folder: Path) -> None:
    import matplotlib.pyplot as plt

    table.plot()[0].savefig(folder / "comparison.png", dpi=150)
    for place, model in enumerate(table.ranking, 1):
        if drawn := table.plot_examples(model):
            short_name = re.sub(r"\W+", "_", model)[-40:].strip("_")
            drawn[0].savefig(folder / f"examples_{place}_{short_name}.png", dpi=150)
            plt.close(drawn[0])


def _choose_classes(sources: list[Source], options: argparse.Namespace) -> None:
    for source in sources:
        if options.classes:
            source.use_classes()
        elif options.classes is False:
            source.condition = None


def _feature_for(sources: list[Source], options: argparse.Namespace) -> Feature | None:
    """The extractor of the sources that are not rows. It settles the kind of those that may be images."""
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
        raise ValueError(f"{' cannot be compared with '.join(sorted(_PLURALS[kind] for kind in kinds)).capitalize()}.")
    if "table" in kinds or options.ignore:
        if options.model not in (None, "none"):
            raise ValueError("Tables need no --model. For a column of texts, name it with --field.")
        return TableFeatures(sources[0], ignore=options.ignore) if options.ignore else feature_for(sources, None)
    feature = _extractor(kinds.pop(), next(iter(saved.values()), None), options) if kinds else None
    if feature is None and options.model not in (None, "none") and len(saved) < len(sources):
        raise ValueError("--model is for images and texts, but these arrays are rows already. Leave it out.")
    for name, description in saved.items():
        description.require_like(Description.of(feature), name, "--model")
    # Arrays are taken as they are, unless that would put them on another scale than the pictures beside them.
    has_pictures = PIXELS in saved.values() or any(source.holds_pictures for source in sources)
    as_pixels = feature is None and (options.value_range or has_pictures or (unsure and are_images))

    feature = RGBPixels(options.value_range and tuple(options.value_range)) if as_pixels else feature
    return None if feature is None else _ChannelsFirst(feature)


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
