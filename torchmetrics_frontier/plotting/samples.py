"""Galleries of the samples that a report points to."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import matplotlib.pyplot as plt
import torch
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from torchmetrics_frontier.data.arrays import is_table
from torchmetrics_frontier.data.fields import item_has_fields, samples_in
from torchmetrics_frontier.data.pictures import is_pil, pixels_of
from torchmetrics_frontier.data.tables import row_as_text
from torchmetrics_frontier.neighbours.report import CopyReport
from torchmetrics_frontier.plotting.canvas import drawable, legible
from torchmetrics_frontier.two_sample.report import TwoSampleReport

#: A matrix is a series if it has at most so many channels, and so many times as many steps.
_MOST_LINES, _SERIES_ASPECT = 16, 4


def plot_cells(report: TwoSampleReport, real: Any, fake: Any, *, rank: int = 0) -> tuple[Figure, Any]:
    """Real samples from the most missing cells, and generated ones from the most excess cells.

    Args:
        report: A report of the metric that was fed the samples.
        real: The real images, videos, series, texts or table, in the order in which `rank` fed them.
        fake: Likewise the generated ones.
        rank: Whose examples to show.
    """
    rows = [
        (
            f"{kind}\n{cell.num_real} real, {cell.num_fake} fake",
            [_item(samples, i) for r, i in cell.examples if r == rank],
        )
        for kind, cells, samples in (("missing", report.missing_cells, real), ("excess", report.excess_cells, fake))
        for cell in cells[:3]
    ]
    if not any(samples for _, samples in rows):
        raise ValueError(f"The report has no missing or excess cell with examples from rank {rank}.")
    figure = plt.figure(figsize=(10, 1.1 * len(rows)), layout="constrained")
    return figure, gallery(figure, rows)


def plot_extremes(report: TwoSampleReport, real: Any, fake: Any, *, rank: int = 0) -> tuple[Figure, Any]:
    """The least realistic generated samples above the least covered real ones, worst first.

    The arguments are those of `plot_cells`.
    """
    kinds = (report.least_realistic, fake), (report.least_covered, real)
    rows = [[_item(samples, i) for r, i in examples if r == rank] for examples, samples in kinds]
    if not any(rows):
        raise ValueError(f"The report has no extreme rows from rank {rank}.")
    figure = plt.figure(layout="constrained")
    return figure, draw_extremes(figure, *rows)


def draw_extremes(figure: Figure, least_realistic: list[Any], least_covered: list[Any]) -> Any:
    """A kind of which there are no samples gets no row."""
    kinds = ("least realistic\nfake", least_realistic), ("least covered\nreal", least_covered)
    rows = [(label, samples) for label, samples in kinds if samples]
    figure.set_size_inches(10, 1.2 * len(rows))
    return gallery(figure, rows)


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
    originals = [_item(train, pair.train) for pair in pairs]
    figure = plt.figure(figsize=(10, 2.7), layout="constrained")
    axes = gallery(
        figure, [("fake", [_item(fake, pair.fake.position) for pair in pairs]), ("training\nsample", originals)]
    )
    for ax, pair in zip(axes[0], pairs, strict=False):
        ax.set_title(f"ratio {pair.ratio:.2f}", fontsize=9)
    return figure, axes


def plot_named(rows: Mapping[str, Sequence[tuple[str, Any]]]) -> tuple[Figure, Any]:
    """Rows of samples, each under its name."""
    figure = plt.figure(figsize=(10, 1.5 * len(rows)), layout="constrained")
    axes = gallery(figure, [(label, [sample for _, sample in row]) for label, row in rows.items()])
    for own_axes, row in zip(axes, rows.values(), strict=True):
        names, fonts = legible([name for name, _ in row], longest=18)
        for ax, name in zip(own_axes, names, strict=False):
            ax.set_title(name, fontsize=7, fontfamily=fonts, parse_math=False)
    return figure, axes


def _item(samples: Any, position: int) -> Any:
    return row_as_text(samples, position) if is_table(samples) else getattr(samples, "iloc", samples)[position]


def gallery(figure: Any, rows: list[tuple[str, list[Any]]]) -> Any:
    rows = [(label, [samples_in(item) if item_has_fields(item) else item for item in row]) for label, row in rows]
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
        (text,), fonts = drawable([textwrap.fill(sample, 46, max_lines=6)])
        ax.text(0, 0.5, text, fontsize=7, fontfamily=fonts, va="center", parse_math=False)
        return
    image = torch.as_tensor(pixels_of(sample) if is_pil(sample) else sample).detach().float().cpu()
    if image.ndim < 2 or (
        image.ndim == 2 and min(image.shape) * _SERIES_ASPECT <= max(image.shape) and min(image.shape) <= _MOST_LINES
    ):
        lines = image.reshape(-1, 1) if image.ndim < 2 else image if len(image) > image.shape[1] else image.T
        ax.plot(lines, marker="." if image.ndim < 2 else "", linewidth=0.8)
        return
    image = (image - image.min()) / (image.max() - image.min()).clamp(min=1e-12)
    frames = _frames(image)
    shown = frames[torch.linspace(0, len(frames) - 1, min(len(frames), 4)).round().long()]
    if len(shown) > 1:  # in reading order, in a square
        padded = torch.cat([shown, torch.ones(4 - len(shown), *shown.shape[1:])])
        framed = torch.nn.functional.pad(padded, (0, 0, 1, 1, 1, 1), value=1.0)
        shown = torch.cat([torch.cat(list(pair), 1) for pair in framed.split(2)])[None]
    ax.imshow(shown[0].squeeze(2).numpy(), cmap="gray", vmin=0, vmax=1)


def _frames(sample: torch.Tensor) -> torch.Tensor:
    """An image or a video in shape (frames, H, W, channels), with one channel or three."""
    sample = sample.flatten(0, -5) if sample.ndim > 4 else sample
    candidates = {2: (), 3: (0, 2), 4: (1, 0, 3)}[sample.ndim]
    axis = next((a for a in candidates if sample.shape[a] in ((1, 3, 4) if a == sample.ndim - 1 else (1, 3))), None)
    sample = sample[..., None] if axis is None else sample.movedim(axis, -1)[..., :3]
    return sample.reshape(-1, *sample.shape[-3:])
