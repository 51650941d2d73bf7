"""The quantization options, and what "auto" means under each protocol."""

from dataclasses import dataclass

from torchmetrics_frontier import arguments
from torchmetrics_frontier.estimation.bounds import suggested_num_clusters
from torchmetrics_frontier.quantization.clusterers import Clusterer, UserQuantizer
from torchmetrics_frontier.quantization.kmeans import KMeans
from torchmetrics_frontier.quantization.lattice import Lattice
from torchmetrics_frontier.quantization.projection import Projector, RobustPCA, UnitLengthPCA
from torchmetrics_frontier.quantization.protocol import FittedQuantizer, Plan, Quantizer
from torchmetrics_frontier.quantization.score_bins import Classifier, NeighbourVote, ScoreBins

QuantizerOption = str | Clusterer | FittedQuantizer

_QUANTIZERS: dict[str, Quantizer | None] = {
    "auto": KMeans(),
    "kmeans": KMeans(),
    "categories": None,
    "classifier": ScoreBins(Classifier),
    "knn": ScoreBins(NeighbourVote),
    "lattice": Lattice(),
}


@dataclass(frozen=True)
class Recipe:
    """Checked options. Equal recipes quantize alike, and can share one fit. No quantizer means categories."""

    quantizer: Quantizer | FittedQuantizer | None
    num_clusters: int | None
    num_runs: int | None
    seed: int

    @classmethod
    def parse(
        cls,
        num_clusters: int | str = "auto",
        quantizer: QuantizerOption = "auto",
        num_runs: int | str = "auto",
        seed: int = 0,
    ) -> "Recipe":
        parsed: Quantizer | FittedQuantizer | None
        if isinstance(quantizer, FittedQuantizer):
            parsed = quantizer
        elif UserQuantizer.accepts(quantizer):
            parsed = UserQuantizer(quantizer)
        else:
            arguments.choice("quantizer", quantizer, _QUANTIZERS, "an object with `fit` and `predict`")
            parsed = _QUANTIZERS[str(quantizer)]
        return cls(
            parsed,
            arguments.integer_or_auto("num_clusters", num_clusters, 2, 1_000_000),
            arguments.integer_or_auto("num_runs", num_runs, 1, 1000),
            arguments.seed(seed),
        )

    def plan(self, n: int) -> Plan:
        """The cells and runs for `n` rows on the smaller side. Only k-means is both random and cheap to repeat."""
        default_runs = self.default_runs(n) if isinstance(self.quantizer, KMeans) else 1
        return Plan(self.num_clusters or self.default_cells(n), self.num_runs or default_runs, self.seed)

    @property
    def projector(self) -> Projector:
        return RobustPCA()

    def default_cells(self, n: int) -> int:
        return suggested_num_clusters(n)

    def default_runs(self, n: int) -> int:
        """Runs differ most, and cost least, on small samples."""
        return min(8, max(2, 16_000 // n))


class MAUVERecipe(Recipe):
    """The protocol of Pillutla et al. 2021."""

    @property
    def projector(self) -> Projector:
        return UnitLengthPCA()

    def default_cells(self, n: int) -> int:
        return max(2, round(n / 10))

    def default_runs(self, n: int) -> int:
        return min(8, max(1, 16_000 // n))


class PRDRecipe(Recipe):
    """The protocol of Sajjadi et al. 2018."""

    def default_cells(self, n: int) -> int:
        return min(20, n // 2)

    def default_runs(self, n: int) -> int:
        return 10
