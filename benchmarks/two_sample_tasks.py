"""Published tasks for two-sample tests. Each draws n rows of P, or of Q if `differs`."""

import numpy as np


def _tilted(rows: np.ndarray, correlations: np.ndarray) -> np.ndarray:
    """Standard normal rows, whose first two columns get these correlations."""
    rows[:, 1] = correlations * rows[:, 0] + np.sqrt(1 - correlations**2) * rows[:, 1]
    return rows


def blob(n: int, rng: np.random.Generator, differs: bool) -> np.ndarray:
    """A grid of nine modes, which Q tilts (Liu et al. 2020, Learning Deep Kernels)."""
    covariances = np.r_[-0.02 - 0.002 * np.arange(4), 0, 0.02 + 0.002 * np.arange(4)]
    mode, variance = rng.integers(9, size=n), 0.03
    noise = _tilted(rng.standard_normal((n, 2)), differs * covariances[mode] / variance)
    return np.transpose(np.divmod(mode, 3)) + np.sqrt(variance) * noise


def hdgm(n: int, rng: np.random.Generator, differs: bool) -> np.ndarray:
    """Two overlapping modes in ten dimensions, which Q tilts in opposite ways (the same paper)."""
    is_second = rng.random(n) < 0.5
    return 0.5 * is_second[:, None] + _tilted(rng.standard_normal((n, 10)), differs * np.where(is_second, -0.5, 0.5))


def four_modes(n: int, rng: np.random.Generator, differs: bool) -> np.ndarray:
    """Four far modes, of which Q widens one (Biggs et al. 2023, MMD-FUSE)."""
    corners = rng.choice([-20.0, 20.0], (n, 2))
    return rng.normal(corners, np.where(differs & (corners > 0).all(1, keepdims=True), 1.3, 1.0))


#: Each task's rows a side, and the best power that was published for it at level 0.05.
TASKS = {blob: (180, 0.56), hdgm: (2000, 0.68), four_modes: (2000, 0.81)}
