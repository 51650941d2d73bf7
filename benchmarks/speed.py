"""This package against its peers, on the same inputs and threads. Each contender runs in a fresh process."""

import argparse
import contextlib
import io
import multiprocessing
import statistics
import tempfile
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torchmetrics.image.fid import FrechetInceptionDistance

from benchmarks import cases
from benchmarks.measuring import Measurement, fed, measure, print_machine, row, table
from benchmarks.peers import PEERS
from torchmetrics_frontier import MAUVE, PRDC, FrontierIntegral

INPUTS = {
    "few_embeddings": lambda: cases.embeddings(5000, 384),
    "dropped_classes": cases.dropped_classes,
    "middling_embeddings": lambda: cases.embeddings(10_000, 1024),
    "embeddings": lambda: cases.embeddings(50_000, 2048),
}


def ours_fi(real, fake):
    return float(fed(FrontierIntegral().to(real.device), real, fake).compute())


def ours_kmeans(real, fake):
    return float(fed(FrontierIntegral(quantizer="kmeans").to(real.device), real, fake).compute())


def ours_report(real, fake):
    return fed(FrontierIntegral().to(real.device), real, fake).report().value


def ours_mauve(real, fake):
    return float(fed(MAUVE().to(real.device), real, fake).compute())


def mauve_text(real, fake):
    import mauve

    return mauve.compute_mauve(p_features=real.cpu().numpy(), q_features=fake.cpu().numpy()).mauve


def ours_prdc(real, fake):
    return float(fed(PRDC().to(real.device), real, fake).compute()["coverage"])


def prdc_package(real, fake):
    import prdc

    with contextlib.redirect_stdout(io.StringIO()):
        return prdc.compute_prdc(real.cpu().numpy(), fake.cpu().numpy(), 5)["coverage"]


def fid(real, fake):
    identity = torch.nn.Identity()
    identity.num_features = real.shape[1]
    return float(fed(FrechetInceptionDistance(identity).to(real.device), real, fake).compute())


def on_arrays(peer, real, fake):
    return peer(real.cpu().numpy(), fake.cpu().numpy())


CONTENDERS = {
    "FI": ours_fi,
    "FI with its report": ours_report,
    "k-means FI": ours_kmeans,
    "MAUVE": ours_mauve,
    "mauve-text": mauve_text,
    "FID": fid,
    "PRDC": ours_prdc,
    "prdc": prdc_package,
    **{name: partial(on_arrays, peer) for name, peer in PEERS.items()},
}
#: These run once, and take minutes on the large input.
SLOW = {"mauve-text", "PRDC", "logistic", "trees", "network"}
#: A shared machine's speed drifts, so the contenders take turns.
ROUNDS = 3


def run(name: str, file: Path, options: argparse.Namespace, repeats: int) -> Measurement:
    real, fake = torch.from_numpy(np.load(file)).to(options.device).chunk(2)
    # A small run first, so that imports and kernel selection are not timed.
    CONTENDERS[name](real[:1000, :64].clone(), fake[:1000, :64].clone())
    return measure(lambda: CONTENDERS[name](real, fake), repeats)


def race(file: Path, is_large: bool, options: argparse.Namespace) -> dict[str, Measurement]:
    names = [name for name in options.only if options.slow or not (is_large and name in SLOW)]
    names = [name for name in names if not (is_large and name == "prdc")]  # it would need 40 GB
    rounds = {name: [] for name in names}
    for turn in range(ROUNDS):
        for name in names:
            is_slow = name in SLOW
            # On the small input, these two are quick enough to take every turn.
            if is_slow and turn != ROUNDS // 2 and (is_large or name not in ("mauve-text", "PRDC")):
                continue
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
                rounds[name].append(
                    pool.submit(
                        run,
                        name,
                        file,
                        options,
                        1 if is_slow or name == "prdc" or (is_large and options.device == "cpu") else 5,
                    ).result()
                )
    return {name: statistics.median_low(results) for name, results in rounds.items()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--slow", action="store_true", help="also run the peers that take minutes on the large input")
    parser.add_argument("--device", default="cpu", help="where this package and FID run")
    parser.add_argument("--only", nargs="+", choices=CONTENDERS, default=list(CONTENDERS), help="the contenders to run")
    parser.add_argument("--inputs", nargs="+", choices=INPUTS, default=list(INPUTS))
    options = parser.parse_args()
    print_machine()
    for title in options.inputs:
        with tempfile.TemporaryDirectory() as folder:
            np.save(file := Path(folder) / "rows.npy", np.concatenate(INPUTS[title]()))
            results = race(file, title == "embeddings", options)
        references = [name for name in ("FI", "FI with its report", "k-means FI", "MAUVE", "PRDC") if name in results]
        table(title, "seconds", "host MB added", "value", *(f"× the time of {name}" for name in references))
        for name, (seconds, megabytes, value) in results.items():
            ratios = [f"{seconds / results[other].seconds:.2f}" for other in references]
            row(name, f"{seconds:.3f}", f"{megabytes:.0f}", "" if value is None else f"{value:.4f}", *ratios)


if __name__ == "__main__":
    main()
