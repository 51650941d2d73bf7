"""Every metric through every interface, on inputs that nothing was tuned on, and the time to a first result."""

import argparse
import contextlib
import io
import logging
import subprocess
import sys
import tempfile
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import pytorch_lightning as pl
import torch

from benchmarks.measuring import BATCH_SIZE, fed, in_turns, print_machine, row, table
from torchmetrics_frontier import (
    GILBO,
    MAUVE,
    PRD,
    PRDC,
    CopyRate,
    DivergenceFrontier,
    FrontierIntegral,
    cli,
    compare,
    functional,
)
from torchmetrics_frontier.callbacks import FrontierCallback

#: Rows a side, and columns.
SIZES = {"small": (1500, 96), "large": (30_000, 640)}
NUM_LATENTS = 12
#: By the name in a shell: the class, the function and their options.
TWO_SAMPLE = {
    "fi": (FrontierIntegral, functional.frontier_integral, {}),
    "frontier": (DivergenceFrontier, functional.divergence_frontier, {"summary": "midpoint"}),
    "mauve": (MAUVE, functional.mauve, {}),
    "prd": (PRD, functional.prd, {"summary": "f_beta"}),
}
INTERFACES = ("class", "function", "class with its report", "callback", "compare", "shell")
FIRST_RESULT = "import torch, torchmetrics_frontier as t; t.functional.frontier_integral(*torch.randn(2, 1500, 96))"


def network_outputs(n: int, width: int, seed: int, spread: float = 1) -> tuple[torch.Tensor, torch.Tensor]:
    """The rectified outputs of a random network with some noise, and their latents."""
    shared, own = torch.Generator().manual_seed(0), torch.Generator().manual_seed(seed)
    first, second = torch.randn(NUM_LATENTS, 64, generator=shared), torch.randn(64, width, generator=shared)
    latents = torch.randn(n, NUM_LATENTS, generator=own)
    return ((spread * latents @ first).relu() @ second / 16 + torch.randn(n, width, generator=own)).relu(), latents


class Validated(pl.LightningModule):
    def validation_step(self, *_):
        pass


def validate(callback: FrontierCallback, batches, logger=False) -> None:
    logging.disable(logging.INFO)
    quiet = {"enable_progress_bar": False, "enable_checkpointing": False, "accelerator": "cpu"}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", module="pytorch_lightning")
        loader = torch.utils.data.DataLoader(batches, batch_size=None)
        pl.Trainer(callbacks=[callback], logger=logger, **quiet).validate(Validated(), loader, verbose=False)


def in_callback(make, real: torch.Tensor, generated) -> None:
    batches = iter(generated)
    validate(FrontierCallback(lambda *_: next(batches), make()), real.split(BATCH_SIZE))


def in_shell(*arguments: object) -> None:
    with contextlib.redirect_stdout(io.StringIO()):
        assert cli.main(["compare", "--device", "cpu", *map(str, arguments)]) == 0


def jobs_on(size: str, folder: Path) -> dict[str, dict]:
    """By metric and interface."""
    (real, _), (train, _) = (network_outputs(*SIZES[size], seed) for seed in (1, 2))
    fake, latents = network_outputs(*SIZES[size], 3, spread=0.9)
    files = [folder / f"{name}.npy" for name in ("real", "fake", "train")]
    for file, rows in zip(files, (real, fake, train), strict=True):
        np.save(file, rows.numpy())

    def sided(make, function, *options):
        return {
            "class": lambda: fed(make(), real, fake).compute(),
            "function": lambda: function(real, fake),
            "class with its report": lambda: fed(make(), real, fake).report(),
            "callback": lambda: in_callback(make, real, fake.split(BATCH_SIZE)),
            "compare": lambda: str(compare(real, {"model": fake}, metrics=make())),
            "shell": lambda: in_shell(*files[:2], *options),
        }

    jobs = {
        name: sided(partial(cls, **options), partial(function, **options), "--metrics", name)
        for name, (cls, function, options) in TWO_SAMPLE.items()
    }
    jobs["copy rate"] = sided(partial(CopyRate, train), partial(functional.copy_rate, train=train))
    jobs["prdc"] = sided(PRDC, functional.prdc)
    # These cannot rank the models.
    del jobs["prd"]["shell"], jobs["copy rate"]["shell"], jobs["prdc"]["shell"], jobs["prdc"]["compare"]
    for name in ("fd", "kid"):
        by_name = sided(lambda name=name: name, None, "--metrics", name)
        jobs[name] = {interface: by_name[interface] for interface in ("callback", "compare", "shell")}
    pairs = list(zip(fake.split(BATCH_SIZE), latents.split(BATCH_SIZE), strict=True))

    def fed_gilbo():
        metric = GILBO("normal")
        for pair in pairs:
            metric.update(*pair)
        return metric

    jobs["gilbo"] = {
        "class": lambda: fed_gilbo().compute(),
        "function": lambda: functional.gilbo(fake, latents, "normal"),
        "class with its report": lambda: fed_gilbo().report(),
        "callback": lambda: in_callback(partial(GILBO, "normal"), real, pairs),
    }
    return jobs


def metrics(size: str, folder: Path, only: list[str] | None) -> None:
    table("seconds, {:,} × {}".format(*SIZES[size]), *INTERFACES)
    for name, jobs in jobs_on(size, folder).items():
        if not only or name in only:
            seconds = dict(zip(jobs, in_turns(*jobs.values(), rounds=3 if size == "small" else 1), strict=True))
            row(name, *(f"{seconds[key]:.3f}" if key in seconds else "" for key in INTERFACES))


def starts(folder: Path) -> None:
    for name, seed in (("real", 1), ("fake", 2)):
        np.save(folder / f"{name}.npy", network_outputs(*SIZES["small"], seed)[0].numpy())
    shell = ["-m", "torchmetrics_frontier"]
    commands = {
        "import torch": ["-c", "import torch"],
        "import torchmetrics": ["-c", "import torchmetrics"],
        "import FrontierIntegral": ["-c", "from torchmetrics_frontier import FrontierIntegral"],
        "a first value from the function": ["-c", FIRST_RESULT],
        "the shell's --help": [*shell, "--help"],
        "the shell's first table": [*shell, "compare", folder / "real.npy", folder / "fake.npy"],
    }
    runs = (partial(subprocess.check_output, [sys.executable, *command]) for command in commands.values())
    table("a fresh process", "seconds")
    for name, seconds in zip(commands, in_turns(*runs), strict=True):
        row(name, f"{seconds:.2f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", default=["starts", *SIZES], help="starts, small or large")
    parser.add_argument("--only", nargs="+", help="the metrics to time")
    options = parser.parse_args()
    print_machine()
    with tempfile.TemporaryDirectory() as scratch:
        for part in options.parts:
            starts(Path(scratch)) if part == "starts" else metrics(part, Path(scratch), options.only)
