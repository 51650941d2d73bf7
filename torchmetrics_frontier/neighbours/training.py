"""The training set, which is extracted once and split over the ranks."""

from typing import Any

from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.data.sources import open_source

#: The default of `compare` and the functions. A metric has no such option, since users batch the rest of its samples.
_BATCH_SIZE = 256


class TrainingSet:
    """Copies of a metric share it."""

    def __init__(self, train: Any) -> None:
        self.source = open_source(train, "train")
        self._made_for: tuple[object, ...] = ()
        self._rows = Rows()

    def rows(self, feature: Feature | None, world: World, batch_size: int = _BATCH_SIZE) -> Rows:
        """This rank's share, which follows those of the lower ranks. Every rank must call it."""
        share = self.source.share_in(world)

        def extract() -> None:
            if self._made_for != (self.source, feature, share):
                self._rows = self.source.extract_share(feature, batch_size, share)
                self._made_for = self.source, feature, share

        world.run(extract)
        self._rows = self._rows.to(world.device)
        return self._rows

    def __deepcopy__(self, memo: dict[int, object]) -> TrainingSet:
        return self
