"""The copy rate, as a function."""

from typing import Any

from torch import Tensor

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier.data.inputs import Feature
from torchmetrics_frontier.data.sources import as_rows
from torchmetrics_frontier.functional.alone import fit_alone
from torchmetrics_frontier.functional.outputs import as_output
from torchmetrics_frontier.neighbours.path import find_copies


def copy_rate(
    real: Any, fake: Any, *, train: Any, feature: Feature | None = None, seed: int = 0, batch_size: int = 256
) -> Tensor:
    """The share of the `fake` samples that copy one of `train`, beyond what the held-out `real` ones explain.

    All three have shape (n, ...), or are any source that `Features.extract` takes. `feature` is applied in batches of
    `batch_size`. The other options are those of `CopyRate`.

    The result is a scalar in [0, 1]. Lower is better.

    Raises:
        ValueError: If an option is out of range, or the sets differ in width.
        TypeError: If an option or the samples have the wrong type.

    Example:
        >>> import torch
        >>> train, held_out, new = torch.randn(3, 1000, 32, generator=torch.Generator().manual_seed(0))
        >>> copy_rate(held_out, torch.cat([train[:250], new[250:]]), train=train)
        tensor(0.2500, dtype=torch.float64)
    """
    arguments.seed(seed)
    sources = {"train": train, "real": real, "fake": fake}
    rows = {name: as_rows(source, name, feature, batch_size) for name, source in sources.items()}
    device = rows["real"].device
    copies = fit_alone(lambda sets, world: find_copies(sets, seed, world), rows, device)
    return as_output(copies.report.value, device)
