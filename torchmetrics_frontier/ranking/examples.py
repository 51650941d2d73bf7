"""The samples that a model's reports point to, kept small enough for a page."""

from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

from torchmetrics_frontier.data.arrays import is_table
from torchmetrics_frontier.data.source import Source
from torchmetrics_frontier.data.tables import row_as_text
from torchmetrics_frontier.data.thumbnails import thumbnail
from torchmetrics_frontier.neighbours.report import CopyReport
from torchmetrics_frontier.two_sample.report import FrontierIntegralReport, TwoSampleReport

#: Even pictures of noise then keep six models' page under 5 MB.
_LONGEST_SIDE = 112
_MOST_CHARACTERS = 600


class Exhibit(NamedTuple):
    """`shown` is a text, bytes in shape (channels, H, W), or `None` if the sample is neither or is out of reach."""

    name: str
    shown: Any

    @classmethod
    def of(cls, source: Source, position: int, hidden: Sequence[str]) -> Exhibit:
        name, sample = source.sample_at(position)
        sample = row_as_text(sample, 0, hidden) if is_table(sample) else sample
        if isinstance(sample, str):
            return cls(name, sample if len(sample) <= _MOST_CHARACTERS else f"{sample[:_MOST_CHARACTERS]}…")
        return cls(name, thumbnail(sample, _LONGEST_SIDE, source.kind == "images"))


class Copy(NamedTuple):
    fake: Exhibit
    train: Exhibit
    ratio: float


class Examples(NamedTuple):
    """The least covered real samples, the least realistic fakes, and the fakes closest to the training set."""

    missed: tuple[Exhibit, ...] = ()
    invented: tuple[Exhibit, ...] = ()
    copied: tuple[Copy, ...] = ()

    @classmethod
    def of(
        cls, reports: Iterable[Any], real: Source, fake: Source, train: Source | None, hidden: Sequence[str]
    ) -> Examples:
        """From the first report that has any of a kind. A frontier integral judges single rows best.

        `hidden` are a table's columns that were left out. They tend to hold names and ids, and a page gets sent on.
        """
        shown = partial(Exhibit.of, hidden=hidden)
        examples = cls()
        for report in sorted(reports, key=lambda report: not isinstance(report, FrontierIntegralReport)):
            if isinstance(report, TwoSampleReport) and not examples.missed:
                examples = examples._replace(
                    missed=tuple(shown(real, position) for _, position in report.least_covered),
                    invented=tuple(shown(fake, position) for _, position in report.least_realistic),
                )
            elif isinstance(report, CopyReport) and train is not None and not examples.copied:
                copies = (
                    Copy(shown(fake, pair.fake.position), shown(train, pair.train), pair.ratio)
                    for pair in report.closest_pairs
                )
                examples = examples._replace(copied=tuple(copies))
        return examples

    def names(self) -> dict[str, Any]:
        return {
            "missed": [exhibit.name for exhibit in self.missed],
            "invented": [exhibit.name for exhibit in self.invented],
            "copied": [{"fake": fake.name, "train": train.name, "ratio": ratio} for fake, train, ratio in self.copied],
        }
