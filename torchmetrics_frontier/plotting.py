"""Figures. Each function returns `(figure, axes)`, and draws on `ax` if it is given one."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch

from torchmetrics_frontier._runtime.exceptions import needs_extra
from torchmetrics_frontier.comparison.copies.report import CopyReport
from torchmetrics_frontier.comparison.report import TwoSampleReport
from torchmetrics_frontier.data.pictures import is_pil, pil_pixels
from torchmetrics_frontier.estimation.curves import FrontierCurve, MAUVECurve, PRDCurve
from torchmetrics_frontier.information.diagnostics import Calibration, Consistency
from torchmetrics_frontier.information.report import GILBOReport

with needs_extra("plot"):
    import matplotlib.pyplot as plt
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure
    from matplotlib.ticker import MaxNLocator

__all__ = [
    "plot_calibration",
    "plot_cells",
    "plot_classes",
    "plot_consistency",
    "plot_copies",
    "plot_curves",
    "plot_extremes",
    "plot_training_curve",
]
_MOST_LABELLED = 30
Plot = tuple[Any, Axes]

#: For each kind of curve, the field and label of the horizontal axis and of the vertical one.
_CURVE_AXES = {
    FrontierCurve: (
        ("diversity_error", "Diversity error: real data that the model misses"),
        ("quality_error", "Quality error: samples unlike real data"),
    ),
    MAUVECurve: (("diversity", "Diversity: exp(−c·KL(P‖R))"), ("quality", "Quality: exp(−c·KL(Q‖R))")),
    PRDCurve: (("recall", "Diversity (recall)"), ("precision", "Quality (precision)")),
}


def offscreen_figure() -> Figure:
    """One that pyplot does not track, so that it needs no display and is freed with its last use."""
    return Figure(layout="constrained")


def offscreen_axes() -> Axes:
    return offscreen_figure().subplots()


def plot_results(results: Any, name: str, higher_is_better: bool | None, ax: Axes | None = None) -> Plot:
    """Scalars in order, with a band of two standard errors where they are reports that have one, or else curves."""
    labelled = _labelled(results)
    values = [getattr(result, "value", result) for result in labelled.values()]
    if type(values[0]) in _CURVE_AXES:
        return plot_curves(results, ax)
    ax = _axes(ax)
    heights = np.array([float(value) for value in values])
    errors = 2 * np.array([getattr(result, "stderr", math.nan) for result in labelled.values()])
    places = [0 if label is None else _as_text(label) for label in labelled]
    band = "± 2 standard errors" if np.isfinite(errors).any() else None
    if len(places) == 1 or isinstance(places[0], str):
        ax.errorbar(places, heights, errors if band else None, fmt="o", capsize=4, label=band)
        ax.set_xticks([] if None in labelled else places)
    else:
        (line,) = ax.plot(places, heights, marker="o")
        ax.fill_between(places, heights - errors, heights + errors, color=line.get_color(), alpha=0.25, label=band)
        ax.xaxis.set_major_locator(MaxNLocator(integer=True))
        ax.set_xlabel("Step")
    ax.set_ylabel(name + {None: "", True: " (higher is better)", False: " (lower is better)"}[higher_is_better])
    if band:
        ax.legend()
    return ax.figure, ax


def plot_curves(curves: Any, ax: Axes | None = None, *, coarse: bool = False) -> Plot:
    """Frontiers, MAUVE curves or PRD curves on one axis: one, a sequence or a dict of curves or their reports.

    With `coarse`, it draws the reports' curves on the k-means cells, dashed.
    """
    ax, labelled = _axes(ax), _labelled(curves)
    for label, item in labelled.items():
        curve = getattr(item, "coarse_curve", None) if coarse else getattr(item, "curve", item)
        if type(curve) not in _CURVE_AXES:
            raise TypeError(
                f"Expected {'reports' if coarse else 'curves or their reports'}, got {type(item).__name__}."
            )
        (x, x_label), (y, y_label) = _CURVE_AXES[type(curve)]
        style = "--" if coarse else "-"
        ax.plot(getattr(curve, x).cpu(), getattr(curve, y).cpu(), style, label=_as_text(label))
        ax.set(xlabel=x_label, ylabel=y_label)
    ax.update_datalim([(0, 0)])
    if None not in labelled:
        ax.legend()
    return ax.figure, ax


def plot_models(reports: Mapping[str, TwoSampleReport | CopyReport], higher_is_better: bool) -> tuple[Figure, Any]:
    """Models' values from the top down, beside their curves in the same colours."""
    height = max(4.0, 1 + 0.35 * len(reports))
    figure = plt.figure(figsize=(11, height), layout="constrained")
    values, curves = axes = figure.subplots(1, 2)
    for place, report in enumerate(reports.values()):
        error = 2 * report.stderr if hasattr(report, "stderr") else None
        values.errorbar(np.array(report.value), place, xerr=error, fmt="o", capsize=4)
    names = [_as_text(textwrap.fill(str(name), 32)) for name in reports]
    values.set_yticks(range(len(reports)), names)
    values.set_ylim(len(reports) - 0.5, -0.5)
    direction, band = "higher" if higher_is_better else "lower", "" if error is None else ", ± 2 standard errors"
    values.set_xlabel(f"{getattr(report, 'name', 'CopyRate')} ({direction} is better){band}")
    if isinstance(report, TwoSampleReport):
        plot_curves_and_coarse(reports, curves)
    else:
        curves.set_axis_off()
    return figure, axes


def plot_curves_and_coarse(reports: Mapping[str, Any], ax: Axes) -> Plot:
    """The curves, and dashed in the same colours those on k-means cells, if any differ."""
    plot_curves(reports, ax)
    if not all(report.curve[0].equal(report.coarse_curve[0]) for report in reports.values()):
        ax.set_prop_cycle(None)
        plot_curves(reports, ax, coarse=True)
        ax.legend(ax.lines[: len(reports)], [_as_text(name) for name in reports], title="dashed: k-means cells")
    return ax.figure, ax


def plot_cells(report: TwoSampleReport, real: Any, fake: Any, *, rank: int = 0) -> tuple[Figure, Any]:
    """Real samples from the most missing cells, and generated ones from the most excess cells.

    Args:
        report: A report of the metric that was fed the samples.
        real: The real images or texts, in the order in which `rank` fed them.
        fake: Likewise the generated ones.
        rank: Whose examples to show.
    """
    rows = [
        (f"{kind}\n{cell.num_real} real, {cell.num_fake} fake", [samples[i] for r, i in cell.examples if r == rank])
        for kind, cells, samples in (("missing", report.missing_cells, real), ("excess", report.excess_cells, fake))
        for cell in cells[:3]
    ]
    if not any(samples for _, samples in rows):
        raise ValueError(f"The report has no missing or excess cell with examples from rank {rank}.")
    figure = plt.figure(figsize=(10, 1.1 * len(rows)), layout="constrained")
    return figure, _gallery(figure, rows)


def plot_extremes(report: TwoSampleReport, real: Any, fake: Any, *, rank: int = 0) -> tuple[Figure, Any]:
    """The least realistic generated samples above the least covered real ones, worst first.

    The arguments are those of `plot_cells`.
    """
    kinds = (report.least_realistic, fake), (report.least_covered, real)
    rows = [[samples[i] for r, i in examples if r == rank] for examples, samples in kinds]
    if not any(rows):
        raise ValueError(f"The report has no extreme rows from rank {rank}.")
    figure = plt.figure(layout="constrained")
    return figure, draw_extremes(figure, *rows)


def draw_extremes(figure: Figure, least_realistic: list[Any], least_covered: list[Any]) -> Any:
    """A kind of which there are no samples gets no row."""
    kinds = ("least realistic\nfake", least_realistic), ("least covered\nreal", least_covered)
    rows = [(label, samples) for label, samples in kinds if samples]
    figure.set_size_inches(10, 1.2 * len(rows))
    return _gallery(figure, rows)


def plot_classes(report: TwoSampleReport, ax: Axes | None = None) -> Plot:
    """Each class's frontier integral with two standard errors, worst first. Those with too few rows are left out."""
    scored = {label: found for label, found in report.classes.items() if not math.isnan(found.value)}
    if not scored:
        raise ValueError("The report has no class with enough rows. Feed integer labels as `condition`.")
    ax, is_crowded = _axes(ax), len(scored) > _MOST_LABELLED
    values, errors = zip(*((found.value, 2 * found.stderr) for found in scored.values()), strict=True)
    style = {"fmt": ".", "elinewidth": 0.3, "ecolor": "silver"} if is_crowded else {"fmt": "o", "capsize": 4}
    ax.errorbar(range(len(scored)), values, errors, label="± 2 standard errors", **style)  # type: ignore[arg-type]
    ax.axhline(0, color="black", linewidth=0.5)
    if not is_crowded:
        ax.set_xticks(range(len(scored)), list(map(str, scored)))
    ax.set(xlabel="Classes, worst first", ylabel="Frontier integral within the class")
    ax.legend()
    return ax.figure, ax


def plot_copies(report: CopyReport, train: Any, fake: Any, *, rank: int = 0) -> tuple[Figure, Any]:
    """The fakes that are closest to a training sample, each above that sample.

    Args:
        report: A report of the `CopyRate` that was fed the samples.
        train: The training images or texts in their order, as a tensor, a list or a `Dataset`.
        fake: The generated ones, in the order in which `rank` fed them.
        rank: Whose fakes to show.
    """
    pairs = [pair for pair in report.closest_pairs if pair.fake.rank == rank]
    if not pairs:
        raise ValueError(f"The report has no pair with a fake from rank {rank}.")
    originals = [item[0] if isinstance(item := train[pair.train], tuple) else item for pair in pairs]
    figure = plt.figure(figsize=(10, 2.7), layout="constrained")
    axes = _gallery(figure, [("fake", [fake[pair.fake.position] for pair in pairs]), ("training\nsample", originals)])
    for ax, pair in zip(axes[0], pairs, strict=False):
        ax.set_title(f"ratio {pair.ratio:.2f}", fontsize=9)
    return figure, axes


def plot_training_curve(report: GILBOReport, ax: Axes | None = None) -> Plot:
    """The encoder network's validation score during training, and the final bound."""
    ax = _axes(ax)
    ax.plot(report.training_curve.steps, report.training_curve.scores, marker=".", label="network, validation pairs")
    ax.axhline(report.value, color="black", linestyle="--", label="GILBO, scored pairs")
    ax.set(xlabel="Step", ylabel="Nats")
    ax.legend()
    return ax.figure, ax


def plot_calibration(calibration: Calibration, ax: Axes | None = None) -> Plot:
    """Observed against nominal coverage. Below the diagonal, the encoder is too sure."""
    ax = _axes(ax)
    ax.plot([0, 1], [0, 1], color="black", linestyle="--", label="calibrated")
    ax.plot(calibration.nominal.cpu(), calibration.observed.cpu(), marker=".", label="encoder")
    ax.set(xlabel="Probability of the encoder's region", ylabel="Share of true latents inside it")
    ax.legend()
    return ax.figure, ax


def plot_consistency(consistency: Consistency) -> tuple[Figure, Any]:
    """Samples above their regenerations, from the least to the most changed, and the distribution of the change."""
    divergences = consistency.symmetrized_kl.cpu()
    shown = divergences.argsort()[torch.linspace(0, len(divergences) - 1, 8).long()].tolist()
    figure = plt.figure(figsize=(10, 5.5), layout="constrained")
    top, bottom = figure.subfigures(2, 1, squeeze=False)[:, 0]
    rows = ("generated", consistency.samples), ("regenerated", consistency.regenerated)
    gallery = _gallery(top, [(label, [samples[i] for i in shown]) for label, samples in rows])
    for ax, index in zip(gallery[0], shown, strict=False):
        ax.set_title(f"KL {divergences[index]:.1f}", fontsize=9)
    ax = bottom.subplots()
    ax.hist(divergences.numpy(), bins=30)
    ax.set(xlabel="Symmetrized KL between the two encodings (nats)", ylabel="Samples")
    return figure, (gallery, ax)


def _axes(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def _as_text(label: Any) -> Any:
    """matplotlib would read a user's $ as mathematics, and leave a label that starts with _ out of the legend."""
    if not isinstance(label, str):
        return label
    return (" " if label.startswith("_") else "") + label.replace("$", r"\$")


def _labelled(items: Any) -> Mapping[Any, Any]:
    if type(items) in _CURVE_AXES and items[0].ndim == 2:  # stacked by `MetricTracker`
        items = [type(items)(*columns) for columns in zip(*items, strict=True)]
    is_several = type(items) not in _CURVE_AXES and (isinstance(items, Sequence) or getattr(items, "ndim", 0) > 0)
    labelled = items if isinstance(items, Mapping) else dict(enumerate(items)) if is_several else {None: items}
    if not labelled:
        raise ValueError("There is nothing to plot: `val` is empty.")
    return labelled


def _gallery(figure: Any, rows: list[tuple[str, list[Any]]]) -> Any:
    has_text = any(isinstance(sample, str) for _, samples in rows for sample in samples)
    axes = figure.subplots(len(rows), 3 if has_text else 8, squeeze=False)
    for (label, samples), row in zip(rows, axes, strict=True):
        for ax in row:
            ax.set(xticks=[], yticks=[], frame_on=False)
        row[0].set_ylabel(label, rotation=0, ha="right", va="center")
        for ax, sample in zip(row, samples, strict=False):
            _show(ax, sample)
    return axes


def _show(ax: Axes, sample: Any) -> None:
    if isinstance(sample, str):
        ax.text(0, 0.5, textwrap.fill(sample, 46, max_lines=6), fontsize=7, va="center", parse_math=False)
        return
    image = torch.as_tensor(pil_pixels(sample)[0] if is_pil(sample) else sample).detach().float().cpu()
    if image.ndim < 2:
        ax.plot(image.reshape(-1), marker=".")
        return
    image = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-12)
    if image.ndim == 3:
        image = image.permute(1, 2, 0) if len(image) == 3 else image.mean(0)
    ax.imshow(image.numpy(), cmap="gray")
