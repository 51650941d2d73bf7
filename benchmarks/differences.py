"""How often `Comparison.difference` tells two models apart at level 0.05."""

import argparse
from collections.abc import Callable
from unittest import mock

import numpy as np
import torch
from torch import Tensor

from benchmarks import known_truths
from benchmarks.measuring import print_machine, row, table
from torchmetrics_frontier import Runs, compare

Model = Callable[[Tensor], Tensor]


def turned(shift: float, angle: float) -> Model:
    """A shift of a fixed length in the first two columns. Its direction does not change the true value."""
    return lambda z: z + shift * torch.tensor([np.cos(angle), np.sin(angle)] + [0.0] * (z.shape[1] - 2))


def mixed(z: Tensor) -> Tensor:
    """Standard normal again, and close to `z`."""
    return 0.96 * z + 0.28 * torch.randn_like(z)


def zeroed(z: Tensor) -> Tensor:
    return z * (torch.arange(z.shape[1]) >= 16)


#: Rows, columns, both models, and whether they share their latents.
CASES: dict[str, tuple[int, int, Model, Model, bool]] = {
    "equal: z + 0.5, own latents": (2000, 4, lambda z: z + 0.5, lambda z: z + 0.5, False),
    "equal: z + 0.5, nearly the same latents": (2000, 4, lambda z: z + 0.5, lambda z: mixed(z) + 0.5, True),
    "equal: z + 0.5 and z − 0.5, same latents": (2000, 4, lambda z: z + 0.5, lambda z: z - 0.5, True),
    "equal: shifts 6° apart, same latents": (2000, 4, turned(1, 0), turned(1, 0.1), True),
    "equal: 0.9·z in 64 columns, own latents": (1000, 64, lambda z: 0.9 * z, lambda z: 0.9 * z, False),
    "equal: the same, nearly the same latents": (1000, 64, lambda z: 0.9 * z, lambda z: 0.9 * mixed(z), True),
    "equal: z + 0.06 in 256 columns, nearly the same latents": (
        1000,
        256,
        lambda z: z + 0.06,
        lambda z: mixed(z) + 0.06,
        True,
    ),
    "equal: both perfect, own latents": (1000, 16, lambda z: z, lambda z: z, False),
    "equal: both far, own latents": (1000, 64, lambda z: 0.3 * z, lambda z: 0.3 * z, False),
    "equal: both far, with 16 columns zeroed": (1000, 64, zeroed, zeroed, False),
    "equal: both Gaussian, where a real column has two modes": (1000, 8, lambda z: z, lambda z: z, False),
    "equal: the same, rotated": (1000, 8, lambda z: z, lambda z: z, False),
    "z + 0.45 against z + 0.5, same latents": (2000, 4, lambda z: z + 0.45, lambda z: z + 0.5, True),
    "z + 0.45 against z + 0.5, own latents": (2000, 4, lambda z: z + 0.45, lambda z: z + 0.5, False),
}
#: The real rows are standard normal, but for these cases.
REAL_SIDES = dict(zip(list(CASES)[-4:-2], known_truths.hard_to_learn().values(), strict=True))


def trial(case: str, seed: int) -> tuple[float, float, float]:
    n, width, first, second, is_shared = CASES[case]
    torch.manual_seed(seed)
    real, latents, others = torch.randn(3, n, width)
    if case in REAL_SIDES:
        real = REAL_SIDES[case].sides(n, seed)[0]
    return difference(real, {"a": first(latents), "b": second(latents if is_shared else others)})


def difference(real: Tensor, models: dict) -> tuple[float, float, float]:
    # The test of P = Q takes most of a report's time, and no part in a difference.
    with mock.patch("torchmetrics_frontier.two_sample.findings._test", return_value=1.0):
        found = compare(real, models).difference("a", "b")
    return found.value, found.stderr, found.p_value


#: The runs of each model, the s.d. of a run's shift around 0.5, and the sign of the second model's shift.
RUNS = {
    "3 and 3 runs that differ only in their latents": ((3, 3), 0.0, 1),
    "3 and 3 runs whose shifts spread by 0.1": ((3, 3), 0.1, 1),
    "5 and 2 runs whose shifts spread by 0.03, in opposite directions": ((5, 2), 0.03, -1),
}


def trial_of_runs(case: str, seed: int) -> tuple[float, float, float]:
    (first, second), spread, sign = RUNS[case]
    torch.manual_seed(seed)
    real, *latents = torch.randn(1 + first + second, 500, 4)
    runs = [z + (0.5 + spread * torch.randn(())) * (1 if run < first else sign) for run, z in enumerate(latents)]
    return difference(real, {"a": Runs(*runs[:first]), "b": Runs(*runs[first:])})


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    parser.add_argument("--only-runs", action="store_true", help="only the models with several training seeds")
    options = parser.parse_args()
    print_machine()
    table("models", "rows", "told apart", "mean difference", "its s.d.", "mean `stderr`")
    for case in RUNS if options.only_runs else [*CASES, *RUNS]:
        run, size = (trial_of_runs, 500) if case in RUNS else (trial, CASES[case][0])
        values, errors, p_values = np.array([run(case, seed) for seed in range(options.trials)]).T
        spreads = (f"{x:.4f}" for x in (values.mean(), values.std(), errors.mean()))
        row(case, f"{size:,}", f"{(p_values <= 0.05).mean():.1%}", *spreads)
