"""Reading and extraction on the CPU, against the loops that users would write."""

import argparse
import contextlib
import io
import multiprocessing
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch
import transformers
from PIL import Image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from benchmarks import samples
from benchmarks.interfaces import validate
from benchmarks.measuring import in_turns, measure, print_machine, row, table
from torchmetrics_frontier import Features, FrontierIntegral
from torchmetrics_frontier.callbacks import FrontierCallback
from torchmetrics_frontier.extractors import ImageFeatures, TextFeatures
from torchmetrics_frontier.extractors.images import DEFAULT_IMAGE_MODEL

GPT2 = "openai-community/gpt2"
LOOP_BATCH_SIZE = 32


def pictures_in(folder: Path, size: int = LOOP_BATCH_SIZE):
    paths = sorted(folder.iterdir())
    for start in range(0, len(paths), size):
        yield [Image.open(path).convert("RGB") for path in paths[start : start + size]]


def mean_colour(images: torch.Tensor) -> torch.Tensor:
    return images.mean((2, 3))


def race(name: str, n: int, ours, peer) -> None:
    our_time, peers_time = in_turns(ours, peer)
    row(name, f"{n / our_time:,.1f}", f"{n / peers_time:,.1f}", f"{peers_time / our_time:.2f}")


def heading(peer: str) -> None:
    table("samples a second", "ours", peer, "times as fast")


def reading(work: Path) -> None:
    def plain_loop():
        batches = (torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255 for images in pictures_in(folder, 8))
        return torch.cat([mean_colour(batch) for batch in batches])

    heading("a plain loop")
    for side, suffix, n in ((512, ".png", 400), (512, ".jpg", 1000), (32, ".png", 10_000), (2048, ".jpg", 60)):
        folder = samples.write_folder(work / f"{side}{suffix}", n, side, suffix)
        race(f"{side} pixels, {suffix}", n, lambda folder=folder: Features.extract(folder, mean_colour), plain_loop)


def images(work: Path, n: int = 96) -> None:
    folder, extractor = samples.write_folder(work / "images", n, 512), ImageFeatures()
    processor = AutoImageProcessor.from_pretrained(DEFAULT_IMAGE_MODEL)
    model = transformers.AutoModel.from_pretrained(DEFAULT_IMAGE_MODEL)

    @torch.no_grad()
    def plain_loop():
        return [model(**processor(batch, return_tensors="pt")).pooler_output for batch in pictures_in(folder)]

    heading("a plain transformers loop")
    race("DINOv2-small from a folder", n, lambda: Features.extract(folder, extractor), plain_loop)


def texts(_: Path, n: int = 100) -> None:
    from mauve.utils import featurize_tokens_from_model

    passages, extractor = samples.texts(n), TextFeatures(GPT2)
    model = transformers.AutoModel.from_pretrained(GPT2)

    def mauve_text(batch_size):
        ids = [extractor.tokenizer.encode(t, return_tensors="pt", truncation=True, max_length=1024) for t in passages]
        with contextlib.redirect_stderr(io.StringIO()):
            return featurize_tokens_from_model(model, ids, batch_size)

    heading("mauve-text")
    for name, size in (("its default of one text at a time", 1), ("its batches of 8", 8)):
        race(f"GPT-2, {name}", n, lambda: Features.extract(passages, extractor), lambda size=size: mauve_text(size))


def callback(work: Path) -> None:
    """An epoch of validation, with figures, against the same rows' extraction and `compute`."""
    table("extractor", "images a side", "seconds of the callback", "of extraction and compute", "times as long")
    cheap = torch.nn.Sequential(torch.nn.Conv2d(3, 96, 16, 16), torch.nn.ReLU(), torch.nn.AdaptiveAvgPool2d(1))
    for name, extractor, n in (("DINOv2-small", ImageFeatures(), 256), ("one convolution", cheap, 1024)):
        real, fake = (samples.as_bytes(samples.photographs(n, 256, seed)) / 255 for seed in range(2))

        def by_hand(extractor=extractor, real=real, fake=fake):
            metric = FrontierIntegral(extractor)
            for pair in zip(real.split(64), fake.split(64), strict=True):
                metric.update(pair[0], real=True)
                metric.update(pair[1], real=False)
            return metric.compute()

        def epoch(extractor=extractor, real=real, fake=fake):
            batches = iter(fake.split(64))
            frontier = FrontierCallback(lambda *_: next(batches), feature=extractor)
            validate(frontier, real.split(64), logger=pl.loggers.CSVLogger(work))

        times = in_turns(epoch, by_hand)
        row(name, n, *(f"{seconds:.2f}" for seconds in times), f"{times[0] / times[1]:.2f}")


def megabytes_to_read(folder: Path) -> float:
    return measure(lambda: Features.extract(folder, mean_colour), 1).megabytes


def memory(work: Path) -> None:
    table("JPEGs of 512 pixels", "MB added")
    for n in (1000, 10_000):
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            megabytes = pool.submit(megabytes_to_read, samples.write_folder(work / str(n), n, 512, ".jpg")).result()
        row(f"{n:,}", f"{megabytes:.0f}")


PARTS = {part.__name__: part for part in (reading, images, texts, callback, memory)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", default=list(PARTS), help=f"any of {', '.join(PARTS)}")
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        for part in parser.parse_args().parts:
            PARTS[part](Path(scratch))
