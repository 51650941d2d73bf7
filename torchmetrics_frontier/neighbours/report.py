"""The copy rate's report."""

import math
from dataclasses import dataclass, field
from typing import NamedTuple

from torchmetrics_frontier._runtime.serialization import Report
from torchmetrics_frontier.two_sample.report import Example


class Pair(NamedTuple):
    """A fake row and its nearest training row.

    Attributes:
        fake: Where the fake row was fed.
        train: The training row's position in the training set.
        distance: The Euclidean distance between the two.
        ratio: That over the mean distance from the fake to its next seven real rows.
    """

    fake: Example
    train: int
    distance: float
    ratio: float


@dataclass(frozen=True, eq=False)
class CopyReport(Report):
    """The copy rate, with what is needed to read it.

    Attributes:
        value: The share of the fake rows that copy a training row.
        stderr: Its standard error.
        p_value: The chance of so many near matches in the training set if the model had memorized nothing.
        num_train: The training rows, over all ranks.
        num_real: Likewise the held-out rows.
        num_fake: Likewise the fake rows.
        num_shared: The held-out rows that are training rows too. A fake that is near one is not counted as a copy.
        closest_pairs: The eight fakes that are closest to a training row by their `ratio`, closest first.
    """

    value: float = math.nan
    stderr: float = math.nan
    p_value: float = math.nan
    num_train: int = 0
    num_real: int = 0
    num_fake: int = 0
    num_shared: int = 0
    closest_pairs: tuple[Pair, ...] = field(default=(), repr=False)

    def __str__(self) -> str:
        lines = [
            f"CopyRate: {self.value:.4f} ± {self.stderr:.4f} (standard error)",
            f"  p-value of no copying: {self.p_value:.3f}",
            f"  rows: {self.num_train:,} training, {self.num_real:,} held-out, {self.num_fake:,} fake",
        ]
        if self.num_shared:
            lines.append(f"  {self.num_shared:,} held-out rows are training rows too, and copies of those do not count")
        for (rank, position), train, distance, ratio in self.closest_pairs[:3]:
            lines.append(f"  fake row {rank}:{position} is {distance:.3g} from training row {train}, ratio {ratio:.2f}")
        return "\n".join(lines)
