"""What all figures share."""

from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

import matplotlib.pyplot as plt
from matplotlib import font_manager
from matplotlib.axes import Axes
from matplotlib.figure import Figure

Plot = tuple[Any, Axes]
_LONGEST_NAME = 48


def offscreen_figure() -> Figure:
    """One that pyplot does not track, so that it needs no display and is freed with its last use."""
    return Figure(layout="constrained")


def offscreen_axes() -> Axes:
    return offscreen_figure().subplots()


def axes_or_new(ax: Axes | None) -> Axes:
    return plt.subplots(layout="constrained")[1] if ax is None else ax


def save(figure: Figure, path: Path) -> None:
    figure.savefig(path, dpi=150)
    plt.close(figure)


def as_text(label: Any) -> Any:
    """matplotlib would read a user's $ as mathematics, and leave a label that starts with _ out of the legend."""
    if not isinstance(label, str):
        return label
    return (" " if label.startswith("_") else "") + label.replace("$", r"\$")


def legible(names: Iterable[Any], longest: int = _LONGEST_NAME) -> tuple[list[str], list[str]]:
    """Distinct names that fit a figure, and the fonts for them. Long ones lose their middle, since paths end apart."""
    texts = [" ".join(str(name).split()) for name in names]
    texts = [text if len(text) <= longest else f"{text[: longest // 3]}…{text[-2 * longest // 3 :]}" for text in texts]
    texts, fonts = drawable(texts)
    return texts if len(set(texts)) == len(texts) else [f"{n}. {text}" for n, text in enumerate(texts, 1)], fonts


def drawable(texts: list[str]) -> tuple[list[str], list[str]]:
    """The texts with a ? for each sign that no installed font has, and the fonts that have the others."""
    fonts, lacking = list(plt.rcParams["font.family"]), set(map(ord, "".join(texts))) - {ord("\n")}
    lacking -= _signs_of(font_manager.findfont(font_manager.FontProperties()))
    regular = (font for font in font_manager.fontManager.ttflist if (font.style, font.weight) == ("normal", 400))
    for font in sorted(regular, key=lambda font: "Sans" not in font.name):
        if lacking and "Last Resort" not in font.name and (found := lacking & _signs_of(font.fname)):
            fonts, lacking = [*fonts, font.name], lacking - found
    return [text.translate(dict.fromkeys(lacking, "?")) for text in texts], fonts


@cache
def _signs_of(file: str) -> frozenset[int]:
    return frozenset(font_manager.get_font(file).get_charmap())
