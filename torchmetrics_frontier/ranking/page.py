"""A comparison as one HTML file that needs no network. The browser draws its charts, so any name is legible there."""

import base64
import io
import math
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
lazy import jinja2
lazy from PIL import Image

from torchmetrics_frontier._runtime.exceptions import require_extra
from torchmetrics_frontier.estimation.curves import CURVE_AXES
from torchmetrics_frontier.quantizers.learned.blur import DEVIATIONS
from torchmetrics_frontier.ranking.columns import Sheet
from torchmetrics_frontier.ranking.examples import Examples
from torchmetrics_frontier.two_sample.findings import NOTHING
from torchmetrics_frontier.two_sample.report import TwoSampleReport

_NUM_CLASSES, _MOST_POINTS, _JPEG_QUALITY = 5, 200, 85


class Axis(NamedTuple):
    """It runs from 0 to its last tick."""

    label: str
    ticks: Mapping[float, str]

    @classmethod
    def reaching(cls, label: str, lines: Iterable[Iterable[float]]) -> Axis:
        top = max((value for line in lines for value in line if math.isfinite(value)), default=0) or 1
        unit = 10 ** math.floor(math.log10(top / 5))
        step = next(unit * factor for factor in (1, 2, 5, 10) if top <= 5 * unit * factor)
        return cls(label, {step * index: f"{step * index:g}" for index in range(math.ceil(top / step) + 1)})

    def share(self, value: float) -> float:
        return value / max(self.ticks)


class Chart(NamedTuple):
    """`lines` has the finite points of each model, by its row."""

    title: str
    caption: str
    across: Axis
    up: Axis
    lines: Mapping[int, Sequence[tuple[float, float]]]


def render(sheet: Sheet, reports: Sequence[TwoSampleReport | None], examples: Sequence[Examples], origin: str) -> str:
    """By the sheet's rows, the `reports` whose verdicts and curves are shown, and the `examples`."""
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("torchmetrics_frontier", "ranking"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["picture"] = _picture
    scored = {row: report for row, report in enumerate(reports) if report and not sheet.causes[row]}
    classes = {
        row: [pair for pair in report.classes.items() if not math.isnan(pair[1].value)][:_NUM_CLASSES]
        for row, report in scored.items()
    }
    columns, entries = sheet.entries()
    charts = [chart for chart in (_by_blur(scored), _curves(scored)) if chart]
    return environment.get_template("page.html").render(
        sheet=sheet,
        columns=columns,
        entries=entries,
        charts=charts,
        reports=scored,
        classes=classes,
        examples=examples,
        origin=origin,
        nothing_found=NOTHING,
    )


def _by_blur(reports: Mapping[int, TwoSampleReport]) -> Chart | None:
    levels: dict[int, Any] = {
        row: r.by_blur for row, r in reports.items() if isinstance(r.value, float) and r.by_blur[1:]
    }
    if not levels:
        return None
    ticks = {float(place): f"1/{1 / share:.0f}" if share else "sharp" for place, share in enumerate(DEVIATIONS)}
    return Chart(
        "Values by blur",
        "A grave fault is high from the left, and a faint one rises only at the right.",
        Axis("Blur, as a share of the real rows' radius", ticks),
        Axis.reaching("Value", list(levels.values())),
        {row: list(zip(ticks, values, strict=True)) for row, values in levels.items()},
    )


def _curves(reports: Mapping[int, TwoSampleReport]) -> Chart | None:
    if not reports:
        return None
    first = next(iter(reports.values()))
    axes, lines = CURVE_AXES[type(first.curve)], {}
    for row, report in reports.items():
        points = np.stack([getattr(report.curve, name).cpu().numpy() for name, _ in axes], 1)
        lines[row] = points[np.isfinite(points).all(1)][:: 1 + len(points) // _MOST_POINTS]
    across, up = (Axis.reaching(label, [line[:, i] for line in lines.values()]) for i, (_, label) in enumerate(axes))
    corner = "lower left" if axes[0][0].endswith("error") else "upper right"
    caption = f"A perfect model lies in the {corner} corner."
    return Chart("Frontiers", caption, across, up, {row: line.tolist() for row, line in lines.items()})


def _picture(pixels: np.ndarray[Any, Any]) -> str:
    require_extra("models", "PIL")
    file = io.BytesIO()
    image = Image.fromarray(pixels[0] if len(pixels) == 1 else pixels.transpose(1, 2, 0))
    # Tiny images are shown enlarged, where JPEG's blocks would pass for the model's faults.
    kind = "png" if max(image.size) <= 64 else "jpeg"
    image.save(file, kind, quality=_JPEG_QUALITY)
    return f"data:image/{kind};base64,{base64.b64encode(file.getvalue()).decode()}"
