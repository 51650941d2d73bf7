"""The two commands."""

import argparse
import io
import json
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path

from torchmetrics_frontier._runtime.exceptions import require_extra
from torchmetrics_frontier.cli.extraction import chosen_device, chosen_feature
from torchmetrics_frontier.cli.options import PROGRAM, new_parser
from torchmetrics_frontier.data.extracted import holds_features
from torchmetrics_frontier.data.features import Features
from torchmetrics_frontier.data.source import Source
from torchmetrics_frontier.data.sources import Unreadable, open_path
from torchmetrics_frontier.metrics.naming import BY_NAME
from torchmetrics_frontier.ranking.compare import compare, require_ranking
from torchmetrics_frontier.ranking.runs import Runs
from torchmetrics_frontier.ranking.table import Comparison
lazy from torchmetrics_frontier.plotting.canvas import save

#: By the option that names such a file: its ending, and how to make its text.
_EXPORTS: dict[str, tuple[str, Callable[[Comparison], str]]] = {
    "json": (".json", lambda table: json.dumps(table.to_dict(), indent=2) + "\n"),
    "html": (".html", Comparison.to_html),
    "latex": (".tex", Comparison.to_latex),
    "markdown": (".md", Comparison.to_markdown),
}


def main(arguments: Sequence[str] | None = None) -> int:
    """Run one command, and return its exit status. A mistake is reported in one line."""
    options = new_parser().parse_args(arguments)
    if isinstance(sys.stdout, io.TextIOWrapper):  # a terminal that lacks ± must not cost the results
        sys.stdout.reconfigure(errors="replace")
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_, **__: _say("warning", message)
        try:
            {"extract": _extract, "compare": _compare}[options.command](options)
        except KeyboardInterrupt:
            return 130
        except Exception as error:
            if options.traceback:
                raise
            _say("error", error)
            return 1
    return 0


def _say(kind: str, message: object) -> None:
    print(f"{PROGRAM}: {kind}: {' '.join(str(message).split()) or type(message).__name__}", file=sys.stderr)


def _extract(options: argparse.Namespace) -> None:
    output = Path(options.output)
    if output.suffix.lower() != ".npz":
        raise ValueError(f"The output must be a .npz file, got {output}.")
    if output.exists() and not holds_features(output):
        raise ValueError(f"{output} holds other data than saved features, and is not overwritten.")
    output.parent.mkdir(parents=True, exist_ok=True)
    source = _opened(options.source, options)
    feature = chosen_feature([source], options)
    features = Features.extract(source, None if source.kind == "rows" else feature, batch_size=options.batch_size)
    features.save(output)
    print(f"{output}: {features}")


def _compare(options: argparse.Namespace) -> None:
    metrics = {name: BY_NAME[name](seed=options.seed).to(chosen_device(options)) for name in options.metrics}
    require_ranking(*next(iter(metrics.items())))
    paths, files = _paths_by_model(options), _files_to_write(options)
    if options.figures:
        require_extra("plot", "matplotlib")  # now, and not after the extraction
        Path(options.figures).mkdir(parents=True, exist_ok=True)

    # All paths are opened before a model is loaded, and that is checked before anything is extracted.
    reference, train = (
        _opened(options.reference, options),
        [open_path(options.train, options.train, options.field or ())] if options.train else [],
    )
    runs = {
        model: [Unreadable.unless(partial(_opened, path, options), path) for path in own]
        for model, own in paths.items()
    }
    readable = [source for own in runs.values() for source in own if not isinstance(source, Unreadable)]
    feature = chosen_feature([reference, *readable, *train], options)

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
    save(table.plot()[0], folder / "comparison.png")
    for place, model in enumerate(table.ranking, 1):
        if drawn := table.plot_examples(model):
            short_name = re.sub(r"\W+", "_", model)[-40:].strip("_")
            save(drawn[0], folder / f"examples_{place}_{short_name}.png")


def _opened(path: str, options: argparse.Namespace) -> Source:
    source = open_path(path, path, options.field or ())
    if options.classes:
        source.use_classes()
    elif options.classes is False:
        source.condition = None
    return source
