"""The quantization options, and what "auto" means under each paper's protocol."""

from dataclasses import dataclass
from typing import ClassVar, Literal

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.data.frames import Frame
from torchmetrics_frontier.data.hashing import Keys
from torchmetrics_frontier.data.sample_sets import SampleSets
from torchmetrics_frontier.estimation.bounds import suggested_num_clusters
from torchmetrics_frontier.quantizers.categories import Categories
from torchmetrics_frontier.quantizers.clusterers import Clusterer, UserQuantizer
from torchmetrics_frontier.quantizers.kmeans import KMeans
from torchmetrics_frontier.quantizers.lattice import Lattice
from torchmetrics_frontier.quantizers.learned.classifiers import NeighbourVote, Network
from torchmetrics_frontier.quantizers.learned.learner import Learner
from torchmetrics_frontier.quantizers.projection import Affine, robust_pca, unit_length_pca
from torchmetrics_frontier.quantizers.protocol import Cells, Plan, Quantizer


@dataclass(frozen=True, eq=False)
class FittedQuantizer:
    """The cells of a report. Pass it as `quantizer=` to count other samples in the same cells."""

    frame: Frame
    projection: Affine | None
    cells: Cells
    origin: Quantizer
    seen_keys: Keys
    #: The option `quantizer` that learned a score beside the cells. That is learned again for each model.
    learner: str | None = None

    def __repr__(self) -> str:
        return f"FittedQuantizer({self.cells.num_cells} cells for {self.frame.layout})"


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
    #: Whether the metric aims at the true value, and not at that of a paper's protocol.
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
        return self.quantizer.origin if isinstance(self.quantizer, FittedQuantizer) else UserQuantizer(self.quantizer)

    @property
    def fitted(self) -> FittedQuantizer | None:
        return self.quantizer if isinstance(self.quantizer, FittedQuantizer) else None

    @property
    def reused(self) -> FittedQuantizer | None:
        """Rows that are counted by their keys are their own cells, also those that an earlier fit has not seen."""
        return None if isinstance(self.method, Categories) else self.fitted

    @property
    def learner_name(self) -> str | None:
        name = self.fitted.learner if self.fitted else self.quantizer
        name = self.automatic if self.quantizer == "auto" else name
        return name if isinstance(name, str) and name in _LEARNERS else None

    @property
    def learner(self) -> Learner | None:
        return _LEARNERS.get(self.learner_name or "")

    @property
    def has_blur(self) -> bool:
        return False

    def plan(self, sets: SampleSets) -> Plan:
        """Only k-means is random and cheap enough to average several runs by default."""
        n = min(rows.size for rows in sets.values())
        default_runs = self.default_runs(n) if isinstance(self.method, KMeans) else 1
        return Plan(
            self.default_cells(n) if self.num_clusters == "auto" else int(self.num_clusters),
            default_runs if self.num_runs == "auto" else int(self.num_runs),
            int(self.seed),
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
