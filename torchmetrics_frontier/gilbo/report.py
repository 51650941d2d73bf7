"""GILBO's report, which reads the number without claiming more than a lower bound can show."""

import math
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.serialization import Report
from torchmetrics_frontier.gilbo.encoders.training import TrainingCurve


class Landmark(NamedTuple):
    """A reference value in nats, and what it means for a generator's information to be above and below it.

    Attributes:
        name: Such as "log N".
        nats: Its value.
        above: What samples carry whose information is above it.
        below: What they carry if it is below, which a lower bound cannot show.
    """

    name: str
    nats: float
    above: str
    below: str


def landmarks(num_classes: int | None, num_train: int | None, entropy_bound: float | None) -> tuple[Landmark, ...]:
    """The regimes of Alemi and Fischer 2018, in ascending order."""
    marks = []
    if num_classes is not None:
        nats = math.log(arguments.integer("num_classes", num_classes, 2, 2**62))
        marks.append(Landmark("log C", nats, "more than a class label", "no more than a class label"))
    if num_train is not None:
        nats = math.log(arguments.integer("num_train", num_train, 2, 2**62))
        few = "no more than an index into the training set"
        marks.append(Landmark("log N", nats, "more than an index into the training set", few))
        marks.append(
            Landmark("2 log N", 2 * nats, "more than a pair of such indices", "no more than a pair of such indices")
        )
    if entropy_bound is not None:
        nats = arguments.between("entropy_bound", entropy_bound)
        marks.append(Landmark("the entropy bound", nats, "more than the data itself", "no more than the data might"))
    return tuple(sorted(marks, key=lambda mark: mark.nats))


@dataclass(frozen=True, eq=False)
class GILBOReport(Report):
    """The bound, with what is needed to read it.

    Attributes:
        value: The bound in nats.
        stderr: Its standard error over the scored pairs, for the encoder that was fitted.
        num_pairs: The distinct pairs of all ranks.
        num_scored: Those that the encoder never saw, whose scores were averaged.
        converged: Whether more steps seemed to gain nothing. It says nothing of how tight the bound is.
        per_dimension: What each latent adds to those before it, in nats, or its share of what an axis across several
            adds. It sums to `value`. `None` if the prior or a user's encoder does not factorize.
        landmarks: The reference values that were asked for.
        training_curve: The best network's validation scores during training.
        used_generator: Whether the encoder was trained on fresh pairs.
    """

    value: float
    stderr: float
    num_pairs: int
    num_scored: int
    converged: bool
    per_dimension: tuple[float, ...] | None = field(repr=False)
    landmarks: tuple[Landmark, ...] = field(repr=False)
    training_curve: TrainingCurve = field(repr=False)
    used_generator: bool

    @property
    def bits(self) -> float:
        """The bound in bits."""
        return self.value / math.log(2)

    @property
    def exceeds(self) -> tuple[str, ...]:
        """The names of the landmarks that the value is above by more than three standard errors."""
        return tuple(mark.name for mark in self.landmarks if self.value - 3 * self.stderr > mark.nats)

    def to_dict(self) -> dict[str, Any]:
        return super().to_dict() | {"bits": self.bits if math.isfinite(self.bits) else None, "exceeds": [*self.exceeds]}

    def __str__(self) -> str:
        lines = [
            f"GILBO: {self.value:.3f} ± {self.stderr:.3f} nats ({self.bits:.3f} bits), a lower bound on I(X;Z)",
            f"  pairs: {self.num_pairs:,}, of which {self.num_scored:,} were scored",
        ]
        if math.isnan(self.value):
            return "\n".join(lines)
        if self.training_curve.steps:
            ended = "more steps seem to gain nothing, but the bound may still be loose"
            lines.append(f"  training: {ended if self.converged else 'not converged; raise `max_steps`'}")
        if self.per_dimension:
            ordered = sorted(self.per_dimension)
            lines.append(
                f"  nats per latent: {ordered[0]:.2f} least, {ordered[len(ordered) // 2]:.2f} median, "
                f"{ordered[-1]:.2f} most"
            )
        lines += [f"  {self._reading(mark)}" for mark in self.landmarks]
        if any(mark.name == "log N" for mark in self.landmarks):
            lines.append("  no value shows whether the samples copy the training set; `CopyRate` does")
        return "\n".join(lines)

    def _reading(self, mark: Landmark) -> str:
        name = f"{mark.name} = {mark.nats:.2f}"
        if mark.name in self.exceeds:
            return f"above {name}: the samples carry {mark.above}"
        return f"not shown to be above {name}: the bound may be loose, so nothing follows"
