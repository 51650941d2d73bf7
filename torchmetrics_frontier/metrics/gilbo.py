"""The generative information lower bound."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.distributions import Distribution

from torchmetrics_frontier import arguments
from torchmetrics_frontier.distributed import World
from torchmetrics_frontier.functional.inputs import Feature, extract
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.functional.pairs import as_latents, check_pairing, generating, generator_dtype, run_generator
from torchmetrics_frontier.gilbo import diagnostics
from torchmetrics_frontier.gilbo.pipeline import Model, Scored, score
from torchmetrics_frontier.gilbo.recipe import DEFAULT_MAX_STEPS, EncoderOption, Recipe
from torchmetrics_frontier.gilbo.report import GILBOReport, landmarks
from torchmetrics_frontier.metrics.base import DEFAULT_MAX_BYTES, RowMetric
from torchmetrics_frontier.rows import Rows

if TYPE_CHECKING:
    from matplotlib.axes import Axes

    from torchmetrics_frontier.plotting import Plot


class GILBO(RowMetric[Scored]):
    """A lower bound on the information I(X;Z) that a generator's samples carry about its latents, in nats.

    GILBO = E[log e(z|x) − log p(z)] for z ~ p(z) and x ~ p(x|z) (Alemi and Fischer 2018). The encoder e is fitted in
    `compute`, and scored on pairs that it has not seen. It measures complexity, not quality, and needs no real data.
    The value is NaN if a pair is not finite or there are fewer than 50.

    Args:
        prior: "normal", "uniform" (on [−1, 1]) or a continuous `torch.distributions.Distribution`. Latents that
            plainly do not follow it raise an error.
        feature: A callable or module that maps a batch of samples to rows.
        encoder: `None` for the default, "linear" for its closed-form part, "conv" for the paper's, or a function
            without arguments that builds a module from samples to a `Distribution` over the latents.
        generator: Maps latents to samples. With it the encoder trains on fresh pairs, and all fed pairs are scored.
        max_steps: The most training steps, of 128 pairs each.
        seed: The only source of randomness.
        max_bytes: The most that the stored pairs may take on one rank.
        kwargs: The keyword arguments of `torchmetrics.Metric`.

    Example:
        >>> import torch
        >>> z, noise = torch.randn(2, 5000, 4, generator=torch.Generator().manual_seed(0))
        >>> metric = GILBO("normal")
        >>> metric.update(z + noise, z)
        >>> round(float(metric.compute()), 1)  # the truth is 2·ln 2
        1.4
    """

    higher_is_better: bool | None = None
    streams = ("samples", "latents")
    _borrowed = ("feature", "generator")

    def __init__(
        self,
        prior: str | Distribution,
        *,
        feature: Feature | None = None,
        encoder: EncoderOption = None,
        generator: Feature | None = None,
        max_steps: int = DEFAULT_MAX_STEPS,
        seed: int = 0,
        max_bytes: int = DEFAULT_MAX_BYTES,
        **kwargs: Any,
    ) -> None:
        super().__init__(feature, seed, max_bytes, (), **kwargs)
        arguments.optional_callable("generator", generator)
        self.generator = generator
        self._generator_dtype = torch.float32
        self._options = Recipe(prior, encoder, max_steps, seed)

    def update(self, samples: Any, latents: Any) -> None:
        """Store a copy of one batch of pairs.

        Args:
            samples: Whatever `feature` takes. Without one, a tensor or array of shape (n, ...).
            latents: The draws from the prior that the samples were made from, of shape (n, ...).
        """
        batch, features = as_latents(latents), extract(samples, self.feature, "samples")
        check_pairing(len(features), len(batch))
        self._append({"samples": features.float() if features.ndim == 1 else features, "latents": batch})
        self._generator_dtype = generator_dtype(latents)

    def compute(self) -> Tensor:
        """The bound for the pairs of all ranks, in float64. Every rank must call it."""
        with self._fitted() as (scored, _):
            return as_output(scored.value, self.device)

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
        with self._fitted() as (scored, _):
            return GILBOReport(
                value=scored.value,
                stderr=scored.stderr,
                num_pairs=scored.num_pairs,
                num_scored=scored.num_scored,
                converged=scored.model is not None and scored.curve.converged,
                per_dimension=scored.per_dimension,
                landmarks=marks,
                training_curve=scored.curve,
                used_generator=self.generator is not None,
            )

    def calibration(self) -> diagnostics.Calibration:
        """How often the encoder's regions hold the true latent, on held-out pairs. Every rank must call it."""
        with self._fitted() as (scored, world):
            samples, latents = (self.store.streams[name].rows for name in self.streams)
            return diagnostics.calibration(_model(scored), samples, latents, self.seed, world)

    def consistency(self, generator: Feature | None = None, *, num_samples: int = 256) -> diagnostics.Consistency:
        """The paper's check: generate, encode, draw a latent, regenerate, encode again. Every rank must call it.

        Args:
            generator: Maps latents to samples. By default the metric's own.
            num_samples: How many samples to check, in one batch.
        """
        generator = self.generator if generator is None else generator
        if not callable(generator):
            raise TypeError(f"The consistency check needs a `generator` from latents to samples, got {generator!r}.")
        count = arguments.integer("num_samples", num_samples, 1, 100_000)
        generate = partial(run_generator, generator, self._generator_dtype)
        features = partial(extract, feature=self.feature, name="samples")
        with self._fitted() as (scored, world):
            return diagnostics.consistency(_model(scored), generate, features, count, self.seed, world)

    def plot(self, val: Any = None, ax: "Axes | None" = None) -> "Plot":
        """Plot one or several results of `compute` or `report`, by default the current one."""
        from torchmetrics_frontier import plotting

        return plotting.plot_results(self.report() if val is None else val, "GILBO (nats)", None, ax)

    @property
    def _recipe(self) -> Recipe:
        return self._options

    def _fit(self, rows: Mapping[str, Rows], world: World) -> Scored:
        generate = generating(self.generator, self._generator_dtype, self.feature)
        return score(rows["samples"], rows["latents"], self._options, generate, world)

    def _unscored(self, notes: list[str]) -> Scored:
        return Scored(notes)

    def _check_streams(self, firsts: Mapping[str, Tensor], lengths: Mapping[str, int]) -> None:
        check_pairing(lengths["samples"], lengths["latents"])


def _model(scored: Scored) -> Model:
    if scored.model is None:
        raise ValueError(f"There is no encoder to check. {' '.join(scored.notes)}")
    return scored.model
