"""Whether the value says how bad a fault is, beside the Fréchet distance (FD) of the same rows."""

import numpy as np
import torch
from scipy import stats

from benchmarks import cases, ladders, speed
from benchmarks.accuracy import report
from benchmarks.measuring import row, table


def print_table(title: str, real: np.ndarray, fakes: dict[str, np.ndarray]) -> None:
    table(title, "FD", "value", "sharp", "coarse")
    pairs = []
    for name, fake in fakes.items():
        found, distance = report((real, fake)), speed.fid(torch.from_numpy(real), torch.from_numpy(fake))
        pairs.append((found.value, found.sharp, found.coarse, distance))
        row(name, f"{distance:,.{2 if distance < 50 else 0}f}", *(f"{value:.3f}" for value in pairs[-1][:3]))
    *values, distances = np.transpose(pairs)
    row("rank correlation with FD", "", *(f"{stats.spearmanr(own, distances)[0]:.2f}" for own in values))


if __name__ == "__main__":
    print_table("Fashion-MNIST", *ladders.pixel_faults())
    if cases.CIFAR_FEATURES:
        sets = cases.cifar_features()
        print_table("CIFAR-10", sets.pop("real"), sets)
