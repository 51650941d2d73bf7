"""The quantization options, and what "auto" means under each paper's protocol."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.estimation.bounds import suggested_num_clusters
from torchmetrics_frontier.quantizers.categories import Categories
from torchmetrics_frontier.quantizers.clusterers import Clusterer, UserQuantizer
from torchmetrics_frontier.quantizers.kmeans import KMeans
from torchmetrics_frontier.quantizers.lattice import Lattice
from torchmetrics_frontier.quantizers.learned.classifiers import NeighbourVote, Network
from torchmetrics_frontier.quantizers.learned.learner import Learner
from torchmetrics_frontier.quantizers.projection import robust_pca, unit_length_pca
from torchmetrics_frontier.quantizers.protocol import FittedQuantizer, Plan, Quantizer

Count = int | Literal["auto"]
QuantizerOption = Literal["auto", "kmeans", "categories", "classifier", "knn", "lattice"] | Clusterer | FittedQuantizer

_QUANTIZERS: dict[str, Quantizer] = {"kmeans": KMeans(), "categories": Categories(), "lattice": Lattice()}
#: These give the value, and k-means cells stand beside them in the report.
_LEARNERS = {"auto": Learner(), "classifier": Learner(Network.train), "knn": Learner(NeighbourVote.train)}
#: Runs differ most, and cost least, on small samples. They are repeated until about this many rows a side were seen.
_ROWS_OVER_RUNS = 16_000


@dataclass(frozen=True)
class Preset:
    """How the cells are drawn. Equal presets can share one fit."""

    #: What the quantizer "auto" stands for.
    automatic: ClassVar[str] = "kmeans"
    corrects_bias: ClassVar[bool] = False
    fit_projection = staticmethod(robust_pca)
    num_clusters: Count
    quantizer: QuantizerOption
    num_runs: Count
    seed: int

    def __post_init__(self) -> None:
        if not (isinstance(self.quantizer, FittedQuantizer) or UserQuantizer.accepts(self.quantizer)):
            arguments.choice(
                "quantizer", self.quantizer, [*_LEARNERS, *_QUANTIZERS], "an object with `fit` and `predict`"
            )
        arguments.integer_or_auto("num_clusters", self.num_clusters, 2, 1_000_000)
        arguments.integer_or_auto("num_runs", self.num_runs, 1, 1000)
        arguments.seed(self.seed)

    def __hash__(self) -> int:
        return hash((self.num_clusters, self.num_runs, self.seed))  # a user's clusterer need not be hashable

    @property
    def method(self) -> Quantizer:
        """What draws the cells that a report shows."""
        if isinstance(self.quantizer, str):
            return _QUANTIZERS.get(self.quantizer, KMeans())
        return self.quantizer if isinstance(self.quantizer, FittedQuantizer) else UserQuantizer(self.quantizer)

    @property
    def learner_name(self) -> str | None:
        name = self.quantizer.learner if isinstance(self.quantizer, FittedQuantizer) else self.quantizer
        name = self.automatic if self.quantizer == "auto" else name
        return name if isinstance(name, str) and name in _LEARNERS else None

    @property
    def learner(self) -> Learner | None:
        return _LEARNERS.get(self.learner_name or "")

    @property
    def has_blur(self) -> bool:
        return False

    def plan(self, n: int) -> Plan:
        """The cells and runs for `n` rows in the smallest set."""
        default_runs = self.default_runs(n) if self.method.averages_runs else 1
        return Plan(
            self.default_cells(n) if self.num_clusters == "auto" else int(self.num_clusters),
            default_runs if self.num_runs == "auto" else int(self.num_runs),
            int(self.seed),
            self.fit_projection,
            self.corrects_bias,
        )

    def default_cells(self, n: int) -> int:
        return suggested_num_clusters(n)

    def default_runs(self, n: int) -> int:
        return min(8, max(2, _ROWS_OVER_RUNS // n))


@dataclass(frozen=True)
class FrontierPreset(Preset):
    """The options of the frontier integral and the divergence frontier."""

    automatic = "auto"
    corrects_bias = True
    blur: bool

    def __post_init__(self) -> None:
        super().__post_init__()
        arguments.flag("blur", self.blur)

    __hash__ = Preset.__hash__

    @property
    def has_blur(self) -> bool:
        return self.blur and self.learner_name == "auto"


class MAUVEPreset(Preset):
    """The protocol of Pillutla et al. 2021."""

    fit_projection = staticmethod(unit_length_pca)

    def default_cells(self, n: int) -> int:
        return max(2, round(n / 10))

    def default_runs(self, n: int) -> int:
        return min(8, max(1, _ROWS_OVER_RUNS // n))


class PRDPreset(Preset):
    """The protocol of Sajjadi et al. 2018."""

    def default_cells(self, n: int) -> int:
        return min(20, n // 2)

    def default_runs(self, n: int) -> int:
        return 10
