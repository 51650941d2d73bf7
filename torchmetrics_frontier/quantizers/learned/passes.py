"""The two passes over this rank's rows: one sums their views, and the other asks the experts about them."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn.functional import embedding

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.rows import Rows, allocate
from torchmetrics_frontier.quantizers.learned.blur import DEVIATIONS
from torchmetrics_frontier.quantizers.learned.columns import NUM_CODES
from torchmetrics_frontier.quantizers.learned.experts import Scorer, by_side
from torchmetrics_frontier.quantizers.learned.folds import NUM_FOLDS, Balance, Folds, Seats
from torchmetrics_frontier.quantizers.learned.geometry import Reading
from torchmetrics_frontier.quantizers.learned.model import Model
from torchmetrics_frontier.quantizers.learned.repeats import RepeatedRows

#: A block's largest view holds about so many values: few enough for the cache of a CPU, and enough to hide the
#: launches of an accelerator.
_VALUES_ON_CPU, _VALUES_ON_ACCELERATOR = 3 * 2**20, 2**27
#: The blind cells are those of the second scale if the smaller side has so many rows, and else those of the first.
_ROWS_FOR_SECOND_SCALE = 1000
#: So many coordinates tell how much the rows of a group depend on each other.
_AXES_FOR_GROUPS = 64


class Opinions(NamedTuple):
    """The experts' scores of some rows, in shape (..., folds, rows, experts), and those rows' blind cells."""

    scores: Tensor
    cells: Tensor


class Passes:
    """Between the passes it keeps each row's coordinates and codes: at most 1.25 times the room of the row."""

    def __init__(self, rows: Rows, folds: Folds, model: Model) -> None:
        self.rows, self.folds, self.model, self.device = rows, folds, model, model.geometry.axes.device
        self.blind = int(folds.sizes.min() >= _ROWS_FOR_SECOND_SCALE)
        (width, num_axes), shape = model.geometry.axes.shape, folds.positions.shape
        self.coordinates = allocate((*shape, num_axes), torch.float32, self.device)
        self.conditions = allocate((*shape, rows.width - width), torch.float32, self.device)
        self.codes = allocate((*shape, len(model.geometry.coding.ranks)), torch.uint8, self.device)

    def sums(self) -> dict[tuple[int, int], Tensor]:
        """Of the clean rows, by the expert's index and the sum's."""
        totals: dict[tuple[int, int], Tensor] = {}
        for part in self._blocks(self.folds.everyone, self.rows.width):
            reading, seats = self.model.geometry.read(self._take(part)), self.folds.everyone.at(slice(None), part)
            originals = self.folds.originals.at(slice(None), part)
            assert reading.codes is not None
            self.coordinates[:, part], self.conditions[:, part] = reading.coordinates, reading.conditions
            self.codes[:, part] = reading.codes
            views = self.model.views(reading)
            for index, expert in enumerate(self.model.experts):
                for place, sums in enumerate(
                    expert.sums(views, seats if isinstance(expert, RepeatedRows) else originals)
                ):
                    totals[index, place] = totals[index, place].add_(sums) if part.start else sums
        return totals

    def design_effect(self, world: World) -> float:
        """How many times as much the folds' sums vary as those of independent rows. Every rank must call it."""

        def sums() -> dict[str, Tensor]:
            points, weights = self.coordinates[..., :_AXES_FOR_GROUPS].double(), by_side(self.folds.everyone).double()
            return {"counts": weights.sum(2, keepdim=True), "firsts": weights @ points, "squares": weights @ points**2}

        (counts, firsts, squares), balance = world.sum(sums).values(), Balance.of(self.folds.sizes, 1.0)
        offsets = firsts - counts * firsts.sum(0) / counts.sum(0)
        within = squares.sum(0) - firsts.sum(0).square() / counts.sum(0)
        if_independent = (balance.real**2 * within[0] + balance.fake**2 * within[1]) * (1 - 1 / NUM_FOLDS)
        return float((balance.difference(offsets).square().sum(0) / if_independent.clamp(min=1e-300)).mean())

    def ask(self, scorers: Sequence[Scorer], levels: Sequence[int], draws: Tensor) -> tuple[Opinions, Opinions]:
        """About all rows without blur, and about each level's window.

        The noise changes its sign from one level to the next, so that most of its effect on the value cancels.
        """
        windows, sharp, draws = self.folds.windows, self._sharp(scorers), draws[:, : self.coordinates.shape[2]]
        by_level = [self._blurred(scorers, windows.at(k), draws, (-1) ** k * DEVIATIONS[k]) for k in levels[:-1]]
        by_level.append(Opinions(*(part.flatten(0, 1)[windows.places[-1]] for part in sharp)))
        return sharp, Opinions(*map(torch.stack, zip(*by_level, strict=True)))

    def _sharp(self, scorers: Sequence[Scorer]) -> Opinions:
        def read(part: slice) -> Reading:
            columns = self.model.geometry.scaling(self._take(part)[..., : len(self.model.geometry.axes)].contiguous())
            return Reading(
                self.coordinates[:, part].contiguous(), self.conditions[:, part], columns, self.codes[:, part]
            )

        return self._ask(scorers, map(read, self._blocks(self.folds.everyone, self.rows.width)), 0.0)

    def _blurred(self, scorers: Sequence[Scorer], seats: Seats, draws: Tensor, deviation: float) -> Opinions:
        """Of the rows in `seats`, after adding their `draws` times `deviation`."""
        scales = self.model.geometry.noise_scales

        def read(part: slice) -> Reading:
            places = seats.places[:, part]
            coordinates = embedding(places, self.coordinates.flatten(0, 1))
            coordinates.addcmul_(embedding(seats.draws[:, part], draws), scales, value=deviation)
            return Reading(coordinates, self.conditions.flatten(0, 1)[places])

        return self._ask(scorers, map(read, self._blocks(seats, 0)), deviation**2)

    def _ask(self, scorers: Sequence[Scorer], readings: Iterator[Reading], noise: float) -> Opinions:
        scores, cells = [], []
        for reading in readings:
            views = self.model.views(reading, noise)
            scores.append(torch.cat([scorer(views) for scorer in scorers], 2))
            cells.append(views.cells[..., min(self.blind, views.cells.shape[2] - 1)])
        return Opinions(torch.cat(scores, 1), torch.cat(cells, 1))

    def _take(self, part: slice) -> Tensor:
        """A copy of these rows of each fold. Any row fills an empty seat."""
        positions = self.folds.positions[:, part]
        if not self.rows:
            return torch.zeros(*positions.shape, self.rows.width, device=self.device)
        return self.rows.take(positions.clip(min=0).ravel()).view(*positions.shape, -1)

    def _blocks(self, seats: Seats, width: int) -> list[slice]:
        """Equal parts of the folds."""
        length, most = seats.places.shape[1], _VALUES_ON_CPU if self.device.type == "cpu" else _VALUES_ON_ACCELERATOR
        # Sums by column and code are as large as a block of so many rows, so smaller blocks would save nothing.
        rows = max(NUM_CODES, most // (NUM_FOLDS * max(width, self.model.widest_view)))
        size = math.ceil(length / max(1, round(length / rows)))
        return [slice(start, start + size) for start in range(0, length, size)]
