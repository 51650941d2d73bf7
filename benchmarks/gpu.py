"""The metrics beside torchmetrics' FID, and extraction beside plain loops, on a GPU and in under five minutes."""

import argparse
import tempfile
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import torch
import transformers
from PIL import Image
from torch.nn.functional import interpolate

from benchmarks import cases, samples, speed
from benchmarks.measuring import BATCH_SIZE, fed, in_turns, print_machine, row, table, timed
from torchmetrics_frontier import GILBO, CopyRate, Features, functional
from torchmetrics_frontier.extractors import ImageFeatures
from torchmetrics_frontier.extractors.images import DEFAULT_IMAGE_MODEL

LOOP_BATCH_SIZE, NUM_LATENTS = 500, 32


class Sizes(NamedTuple):
    rows: tuple[tuple[int, int], ...] = ((5000, 384), (50_000, 2048))
    images: int = 4000
    files: int = 2000
    layers: int = 12
    gilbo_steps: int | None = None
    rounds: int = 3


SMALL = Sizes(((300, 48),), images=12, files=4, layers=1, gilbo_steps=10, rounds=1)


def copy_rate(real: torch.Tensor, fake: torch.Tensor) -> float:
    return float(fed(CopyRate(real[::2]).to(real.device), real[1::2], fake).compute())


def gilbo(real: torch.Tensor, fake: torch.Tensor, max_steps: int | None) -> float:
    metric, latents = GILBO("normal", max_steps=max_steps).to(real.device), torch.randn_like(real[:, :NUM_LATENTS])
    shown = real + torch.nn.functional.pad(latents, (0, real.shape[1] - NUM_LATENTS))
    for pair in zip(shown.split(BATCH_SIZE), latents.split(BATCH_SIZE), strict=True):
        metric.update(*pair)
    return float(metric.compute())


def metrics(device: str, sizes: Sizes) -> None:
    """Warm, with the rows on the device. Each job ends by reading its value, and so waits for the device."""
    inputs = [[torch.from_numpy(side).to(device) for side in cases.embeddings(*shape)] for shape in sizes.rows]
    contenders = {
        name: speed.CONTENDERS[name] for name in ("FID", "FI", "FI with its report", "k-means FI", "MAUVE", "PRDC")
    }
    contenders |= {"FI as a function": lambda *sides: float(functional.frontier_integral(*sides)), "copies": copy_rate}
    contenders[f"GILBO, {NUM_LATENTS} latents"] = partial(gilbo, max_steps=sizes.gilbo_steps)
    table("seconds", *("{:,} × {:,}".format(*shape) for shape in sizes.rows))
    for name, contender in contenders.items():
        jobs = [partial(contender, *sides) for sides in inputs]
        in_turns(*jobs, rounds=1)
        row(name, *(f"{seconds:.3f}" for seconds in in_turns(*jobs, rounds=sizes.rounds)))


@torch.no_grad()
def plain_loop(model, dtype: torch.dtype | None, images: torch.Tensor) -> torch.Tensor:
    mean, std = (torch.tensor(samples.DINOV2_PIXELS[name]).to(model.device) for name in ("image_mean", "image_std"))
    rows = []
    for batch in images.split(LOOP_BATCH_SIZE):
        pixels = interpolate(batch.to(model.device) / 255, 256, mode="bicubic", antialias=True)[..., 16:-16, 16:-16]
        with torch.autocast(model.device.type, dtype, enabled=dtype is not None):
            rows.append(model((pixels - mean[:, None, None]) / std[:, None, None]).pooler_output)
    return torch.cat(rows).float().cpu()


def extraction(device: str, sizes: Sizes, name: str | Path, work: Path) -> None:
    model = transformers.AutoModel.from_pretrained(name).to(device)
    images, others = (samples.as_bytes(samples.photographs(sizes.images, 256, seed)).to(device) for seed in range(2))
    folder = samples.write_folder(work / "images", sizes.files, 256)

    def ours(**options):
        extractor = ImageFeatures(name, **options).to(device)
        return lambda source: Features.extract(source, extractor).rows

    def files_in_a_loop(mapping, dtype, source):
        decoded = mapping(lambda path: Image.open(path).convert("RGB"), sorted(source.iterdir()))
        return plain_loop(model, dtype, samples.as_bytes(list(decoded)))

    from_tensors = {
        "ours": ours(),
        "ours in float32": ours(precision="float32"),
        "a plain loop in float32": partial(plain_loop, model, None),
        "a plain loop in float16": partial(plain_loop, model, torch.float16),
        "a plain loop in bfloat16": partial(plain_loop, model, torch.bfloat16),
    } | ({} if sizes is SMALL else {"ours, compiled": ours(compile=True)})
    reference = from_tensors["ours in float32"](others)
    table("DINOv2-small, from tensors", "images a second", "sharp FI against float32 rows", "seconds of a first run")
    for title, job in from_tensors.items():
        rows, first = timed(job, images)
        (seconds,) = in_turns(partial(job, images), rounds=sizes.rounds)
        sharp = functional.frontier_integral(reference, rows, blur=False)
        row(title, f"{len(images) / seconds:,.0f}", f"{sharp:.4f}", f"{first:.1f}")

    table("from a folder of 256-pixel PNGs", "images a second")
    with ThreadPoolExecutor(16) as pool:
        from_files = {
            "ours": from_tensors["ours"],
            "a plain loop in float32": partial(files_in_a_loop, map, None),
            "the same with 16 threads and float16": partial(files_in_a_loop, pool.map, torch.float16),
        }
        for title, job in from_files.items():
            row(title, f"{sizes.files / timed(job, folder)[1]:,.0f}")


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--small", action="store_true", help="only to see that it runs; implies --untrained")
    parser.add_argument("--model", default=DEFAULT_IMAGE_MODEL, help="a folder with DINOv2-small, in place of the hub")
    parser.add_argument("--untrained", action="store_true", help="random weights, which are as fast and need no hub")
    options = parser.parse_args(arguments)
    sizes = SMALL if options.small else Sizes()
    print_machine()
    print(torch.cuda.get_device_name(options.device) if options.device.startswith("cuda") else options.device)
    with tempfile.TemporaryDirectory() as scratch:
        work, is_untrained = Path(scratch), options.untrained or options.small
        model = samples.untrained_dinov2(work / "model", sizes.layers) if is_untrained else options.model
        metrics(options.device, sizes)
        extraction(options.device, sizes, model, work)


if __name__ == "__main__":
    main()
