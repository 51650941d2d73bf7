"""Small models and real trainers."""

import atexit
import importlib
import time

import pytorch_lightning
import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

from tests.helpers.kinds import normal

QUIET = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False, "accelerator": "cpu"}
#: How far the generated rows are off in each epoch. The second is best.
SHIFTS = [2.0, 0.0, 1.0]


def loader(*tensors, batch_size=64):
    return DataLoader(TensorDataset(*tensors), batch_size)


def pause_at_exit():
    """A gloo thread that still frees Lightning's last collective when Python shuts down aborts the process."""
    atexit.register(time.sleep, 1)


class Trainable:
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.ones(()))

    def training_step(self, batch, _):
        return self.weight.square()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.1)


class Logging(Trainable):
    def __init__(self, kind, shifts=(0, 0, 0), **options):
        super().__init__()
        self.kind, self.shifts, self.metric = kind, shifts, kind.make(**options)

    def validation_step(self, batch, _):
        self.kind.feed(self.metric.update, batch[0], batch[1] + self.shifts[self.current_epoch])
        self.log("value", self.metric)

    test_step = validation_step

    def on_fit_end(self):
        if self.trainer.world_size > 1:
            pause_at_exit()


class InStandalone(Logging, pytorch_lightning.LightningModule):
    pass


def in_group(namespace, rank, size, **options):
    """A trainer on the process group that the test's worker already belongs to."""
    pl = importlib.import_module(namespace)

    class Environment(importlib.import_module(f"{namespace}.plugins.environments").LightningEnvironment):
        creates_processes_externally = True

        def local_rank(self):
            return rank

    strategy = pl.strategies.DDPStrategy(cluster_environment=Environment())
    return pl, pl.Trainer(devices=size, strategy=strategy, **QUIET | {"enable_checkpointing": False} | options)


REAL = normal(300, 6)


def plain_model(pl):
    class Model(Trainable, pl.LightningModule):
        def validation_step(self, batch, batch_idx, dataloader_idx=0):
            pass

        test_step = validation_step

    return Model()


class Sampler:
    """Remembers its draws."""

    def __init__(self):
        self.draws = []

    def __call__(self, model, n):
        self.draws.append(torch.randn(n, 6))
        return self.draws[-1] + SHIFTS[model.current_epoch]


def trainer_with(pl, *callbacks, **options):
    return pl.Trainer(callbacks=list(callbacks), **QUIET | {"enable_checkpointing": False} | options)
