"""One cell for each distinct row."""

from dataclasses import dataclass

from torchmetrics_frontier.hashing import Keys, find
from torchmetrics_frontier.rows import Integers, Rows


@dataclass(frozen=True)
class Categories:
    """Exact counts. When these cells are reused, all rows that they have not seen share one more."""

    sorted_keys: Keys

    @property
    def num_cells(self) -> int:
        return len(self.sorted_keys)

    def predict(self, points: Rows, keys: Keys) -> Integers:
        return find(self.sorted_keys, keys)[None]
