"""The callback with averaged weights, mixed precision, resuming, spawned processes, several optimizers and sharding."""

import functools
from unittest import mock

import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.plugins.environments import LightningEnvironment
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.tensor import Replicate
from torch.distributed.tensor.parallel import ColwiseParallel, parallelize_module
from torch.utils.data import DataLoader

from tests.helpers.kinds import FI, PAIRED, normal, noted
from tests.helpers.on_ranks import raised
from tests.helpers.trainers import QUIET, REAL, loader, pause_at_exit, trainer_with
from torchmetrics_frontier import GILBO, MAUVE, FrontierIntegral
from torchmetrics_frontier.callbacks import FrontierCallback, figures

MANY = normal(1500, 6)


class Decoding(pl.LightningModule):
    """Its weights move fast, so that their average is far from them."""

    def __init__(self):
        super().__init__()
        self.decoder = nn.Linear(4, 6)
        self.decoder.load_state_dict({"weight": normal(6, 4), "bias": torch.zeros(6)})

    def forward(self, latents):
        return self.decoder(latents)

    def training_step(self, batch, _):
        return (self(torch.eye(4)) - normal(4, 6, seed=1)).square().sum()

    def validation_step(self, batch, _):
        pass

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 0.02)


def sample(model, n):
    return model(torch.randn(n, 4))


def sample_pairs(model, n, noise=0.0):
    latents = torch.randn(n, 4)
    samples = model(latents)
    return samples + noise * torch.randn_like(samples), latents


def quick(sample=sample, **options):
    return FrontierCallback(sample, FrontierIntegral(quantizer="kmeans"), **options)


def gilbo_report(uses_generator, noise, arrange=lambda callback: [callback], **options):
    model = Decoding()

    def generator(latents):
        samples = model(latents)
        return samples + noise * torch.randn_like(samples)

    metric = GILBO("normal", encoder="linear", generator=generator if uses_generator else None)
    callback = FrontierCallback(functools.partial(sample_pairs, noise=noise), metric)
    trainer_with(pl, *arrange(callback), max_epochs=1, **options).fit(model, loader(REAL), loader(MANY))
    assert callback.reports["val/gilbo"].used_generator == uses_generator
    return callback.reports["val/gilbo"]


@pytest.mark.parametrize("order", [1, -1])
def test_the_generator_has_the_averaged_weights_in_either_order(order):
    def arrange(callback):
        return [pl.callbacks.WeightAveraging(), callback][::order]

    assert gilbo_report(True, 0.01, arrange).value == pytest.approx(gilbo_report(False, 0.01, arrange).value, abs=0.3)


def test_the_generator_runs_in_the_precision_of_the_samples():
    with_it, without = (gilbo_report(uses, 0.0, precision="bf16-mixed").value for uses in (True, False))
    assert with_it == pytest.approx(without, abs=0.4)


def test_a_generator_that_has_changed_since_is_left_out():
    samples, latents = PAIRED.data(1000)
    report, (note,) = noted(PAIRED.fed(samples, latents, generator=lambda z: -z).report)
    assert (report.value, report.used_generator) == (PAIRED.expected(samples, latents), False)
    assert "does not give samples like those that were fed" in note


def test_the_history_survives_resuming_and_loads_as_plain_data(tmp_path):
    def steps_drawn(max_epochs, path):
        trainer = trainer_with(pl, quick(), max_epochs=max_epochs, logger=pl.loggers.CSVLogger(tmp_path))
        with mock.patch.object(figures, "send") as send:
            trainer.fit(Decoding(), loader(REAL), loader(REAL), ckpt_path=path)
        trainer.save_checkpoint(tmp_path / "last.ckpt")
        drawn = {name: figure.axes[0] for name, figure in send.call_args.args[0].items()}
        return list(drawn["val/fi_history"].lines[0].get_xdata()), drawn["val/fi_curve"].get_legend_handles_labels()[1]

    first, _ = steps_drawn(2, None)
    assert "frontier_histories" in torch.load(tmp_path / "last.ckpt", weights_only=True)
    steps, curves = steps_drawn(7, tmp_path / "last.ckpt")
    assert (steps[:2], len(set(steps))) == (first, 7)
    assert (curves[0], curves[-1], len(curves)) == (f"step {steps[0]}", f"step {steps[-1]}", 5)


def test_reports_come_back_from_spawned_processes():
    callback = quick()
    trainer = trainer_with(pl, callback, devices=2, strategy="ddp_spawn")
    (logged,) = trainer.validate(Spawned(), loader(REAL), verbose=False)
    assert callback.reports["val/fi"].value == pytest.approx(logged["val/fi"])
    assert callback.reports["val/fi"].num_fake == 300


class Spawned(Decoding):
    def on_validation_end(self):
        pause_at_exit()


def test_figures_and_scalars_share_their_step_with_two_optimizers(tmp_path):
    class GAN(Decoding):
        automatic_optimization = False

        def training_step(self, batch, _):
            for optimizer in self.optimizers():
                optimizer.step()

        def configure_optimizers(self):
            return [torch.optim.SGD([weight], 0.1) for weight in self.parameters()]

    board = pl.loggers.TensorBoardLogger(tmp_path)
    trainer_with(pl, quick(), max_epochs=2, logger=board).fit(GAN(), loader(REAL), loader(REAL))
    events = EventAccumulator(board.log_dir).Reload()
    assert (
        [image.step for image in events.Images("val/fi_curve")]
        == [row.step for row in events.Scalars("val/fi")]
        == [4, 9]
    )


def test_runs_of_a_logger_without_a_folder_keep_their_figures_apart(tmp_path):
    class Printing(pl.loggers.Logger):
        name, version = "printing", 0
        log_metrics = log_hyperparams = mock.Mock()

    for _ in range(2):
        trainer_with(pl, quick(), logger=Printing(), default_root_dir=tmp_path).validate(Decoding(), loader(REAL))
    assert len(list(tmp_path.rglob("val_fi_curve_step0.png"))) == 2


def test_no_reduction_by_max_is_asked_of_the_strategy():
    class LikeXLA(pl.strategies.SingleDeviceStrategy):
        def reduce(self, tensor, group=None, reduce_op="mean"):
            assert reduce_op in ("mean", "sum")
            return tensor

    (logged,) = trainer_with(pl, quick(), strategy=LikeXLA()).validate(Decoding(), loader(REAL), verbose=False)
    assert logged["val/fi"] > 0.1


# Sharded models, on two gloo ranks


class FSDPOnCPU(pl.strategies.FSDPStrategy):
    """Lightning allows its own class only with GPUs."""

    def _setup_model(self, model):
        return FullyShardedDataParallel(model, device_id=torch.device("cpu"))


class Sharded(Decoding):
    def configure_model(self):
        mesh = self.device_mesh
        if mesh["tensor_parallel"].size() > 1:
            parallelize_module(self.decoder, mesh["tensor_parallel"], ColwiseParallel(output_layouts=Replicate()))
        else:
            fully_shard(self.decoder, mesh=mesh["data_parallel"])


def validate_sharded(how, rank, callback, batches=None, **options):
    class Environment(LightningEnvironment):
        creates_processes_externally = True

        def local_rank(self):
            return rank

    if how == "fsdp":
        model, strategy = Decoding(), FSDPOnCPU(cluster_environment=Environment())
    else:
        model, strategy = Sharded(), pl.strategies.ModelParallelStrategy(*((2, 1) if how == "fsdp2" else (1, 2)))
        options["plugins"] = [Environment()]
    trainer = pl.Trainer(devices=2, strategy=strategy, callbacks=[callback], inference_mode=False, **QUIET | options)
    return trainer.validate(model, batches or loader(REAL), verbose=False)[0]


@pytest.mark.parametrize("how", ["fsdp", "fsdp2", "tensor parallel"])
def test_a_sharded_model_gives_the_value_of_the_whole_one(groups, how):
    def task(rank):
        latents = []

        def remembering(model, n):
            latents.append(torch.randn(n, 4))
            return model.decoder(latents[-1])

        callback = FrontierCallback(remembering)
        validate_sharded(how, rank, callback)
        return callback.reports["val/fi"], torch.cat(latents)

    (report, first), (_, second) = groups[2].run(task)
    assert first.equal(second) == (how == "tensor parallel")
    assert (report.num_real, report.num_fake) == (300, 300)
    latents = first if how == "tensor parallel" else torch.cat([first, second])
    assert report.value == pytest.approx(FI.expected(REAL, Decoding()(latents)), abs=0.05)


@pytest.mark.parametrize("how", ["fsdp", "tensor parallel"])
def test_a_sharded_model_makes_an_odd_number_of_samples(groups, how):
    def task(rank):
        callback = quick(num_samples=129, reference=REAL)
        validate_sharded(how, rank, callback)
        return callback.reports["val/fi"].num_real, callback.reports["val/fi"].num_fake

    assert groups[2].run(task) == [(300, 129)] * 2


@pytest.mark.parametrize("how", ["fsdp", "fsdp2"])
def test_what_would_hang_with_a_sharded_model_is_refused_before_any_batch(groups, how):
    def task(rank):
        never = mock.Mock(side_effect=AssertionError)
        with_generator = FrontierCallback(never, GILBO("normal", generator=never))
        uneven = {"batches": DataLoader(REAL[: 100 + 100 * rank], 64), "use_distributed_sampler": False}
        return (
            raised(lambda: validate_sharded(how, rank, with_generator))[1],
            raised(lambda: validate_sharded(how, rank, FrontierCallback(never, MAUVE()), **uneven))[1],
        )

    for of_generator, of_batches in groups[2].run(task):
        assert "Leave `generator` out" in of_generator
        assert "[[2], [4]] batches" in of_batches


@pytest.mark.parametrize("how", ["fsdp", "fsdp2", "closure", "ddp"])
def test_a_sharded_generator_is_refused_without_the_callback_too(groups, how):
    def task(rank):
        module = nn.Sequential(nn.Linear(6, 6), nn.BatchNorm1d(6))
        if how == "ddp":
            module = nn.parallel.DistributedDataParallel(module)
        elif how == "fsdp":
            module = FullyShardedDataParallel(module, device_id=torch.device("cpu"))
        else:
            fully_shard(module, mesh=torch.distributed.init_device_mesh("cpu", (2,)))
        generator = (lambda latents: module(latents)) if how == "closure" else module
        return raised(PAIRED.fed(*PAIRED.data(seed=rank), generator=generator).compute)[1]

    assert all("sharded or DDP" in message for message in groups[2].run(task))
