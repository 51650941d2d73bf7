"""The generative information lower bound."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.collectives import World
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier.data.inputs import Feature, as_pairs, check_pairing, extract
from torchmetrics_frontier.data.layout import Layout
from torchmetrics_frontier.data.rows import Rows
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.gilbo import diagnostics
from torchmetrics_frontier.gilbo.encoders.training import TrainingCurve
from torchmetrics_frontier.gilbo.model import Bound, Circumstances, Generator, Model
from torchmetrics_frontier.gilbo.pipeline import estimate
from torchmetrics_frontier.gilbo.priors import PriorOption
from torchmetrics_frontier.gilbo.recipe import EncoderOption, Recipe
from torchmetrics_frontier.gilbo.report import GILBOReport, landmarks
from torchmetrics_frontier.metrics.base import DEFAULT_MAX_BYTES, RowMetric


class GILBO(RowMetric[Bound]):
    """A lower bound on the information I(X;Z) that a generator's samples carry about its latents, in nats.

    GILBO = E[log e(z|x) − log p(z)] for z ~ p(z) and x ~ p(x|z) (Alemi and Fischer 2018). The encoder e is fitted in
    `compute`, and scored on pairs that it has not seen. It measures complexity, not quality, and needs no real data.
    The value is NaN if a pair is not finite or there are fewer than 50.

    Args:
        prior: "normal", "uniform" (on [−1, 1]) or a continuous `torch.distributions.Distribution`. Latents that
            plainly do not follow it raise an error.
        feature: A callable or module that maps a batch of samples to rows.
        encoder: `None` for the default, "linear" for its closed-form part, "conv" for the paper's network on top
            of that, or a function that builds a module from samples to a `Distribution` over the latents.
        generator: Maps latents to samples. With it the encoder trains on fresh pairs, and all fed pairs are scored.
        noise: The standard deviation of Gaussian noise for the samples' rows, as a share of their spread.
            A deterministic generator's information is infinite without it, and its value measures only the encoder.
        max_steps: The most training steps of a network. By default, the built-in encoders take about 400 for
            10,000 pairs, and twice as many for 40,000. A module of your own takes 2,000.
        seed: The only source of randomness.
        max_bytes: The most that the stored pairs may take on one rank.
        kwargs: The keyword arguments of `torchmetrics.Metric`.

    Raises:
        ValueError: If an option is out of range, the lengths of a batch differ, or the latents do not follow the prior.
        TypeError: If an option or a batch has the wrong type.

    References:
        Alemi and Fischer, GILBO: One Metric to Measure Them All, NeurIPS 2018.

    Example:
        >>> import torch
        >>> z, noise = torch.randn(2, 5000, 4, generator=torch.Generator().manual_seed(0))
        >>> metric = GILBO("normal")
        >>> metric.update(z + noise, z)
        >>> round(float(metric.compute()), 1)  # the truth is 2·ln 2
        1.4
    """

    unit = " (nats)"
    logged_parts = ("stderr",)
    higher_is_better: bool | None = None
    streams = ("samples", "latents")
    _borrowed = ("feature", "generator")
    _recipe: Recipe
    generator: Feature | None

    def __init__(
        self,
        prior: PriorOption,
        *,
        feature: Feature | None = None,
        encoder: EncoderOption = None,
        generator: Feature | None = None,
        noise: float = 0.0,
        max_steps: int | None = None,
        seed: int = 0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        recipe = Recipe(prior, encoder, noise, max_steps, seed)
        options = {**vars(recipe), "feature": feature, "generator": generator, "max_bytes": max_bytes}
        super().__init__(options, recipe, (), **kwargs)
        self._circumstances = Circumstances()

    @property
    def prior(self) -> PriorOption:
        """Read from the recipe, which copies of the metric share."""
        return self._recipe.prior

    def update(self, samples: Any, latents: Any) -> None:
        """Store a copy of one batch of pairs.

        Args:
            samples: Whatever `feature` takes. Without one, a tensor or array of shape (n, ...).
            latents: The draws from the prior that the samples were made from, of shape (n, ...).
        """
        pairs = as_pairs(extract(samples, self.feature, "samples"), latents)
        self._append(pairs)
        if pairs["latents"]:
            self._circumstances = Circumstances.of(samples, latents)

    def compute(self) -> Tensor:
        """The bound for the pairs of all ranks, in float64. Every rank must call it."""
        with self._fitted() as (bound, _):
            return as_output(bound.value, self.device)

    def report(
        self, *, num_classes: int | None = None, num_train: int | None = None, entropy_bound: float | None = None
    ) -> GILBOReport:
        """The value with its error and its reading. Every rank must call it. It shares `compute`'s fit.

        Args:
            num_classes: The data's number of classes C, to read the value against log C.
            num_train: The number of training examples N, to read it against log N and 2 log N.
            entropy_bound: An upper bound on the data's entropy, in nats.
        """
        marks = landmarks(num_classes, num_train, entropy_bound)
        with self._fitted() as (bound, _):
            return GILBOReport(
                value=bound.value,
                stderr=bound.stderr,
                num_pairs=bound.num_pairs,
                num_scored=bound.num_scored,
                converged=bound.model is not None and bound.model.curve.converged,
                per_dimension=bound.per_dimension,
                landmarks=marks,
                training_curve=bound.model.curve if bound.model else TrainingCurve(),
                used_generator=bound.model is not None and bound.model.used_generator,
            )

    def calibration(self) -> diagnostics.Calibration:
        """How often the encoder's regions hold the true latent, on held-out pairs. Every rank must call it."""
        with self._fitted("a diagnostic") as (bound, world):
            return diagnostics.calibration(_model(bound), self.seed, world)

    def consistency(
        self, generator: Feature | None = None, *, samples: Any = None, num_samples: int = 256
    ) -> diagnostics.Consistency:
        """The paper's check: generate, encode, draw a latent, regenerate, encode again. Every rank must call it.

        Args:
            generator: Maps latents to samples. By default the metric's own.
            samples: A batch to start from, such as real images, of which the first rank's is used. By default
                they are generated.
            num_samples: How many samples to generate, in one batch.
        """
        generator = self.generator if generator is None else generator
        if not callable(generator):
            raise TypeError(f"The consistency check needs a `generator` from latents to samples, got {generator!r}.")
        count = arguments.integer("num_samples", num_samples, 1, 100_000)
        fresh = self._source(generator)
        with self._fitted("a diagnostic") as (bound, world):
            return diagnostics.consistency(_model(bound), fresh, samples, count, self.seed, world)

    def _fit(self, rows: Mapping[str, Rows], world: World) -> Bound:
        fresh = None if self.generator is None else self._source(self.generator)
        return estimate(rows, self._recipe, fresh, world)

    def _source(self, generator: Feature) -> Generator:
        how = self._circumstances
        return Generator(generator, self.feature, how if self.device == CPU else replace(how, device=self.device))

    def _unscored(self, notes: list[str]) -> Bound:
        return Bound(notes)

    def _check_streams(self, layouts: Mapping[str, Layout], lengths: Mapping[str, int]) -> None:
        check_pairing(lengths["samples"], lengths["latents"])


def _model(bound: Bound) -> Model:
    if bound.model is None:
        raise ValueError(f"There is no encoder to check. {' '.join(bound.notes)}")
    return bound.model
