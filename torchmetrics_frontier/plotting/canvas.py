"""What all figures share."""

from typing import Any

import matplotlib.pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Plot = tuple[Any, Axes]


def offscreen_figure() -> Figure:
    """One that pyplot does not track, so that it needs no display and is freed with its last use."""
    return Figure(layout="constrained")


def offscreen_axes() -> Axes:
    return offscreen_figure().subplots()


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def as_text(label: Any) -> Any:
    """matplotlib would read a user's $ as mathematics, and leave a label that starts with _ out of the legend."""
    if not isinstance(label, str):
        return label
    return (" " if label.startswith("_") else "") + label.replace("$", r"\$")
