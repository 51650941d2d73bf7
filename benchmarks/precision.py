"""Whether the extractors' rows in float16 can be told from those in float32.

Without a GPU, the products are taken as a GPU takes them: of float16 inputs, summed in float32 and rounded.
"""

import argparse
from contextlib import nullcontext
from pathlib import Path

import torch
from torch.overrides import TorchFunctionMode

from benchmarks import cases, published_mauve
from benchmarks.measuring import fed, print_machine, row, table
from torchmetrics_frontier import Features, FrontierIntegral
from torchmetrics_frontier._runtime.linalg import linear
from torchmetrics_frontier.extractors import ImageFeatures

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class TensorCores(TorchFunctionMode):
    def __torch_function__(self, function, types, args=(), kwargs=None):
        if function not in (torch.nn.functional.linear, torch.addmm) or not torch.is_autocast_enabled("cpu"):
            return function(*args, **kwargs or {})
        parts = (args[1], args[2].T, args[0]) if function is torch.addmm else args
        rows, weight, bias = (part.half().float() for part in parts)
        with torch.autocast("cpu", enabled=False):
            return linear(rows.flatten(0, -2), weight, bias).unflatten(0, rows.shape[:-1]).half()


def rows_of(samples, extractor) -> torch.Tensor:
    with TensorCores() if DEVICE == "cpu" else nullcontext():
        return Features.extract(samples, extractor.to(DEVICE)).rows


def tell_apart(name: str, half: torch.Tensor, full: torch.Tensor) -> None:
    report = fed(FrontierIntegral(blur=False), full, half).report()
    row(name, f"{len(half):,}", f"{report.value:.4f}", f"{report.p_value:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--texts", type=Path, help="the file that `benchmarks.published_mauve` reads")
    options = parser.parse_args()
    print_machine()
    table("float16 against float32 rows of other samples", "rows a side", "sharp", "p-value")
    first, second = torch.from_numpy(cases.fashion_mnist()[0][:4000]).view(2, -1, 1, 28, 28)
    half, full = (ImageFeatures(precision=precision) for precision in ("float16", "float32"))
    tell_apart("DINOv2-small, Fashion-MNIST", rows_of(first, half), rows_of(second, full))
    if options.texts:
        half, full = map(published_mauve.extractor_in, ("float16", "float32"))
        human, model = published_mauve.texts_in(options.texts, full)
        rows = rows_of(human + model, half)
        tell_apart("GPT-2, WikiText", rows[::2], rows_of((human + model)[1::2], full))
        published_mauve.print_mauve(*rows.chunk(2))
