"""Values and curves of one or several reports."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from torchmetrics_frontier.estimation.curves import CURVE_AXES
from torchmetrics_frontier.plotting.canvas import Plot, as_text, axes_or_new, legible
from torchmetrics_frontier.quantizers.learned.blur import DEVIATIONS
from torchmetrics_frontier.two_sample.report import TwoSampleReport

_MOST_LABELLED = 30


def plot_results(results: Any, name: str, higher_is_better: bool | None, ax: Axes | None = None) -> Plot:
    """Scalars in order, with a band of two standard errors where they are reports that have one, or else curves."""
    labelled = _labelled(results)
    values = [getattr(result, "value", result) for result in labelled.values()]
    if isinstance(values[0], dict) and len(values) == 1:  # several values of one report
        return plot_results(values[0], name, higher_is_better, ax)
    if type(values[0]) in CURVE_AXES:
        return plot_curves(results, ax)
    ax = axes_or_new(ax)
    heights = np.array([float(value) for value in values])
    errors = 2 * np.array([getattr(result, "stderr", math.nan) for result in labelled.values()])
    places = [0 if label is None else as_text(label) for label in labelled]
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
    ax, labelled = axes_or_new(ax), _labelled(curves)
    for label, item in labelled.items():
        curve = getattr(item, "coarse_curve", None) if coarse else getattr(item, "curve", item)
        if type(curve) not in CURVE_AXES:
            raise TypeError(
                f"Expected {'reports' if coarse else 'curves or their reports'}, got {type(item).__name__}."
            )
        (x, x_label), (y, y_label) = CURVE_AXES[type(curve)]
        style = "--" if coarse else "-"
        ax.plot(getattr(curve, x).cpu(), getattr(curve, y).cpu(), style, label=as_text(label))
        ax.set(xlabel=x_label, ylabel=y_label)
    ax.update_datalim([(0, 0)])
    if None not in labelled:
        ax.legend()
    return ax.figure, ax


def plot_by_blur(reports: Any, ax: Axes | None = None) -> Plot:
    """The values at each level of blur, for one report, a sequence or a dict of them.

    A grave fault is high from the left, and a faint one rises only at the right.
    """
    labelled = _labelled(reports)
    for report in labelled.values():
        if not (isinstance(report, TwoSampleReport) and isinstance(report.value, float)):
            raise TypeError("Expected reports whose value is a number. For the frontier, give it a `summary=`.")
        if len(report.by_blur) == 1:
            raise ValueError("The report has no blur. It needs `blur=True` and the quantizer 'auto'.")
    ax = axes_or_new(ax)
    for label, report in labelled.items():
        ax.plot(report.by_blur, marker="o", label=as_text(label))
    ax.set_xticks(range(len(DEVIATIONS)), [f"1/{1 / share:.0f}" if share else "sharp" for share in DEVIATIONS])
    ax.set(xlabel="Blur, as a share of the real rows' radius", ylabel=report.name)
    ax.update_datalim([(0, 0)])
    if None not in labelled:
        ax.legend()
    return ax.figure, ax


def plot_models(reports: Mapping[str, Any], higher_is_better: bool, copy_rates: Sequence[float]) -> tuple[Figure, Any]:
    """Models' values from the top down, beside their curves in the same colours. A copy rate above 0 is named."""
    names, fonts = legible(reports)
    wrapped = [textwrap.fill(name, 28) for name in names]
    with plt.rc_context({"font.family": fonts}):
        figure = plt.figure(figsize=(11, max(4.0, 1 + 0.5 * len(reports))), layout="constrained")
        values, curves = axes = figure.subplots(1, 2)
        for place, report in enumerate(reports.values()):
            error = 2 * report.stderr if hasattr(report, "stderr") else None
            values.errorbar(np.array(report.value), place, xerr=error, fmt="o", capsize=4)
        labels = (
            as_text(name) + (f"\n({rate:.0%} copies)" if rate else "")
            for name, rate in zip(wrapped, copy_rates, strict=True)
        )
        values.set_yticks(range(len(reports)), labels, fontfamily=fonts)
        values.set_ylim(len(reports) - 0.5, -0.5)
        direction, band = "higher" if higher_is_better else "lower", "" if error is None else ", ± 2 standard errors"
        values.set_xlabel(
            f"{getattr(report, 'name', None) or getattr(report, 'summary', 'CopyRate')} ({direction} is better){band}"
        )
        if isinstance(report, TwoSampleReport):
            plot_curves_and_coarse(dict(zip(wrapped, reports.values(), strict=True)), curves)
        else:
            curves.set_axis_off()
    return figure, axes


def plot_curves_and_coarse(reports: Mapping[str, Any], ax: Axes) -> Plot:
    """The curves, and dashed in the same colours those on k-means cells, if any differ."""
    plot_curves(reports, ax)
    if not all(report.curve[0].equal(report.coarse_curve[0]) for report in reports.values()):
        ax.set_prop_cycle(None)
        plot_curves(reports, ax, coarse=True)
        ax.legend(ax.lines[: len(reports)], [as_text(name) for name in reports], title="dashed: k-means cells")
    return ax.figure, ax


def plot_classes(report: TwoSampleReport, ax: Axes | None = None) -> Plot:
    """Each class's frontier integral with two standard errors, worst first. Those with too few rows are left out."""
    scored = {label: found for label, found in report.classes.items() if not math.isnan(found.value)}
    if not scored:
        raise ValueError("The report has no class with enough rows. Feed integer labels as `condition`.")
    ax, is_crowded = axes_or_new(ax), len(scored) > _MOST_LABELLED
    values, errors = zip(*((found.value, 2 * found.stderr) for found in scored.values()), strict=True)
    style = {"fmt": ".", "elinewidth": 0.3, "ecolor": "silver"} if is_crowded else {"fmt": "o", "capsize": 4}
    ax.errorbar(range(len(scored)), values, errors, label="± 2 standard errors", **style)  # type: ignore[arg-type]
    ax.axhline(0, color="black", linewidth=0.5)
    if not is_crowded:
        ax.set_xticks(range(len(scored)), list(map(str, scored)))
    ax.set(xlabel="Classes, worst first", ylabel="Frontier integral within the class")
    ax.legend()
    return ax.figure, ax


def _labelled(items: Any) -> Mapping[Any, Any]:
    if type(items) in CURVE_AXES and items[0].ndim == 2:  # stacked by `MetricTracker`
        items = [type(items)(*columns) for columns in zip(*items, strict=True)]
    is_several = type(items) not in CURVE_AXES and (isinstance(items, Sequence) or getattr(items, "ndim", 0) > 0)
    labelled = items if isinstance(items, Mapping) else dict(enumerate(items)) if is_several else {None: items}
    if not labelled:
        raise ValueError("There is nothing to plot: `val` is empty.")
    return labelled
