"""The prior over latents, the coordinates in which encoders model them, and a check that latents follow it.

An encoder could learn such a mismatch without looking at the samples, and GILBO would report it as information.
"""

import math
from collections.abc import Callable
from functools import cached_property
from typing import Any, Literal, Protocol

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution, Independent, MixtureSameFamily, Normal, Uniform, biject_to, constraints
lazy from scipy.stats import ks_2samp

from torchmetrics_frontier._runtime import arguments, linalg
from torchmetrics_frontier._runtime.devices import CPU, widest_dtype
from torchmetrics_frontier._runtime.isolation import seeded
from torchmetrics_frontier.data.rows import Integers

PriorOption = Literal["normal", "uniform"] | Distribution
#: Probabilities are kept this far from 0 and 1, which is 5.2 standard deviations.
_TAIL = 1e-7
_FALSE_ALARM = 1e-9
#: Rounding latents to bfloat16 moves a CDF by less than this.
_ROUNDING = 0.01


def check_prior(prior: object) -> None:
    """Require the name of a prior, or a continuous distribution."""
    if not isinstance(prior, Distribution):
        arguments.choice("prior", prior, ("normal", "uniform"), "a `torch.distributions.Distribution`")
    elif _support(prior).is_discrete:
        raise ValueError(f"`prior` must be continuous, got the discrete {prior}.")


def standard_normal_log_density(values: Tensor) -> Tensor:
    return -(values.square() + math.log(2 * math.pi)) / 2


def total_only(total: Tensor, dims: int) -> Tensor:
    """Running log-densities of which only the last, that of all coordinates, is known."""
    return torch.nn.functional.pad(total[:, None], (dims - 1, 0), value=math.nan)


class Chart(Protocol):
    """Invertible coordinates v for the latents z. A ratio of densities is the same in every chart."""

    def encode(self, latents: Tensor) -> Tensor: ...

    def decode(self, values: Tensor) -> Tensor: ...

    def log_density(self, values: Tensor) -> Tensor:
        """The prior's running log-density: column j is that of the first j + 1 coordinates."""


class Prior:
    """A distribution laid over latents of a given shape. It is also the chart v = z."""

    def __init__(self, prior: PriorOption, shape: tuple[int, ...], device: torch.device) -> None:
        if isinstance(prior, str):
            zero, one = torch.zeros((), device=device), torch.ones((), device=device)
            prior = Normal(zero, one) if prior == "normal" else Uniform(-one, one)
        self.shape, self.dims, self.device = shape, math.prod(shape), device
        self.distribution = _fitted_to(prior, shape)
        self.support = _support(self.distribution)
        #: Where the distribution draws, which need not be where the latents are.
        self.home = _device_of(self.distribution)
        with seeded(self.home, 0):
            self._like = self.distribution.sample()
        self.is_factorized = not self.distribution.event_shape
        self.charts: dict[str, Chart] = {"latent": self}
        if self.is_factorized and self._has_quantiles():
            self.charts["normal"] = _NormalChart(self)
        elif _elementwise(self.support) is not constraints.real:
            self.charts["unconstrained"] = _UnconstrainedChart(self)
        # A normal prior is its own normal chart, and a support such as a simplex has no volume among the latents.
        skip_latent = isinstance(self.distribution, Normal) or _elementwise(self.support).event_dim > 0
        self.fitting_charts = [name for name in self.charts if not (skip_latent and name == "latent")]

    def sample(self, count: int) -> Tensor:
        if self.home == self.device:
            return self.to_rows(self.distribution.sample((count,)))
        with seeded(self.home, int(torch.randint(2**62, ()))):  # only the latents' device has been seeded
            return self.to_rows(self.distribution.sample((count,)))

    def to_events(self, latents: Tensor) -> Tensor:
        """Rows in the shape, dtype and device that the distribution takes."""
        dtype = torch.promote_types(self._like.dtype, torch.float32)
        return latents.to(self._like.device, dtype).reshape(-1, *self._like.shape)

    def to_precise_events(self, rows: Tensor) -> Tensor:
        """Likewise, but in float64 if the distribution's device has it."""
        return rows.to(widest_dtype(self._like.device)).to(self._like.device).reshape(-1, *self._like.shape)

    def to_rows(self, events: Tensor) -> Tensor:
        return events.reshape(len(events), -1).to(self.device, torch.float32)

    @cached_property
    def bounds(self) -> tuple[Tensor, Tensor]:
        """The least and greatest value of each coordinate."""
        support = _elementwise(self.support)
        limits = getattr(support, "lower_bound", -math.inf), getattr(support, "upper_bound", math.inf)
        low, high = (self.to_rows(torch.as_tensor(limit).expand(1, *self._like.shape)) for limit in limits)
        return low, high

    def encode(self, latents: Tensor) -> Tensor:
        """Move latents that rounding put on or past a bound inside it, by about one step of bfloat16.

        On the bound they would be far out in the other charts, where an encoder gains on the prior for nothing.
        """
        low, high = self.bounds
        margin = 1e-3 * (high - low).nan_to_num(posinf=1e-3)
        return torch.where(latents <= low, low + margin, torch.where(latents >= high, high - margin, latents))

    def decode(self, values: Tensor) -> Tensor:
        return self.encode(values)

    def log_density(self, values: Tensor) -> Tensor:
        return self.running(self.distribution.log_prob(self.to_events(values)), self.dims)

    def running(self, log_terms: Tensor, dims: int) -> Tensor:
        terms = self.to_rows(log_terms)
        return terms.cumsum(1) if self.is_factorized else total_only(terms.sum(1), dims)

    def _has_quantiles(self) -> bool:
        try:
            self.distribution.icdf(self.distribution.cdf(self._like))
        except NotImplementedError:
            return False
        return True


class _NormalChart:
    """v = Φ⁻¹(F(z)) is standard normal, so one head serves every prior with a CDF F."""

    def __init__(self, prior: Prior) -> None:
        self.prior = prior

    def encode(self, latents: Tensor) -> Tensor:
        levels = self.prior.distribution.cdf(self.prior.to_precise_events(self.prior.encode(latents)))
        return self.prior.to_rows(torch.special.ndtri(levels.to(self.prior.device).double().clamp(_TAIL, 1 - _TAIL)))

    def decode(self, values: Tensor) -> Tensor:
        levels = torch.special.ndtr(values.double()).clamp(_TAIL, 1 - _TAIL)
        return self.prior.to_rows(self.prior.distribution.icdf(self.prior.to_precise_events(levels)))

    def log_density(self, values: Tensor) -> Tensor:
        return standard_normal_log_density(values).cumsum(1)


class _UnconstrainedChart:
    """Maps a bounded support onto all of space, so that an encoder wastes no mass outside it."""

    def __init__(self, prior: Prior) -> None:
        self.prior, self.transform = prior, biject_to(prior.support)
        self.shape = self.transform.inverse_shape(prior.distribution.batch_shape + prior.distribution.event_shape)

    def encode(self, latents: Tensor) -> Tensor:
        return self.prior.to_rows(self.transform.inv(self.prior.to_events(self.prior.encode(latents))))

    def decode(self, values: Tensor) -> Tensor:
        return self.prior.encode(self.prior.to_rows(self.transform(self._events(values))))

    def log_density(self, values: Tensor) -> Tensor:
        events, latents = self._events(values), self.prior.to_events(self.decode(values))
        volume = self.prior.running(self.transform.log_abs_det_jacobian(events, latents), values.shape[1])
        return self.prior.running(self.prior.distribution.log_prob(latents), values.shape[1]) + volume

    def _events(self, values: Tensor) -> Tensor:
        return values.to(self.prior.to_events(values.new_zeros(1, self.prior.dims))).reshape(-1, *self.shape)


def _fitted_to(prior: Distribution, shape: tuple[int, ...]) -> Distribution:
    distribution = prior
    while isinstance(distribution, Independent):
        distribution = distribution.base_dist
    event = distribution.event_shape
    own = distribution.batch_shape + event
    if math.prod(own) == math.prod(shape):
        return distribution
    batch = shape[: len(shape) - len(event)]
    sizes = zip(reversed(own), reversed(shape), strict=False)
    if len(own) > len(shape) or shape[len(batch) :] != event or any(size not in (1, wanted) for size, wanted in sizes):
        raise ValueError(f"`prior` has shape {tuple(own)}, which does not fit latents of shape {shape}.")
    expanded: Distribution = distribution.expand(batch)
    return expanded


def _device_of(distribution: Distribution) -> torch.device:
    for part in vars(distribution).values():
        if isinstance(part, Tensor | Distribution):
            return part.device if isinstance(part, Tensor) else _device_of(part)
    return CPU


def _support(distribution: Distribution) -> Any:
    try:
        support: Any = distribution.support
    except NotImplementedError:
        return constraints.real
    # Each component of a mixture has bounds of its own, so only the mixture's `log_prob` knows its support.
    if isinstance(distribution, MixtureSameFamily) and not support.is_discrete:
        inner = _elementwise(support)
        has_own_bounds = any(isinstance(getattr(inner, end, 0), Tensor) for end in ("lower_bound", "upper_bound"))
        return constraints.real if has_own_bounds else _support(distribution.component_distribution)
    return constraints.real if support is None else support


def _elementwise(support: Any) -> Any:
    while hasattr(support, "base_constraint"):
        support = support.base_constraint
    return support


def check_support(latents: Tensor, prior: Prior) -> None:
    """Allow for rounding to bfloat16, and nothing more."""
    low, high = prior.bounds
    if ((latents < low - low.abs() / 128) | (latents > high + high.abs() / 128)).any():
        raise ValueError(
            f"The latents do not follow the declared prior: they range from {latents.min():.3g} to "
            f"{latents.max():.3g}, outside its support from {low.min():.3g} to {high.max():.3g}."
        )


def check_distribution(latents: Tensor, groups: Integers, prior: Prior) -> None:
    """Compare statistics of the latents with those of the prior's own draws, by Kolmogorov-Smirnov tests.

    Equal latents share a number in `groups`, and count as one draw.
    """
    count = max(1000, min(20_000, 2**22 // prior.dims))
    sizes = np.bincount(groups[:count])
    num_draws = float(sizes.sum() ** 2 / np.square(sizes).sum())
    pilot = prior.sample(1000)
    centre = linalg.quantile(pilot, 0.5)
    scale = linalg.quantile((pilot - centre).abs(), 0.7).clamp(min=1e-30)
    given, drawn = (((rows - centre) / scale).clamp(-1e6, 1e6) for rows in (latents[:count], prior.sample(count)))

    statistics: dict[str, Callable[[Tensor], Tensor]] = {
        "their distance from the centre": lambda rows: rows.square().sum(1, keepdim=True).sqrt(),
        "coordinate {}": lambda rows: rows,
    }
    if prior.is_factorized and prior.dims > 1:
        statistics["the mean of their coordinates"] = lambda rows: rows.mean(1, keepdim=True)
        statistics["the weight of their tails"] = _flatness
    for name, statistic in statistics.items():
        _compare(name, statistic(given), statistic(drawn), num_draws)
    if 1 < prior.dims <= 1024:
        # Half of the rows pick the directions to look in, and the other half are tested.
        picking, tested = given.chunk(2)
        axes = linalg.principal_axes(picking.clamp(-10, 10), torch.float64)[1][:, [0, -1]]
        # The floor hides rounding along a direction in which the prior itself is flat, as on a simplex.
        ours, theirs = ((rows @ axes).abs().clamp(min=0.05) for rows in (tested, drawn))
        _compare("the correlation between their coordinates", ours, theirs, num_draws / 2)


def _flatness(rows: Tensor) -> Tensor:
    return (rows.abs().mean(1) / rows.square().mean(1).sqrt()).nan_to_num()[:, None]


def _compare(statistic: str, given: Tensor, drawn: Tensor, num_draws: float) -> None:
    effective = num_draws * len(drawn) / (num_draws + len(drawn))
    limit = _ROUNDING + math.sqrt(math.log(2 * given.shape[1] / _FALSE_ALARM) / (2 * effective))
    columns = [rows.T.cpu().numpy() for rows in (given, drawn)]
    # Two one-sided tests give the two-sided statistic, without its costly p-value.
    gaps = np.maximum(*(ks_2samp(*columns, side, "asymp", axis=1).statistic for side in ("less", "greater")))
    if (gaps > limit).any():
        index = int(np.argmax(gaps > limit))
        found, expected = (" to ".join(f"{q:.3g}" for q in np.quantile(v[index], [0.05, 0.95])) for v in columns)
        raise ValueError(
            f"The latents do not follow the declared prior in {statistic.format(index)}: on the prior's scale, "
            f"the central 90% run from {found} instead of {expected}. Pass the prior that they were drawn from, "
            "and feed them before any scaling, truncation, normalization or rounding that makes many of them equal."
        )
