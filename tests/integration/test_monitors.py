"""The callback among checkpoints, early stopping, schedulers and resuming. It changes none of them."""

import copy
import itertools
import re
from pathlib import Path

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from pytorch_lightning.cli import LightningCLI
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics.wrappers import Running

from tests import ROOT
from tests.helpers.kinds import FI, TRAIN, normal, noted
from tests.helpers.on_ranks import raised
from tests.helpers.trainers import REAL, loader, plain_model, trainer_with
from torchmetrics_frontier import CopyRate, Features, FrontierIntegral
from torchmetrics_frontier.callbacks import FrontierCallback

STEPS, BEST = 4, 10


class Walking(pl.LightningModule):
    """Each step moves its weight by 1. Its samples are best near step 10, and its scheduler is stepped by hand."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(()))
        self.register_buffer("epochs_ended", torch.zeros(()))

    def training_step(self, batch, _):
        return -self.weight

    def validation_step(self, batch, _):
        self.log("own", (self.weight - BEST).abs(), batch_size=1)

    def on_train_epoch_end(self):
        self.epochs_ended += 1

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), 1.0)


def walker(every=1, **options):
    """The callback, and the weights that it has scored."""
    scored = []

    def sample(model, n):
        scored.append(float(model.weight))
        return (torch.arange(n) < 2 * abs(scored[-1] - BEST - 0.3)).long()

    return FrontierCallback(
        sample, FrontierIntegral(estimator="plug-in"), every_n_epochs=every, figures=False, **options
    ), scored


def fit(*callbacks, path=None, model=None, **options):
    options = {
        "enable_checkpointing": any(hasattr(c, "dirpath") for c in callbacks),
        "num_sanity_val_steps": 0,
    } | options
    trainer, model = trainer_with(pl, *callbacks, **options), model or Walking()
    trainer.fit(model, DataLoader(range(STEPS)), DataLoader(torch.zeros(60, dtype=torch.int64), 60), ckpt_path=path)
    return trainer, model


#: The options of the trainer, and the steps from one validation to the next.
VALIDATIONS = {
    "each epoch": ({}, 4),
    "twice an epoch": ({"val_check_interval": 2}, 2),
    "every other epoch": ({"check_val_every_n_epoch": 2}, 8),
    "by steps": ({"val_check_interval": 3, "check_val_every_n_epoch": None}, 3),
}


@pytest.mark.parametrize("validations", VALIDATIONS)
@pytest.mark.parametrize("every", [1, 2, 3])
def test_the_best_checkpoint_holds_the_weights_that_were_scored(tmp_path, validations, every):
    options, interval = VALIDATIONS[validations]
    for case, (save_last, top_k, resumes) in enumerate(
        itertools.product([None, True, "link"], [1, 2, -1], [False, True])
    ):

        def run(max_steps, path=None, folder=tmp_path / str(case), saving=(save_last, top_k)):
            callback, scored = walker(every)
            best = pl.callbacks.ModelCheckpoint(folder, monitor="val/fi", save_last=saving[0], save_top_k=saving[1])
            latest = pl.callbacks.ModelCheckpoint(folder / "latest")
            _, model = fit(callback, best, latest, path=path, max_steps=max_steps, **options)
            return best, latest.best_model_path, scored, model

        _, path, scored, _ = run(8 if interval != 3 else 12) if resumes else (None, None, [], None)
        best, _, later, model = run(48, path)
        scored = sorted({*scored, *later})
        assert scored == list(range(every * interval, 49, every * interval))
        weight = torch.load(best.best_model_path, weights_only=True)["state_dict"]["weight"]
        assert weight == min(scored, key=lambda step: abs(step - BEST - 0.3))
        assert (float(best.best_model_score) < 1, float(model.weight)) == (True, 48)


@pytest.mark.parametrize("stops_after", [1, 2, 3])
def test_a_checkpoint_of_an_unscored_epoch_is_as_without_the_callback(tmp_path, stops_after):
    def last(monitor, *callbacks):
        folder = tmp_path / monitor.replace("/", "")
        saving = pl.callbacks.ModelCheckpoint(folder, monitor=monitor, save_last=True, save_top_k=-1)
        fit(saving, *callbacks, max_epochs=stops_after)
        return torch.load(folder / "last.ckpt", weights_only=True)["state_dict"]

    assert last("val/fi", walker(2)[0]) == last("own") == {"weight": 4 * stops_after, "epochs_ended": stops_after}


@pytest.mark.parametrize("validations", VALIDATIONS)
@pytest.mark.parametrize("had_callback", [True, False])
def test_resuming_from_just_before_a_validation_keeps_the_schedule(tmp_path, validations, had_callback):
    (options, interval), latest = (
        VALIDATIONS[validations],
        pl.callbacks.ModelCheckpoint(tmp_path, every_n_train_steps=24),
    )
    fit(latest, *[walker(2)[0]] * had_callback, max_steps=25, **options)
    (callback, scored), validated = walker(2), []
    watching = pl.callbacks.LambdaCallback(on_validation_start=lambda _, model: validated.append(float(model.weight)))
    fit(callback, watching, path=latest.best_model_path, max_steps=48, **options)
    expected = [step for step in validated if step > 24 and step // interval % 2 == 0]
    assert expected
    assert [step for step in scored if step > 24] == expected


def test_a_checkpoint_that_ranks_by_steps_is_refused(tmp_path):
    with pytest.raises(ValueError, match="by steps or time"):
        fit(walker(2)[0], pl.callbacks.ModelCheckpoint(tmp_path, monitor="val/fi", every_n_train_steps=8), max_epochs=1)


def test_a_checkpoint_that_never_meets_a_score_is_named(tmp_path):
    saving = pl.callbacks.ModelCheckpoint(tmp_path, monitor="val/fi", every_n_epochs=3)
    _, notes = noted(lambda: fit(walker(2)[0], saving, max_epochs=4))
    assert ["never met a validation" in note for note in notes] == [True]


def test_samples_in_half_precision_are_no_fault_behind_an_extractor():
    callback = FrontierCallback(lambda _, n: torch.randn(n, 6).bfloat16(), feature=lambda rows: (rows + 1) / 3)
    trainer_with(pl, callback).validate(plain_model(pl), loader(normal(2000, 6)), verbose=False)
    assert callback.reports["val/fi"].sharp < 0.005


def test_deferred_samples_in_half_precision_meet_the_same_real_rows_in_each_validation():
    callback = FrontierCallback(lambda _, n: torch.randn(n, 6).bfloat16(), feature=torch.sin, num_samples=500)
    values = []

    class Watching(pl.Callback):
        def on_validation_end(self, trainer, _):
            values.extend([] if trainer.sanity_checking else [callback.reports["val/fi"].by_blur])

    batches = loader(normal(500, 6))
    trainer_with(pl, callback, Watching(), max_epochs=2).fit(plain_model(pl), batches, batches)
    assert values == [values[0]] * 2


def test_early_stopping_waits_for_scores_and_is_never_changed(tmp_path):
    stopping, (callback, scored) = pl.callbacks.EarlyStopping("val/fi", patience=4), walker(2)
    saving = pl.callbacks.ModelCheckpoint(tmp_path, monitor="val/fi")

    class Watching(pl.Callback):
        def on_train_batch_start(self, trainer, *_):
            assert (stopping.strict, saving.save_top_k, trainer.callbacks.index(callback)) == (True, 1, 2)

    fit(stopping, Watching(), callback, saving, max_epochs=20)
    assert scored == [8, 16, 24]


@pytest.mark.parametrize(
    ("options", "message"), [({"patience": 2}, "patience=6"), ({"divergence_threshold": 0.9}, "divergence_threshold")]
)
def test_early_stopping_that_would_end_the_run_unscored_is_refused(options, message):
    with pytest.raises(ValueError, match=message):
        fit(walker(3)[0], pl.callbacks.EarlyStopping("val/fi", **options), max_epochs=1)


def test_placeholders_reach_no_logger_and_do_not_outlast_the_run(tmp_path):
    callback, logger = walker(2)[0], pl.loggers.CSVLogger(tmp_path)
    trainer, _ = fit(callback, pl.callbacks.ModelCheckpoint(tmp_path, monitor="val/fi"), max_epochs=3, logger=logger)
    assert float(trainer.callback_metrics["val/fi"]) == pytest.approx(callback.reports["val/fi"].value)
    assert np.nanmax(np.genfromtxt(Path(logger.log_dir, "metrics.csv"), delimiter=",")) < 100


@pytest.mark.parametrize("config", [{}, {"frequency": 2}])
def test_a_plateau_scheduler_follows_the_scores(config):
    class Plateau(Walking):
        def configure_optimizers(self):
            optimizer = super().configure_optimizers()
            scheduler = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, patience=1)
            return {"optimizer": optimizer, "lr_scheduler": {"scheduler": scheduler, "monitor": "val/fi", **config}}

    callback, _ = walker(2)
    scheduler = fit(callback, model=Plateau(), max_epochs=6)[0].lr_scheduler_configs[0].scheduler
    assert (scheduler.best < 0.1, scheduler.get_last_lr()[0] < 1) == (True, True)


NETWORK, MATRIX = nn.Linear(6, 4), normal(6, 4)


class Wrapper:
    def __init__(self):
        self.network = NETWORK

    def __call__(self, rows):
        return self.network(rows)


@pytest.mark.parametrize("feature", [lambda rows: NETWORK(rows), lambda rows: rows @ MATRIX, Wrapper(), "the model's"])
def test_functions_of_any_precision_under_bf16_true(feature):
    model = plain_model(pl)
    model.encoder = nn.Linear(6, 4)
    feature = feature if callable(feature) else lambda rows: model.encoder(rows)
    callback = FrontierCallback(lambda _, n: torch.randn(n, 6), feature=feature)
    trainer_with(pl, callback, precision="bf16-true").validate(model, loader(normal(1000, 6)), verbose=False)
    assert callback.reports["val/fi"].value < 0.005


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float32])
@pytest.mark.parametrize("has_reference", [False, True])
def test_a_table_with_years_under_bf16_true(dtype, has_reference):
    def table(n):
        return torch.cat([torch.randint(1950, 2025, (n, 1)).float(), torch.randn(n, 3, dtype=torch.float32)], 1)

    torch.manual_seed(0)
    real = table(1500)
    callback = FrontierCallback(lambda _, n: table(n).to(dtype), reference=real if has_reference else None)
    trainer_with(pl, callback, precision="bf16-true").validate(plain_model(pl), loader(real), verbose=False)
    assert callback.reports["val/fi"].sharp < 0.005


def sample(model, n):
    return torch.randn(n, 6)


METRIC = "{class_path: torchmetrics_frontier.FrontierIntegral, init_args: {blur: false}}"


@pytest.mark.parametrize("metrics", [METRIC, f"[{METRIC}]", f"{{fi: {METRIC}}}"])
def test_metrics_with_options_in_the_yaml_of_lightning_cli(tmp_path, monkeypatch, metrics):
    manual = (ROOT / "docs/lightning.md").read_text(encoding="utf-8")
    config = re.search(r"```yaml\n(.*?) +metrics:", manual, re.S)[1].replace("my_project.sampling", __name__)
    (tmp_path / "config.yaml").write_text(f"{config}        metrics: {metrics}\n")
    monkeypatch.setattr("sys.argv", ["train"])
    cli = LightningCLI(
        Walking, args=["--config", str(tmp_path / "config.yaml")], run=False, seed_everything_default=False
    )
    assert repr(cli.trainer.callbacks[0].metrics) == "{'fi': FrontierIntegral(blur=False)}"


@pytest.mark.parametrize("options", [{}, {"val_check_interval": 2}, {"check_val_every_n_epoch": 2}], ids=str)
def test_a_persistent_metric_resumes_with_one_epochs_rows(tmp_path, options):
    class Logging(Walking):
        def __init__(self):
            super().__init__()
            self.fi, self.sizes = FrontierIntegral(), set()
            self.fi.persistent(True)

        def validation_step(self, batch, _):
            FI.feed(self.fi.update, batch, batch)
            self.log("val/fi", self.fi)

        def on_validation_epoch_end(self):
            self.sizes.add(self.fi.report().num_fake)

    saving = pl.callbacks.ModelCheckpoint(tmp_path, save_on_train_epoch_end=False)
    fit(saving, model=Logging(), max_epochs=2, **options)
    assert len(torch.load(saving.best_model_path, weights_only=True)["state_dict"]["fi.fake"]) == 60
    assert fit(path=saving.best_model_path, model=Logging(), max_epochs=4, **options)[1].sizes == {60}


def test_a_state_that_was_computed_by_hand_goes_on_after_loading():
    metric, restored = FI.fed(*FI.data()), FI.make()
    metric.persistent(True)
    metric.compute()
    restored.load_state_dict(metric.state_dict())
    FI.feed(restored.update, *FI.data(seed=1))
    assert restored.report().num_fake == 600


def validated(callback):
    batches = DataLoader(TensorDataset(REAL, torch.arange(300) % 2), 64)
    trainer_with(pl, callback).validate(plain_model(pl), batches, verbose=False)
    return next(iter(callback.reports.values())).value


@pytest.mark.parametrize("form", ["array", "file", "loader without fields", "training set"])
def test_a_function_that_changes_the_real_samples_must_reach_all_of_them(tmp_path, form):
    np.save(tmp_path / "real.npy", REAL)
    reference = {"array": REAL, "file": tmp_path / "real.npy", "loader without fields": DataLoader(REAL, 64)}.get(form)
    options = {"metrics": CopyRate(TRAIN)} if reference is None else {"reference": reference}
    with pytest.raises(ValueError, match="`real` changes the samples"):
        validated(FrontierCallback(sample, real=lambda batch: 2 * batch[0], **options))
    assert validated(FrontierCallback(sample, real=lambda batch: batch[0].double(), **options)) < 0.03


@pytest.mark.parametrize("reference", [Features(2 * REAL), TensorDataset(REAL)], ids=["features", "dataset"])
def test_a_reference_that_is_scaled_alike_is_taken(reference):
    callback = FrontierCallback(
        lambda _, n: 2 * torch.randn(n, 6), real=lambda batch: 2 * batch[0], reference=reference
    )
    assert validated(callback) < 0.03


@pytest.mark.parametrize("reference", [REAL, Features(REAL), DataLoader(REAL, 64)], ids=["array", "features", "loader"])
def test_labels_are_never_dropped_for_a_reference_without_them(reference):
    def callback(condition):
        return FrontierCallback(
            lambda *_: torch.randn(64, 6)[: len(sizes.pop(0))], condition=condition, reference=reference
        )

    sizes = list(REAL.split(64))
    with pytest.raises(ValueError, match="reference has none"):
        validated(callback(lambda batch: batch[1]))
    sizes = list(REAL.split(64))
    assert validated(callback(lambda batch: {"label": batch[1]})) < 0.03


@pytest.mark.parametrize("real", [0, lambda batch: batch[0], None])
def test_the_users_metrics_stay_as_they_are(real):
    metrics = [FrontierIntegral(reset_real_features=False), CopyRate(TensorDataset(-TRAIN, TRAIN))]
    before = [copy.copy(vars(part)) for part in (*metrics, metrics[1].training_set)]
    validated(FrontierCallback(sample, metrics, real=real))
    for part, own in zip((*metrics, metrics[1].training_set), before, strict=True):
        assert [name for name, value in vars(part).items() if value is not own[name]] == []


def test_a_running_window_says_why_not():
    running = Running(FrontierIntegral(), 2)
    FI.feed(running.update, *FI.data())
    with pytest.raises(TypeError, match="`Running` cannot"):
        running.compute()


def test_ranks_that_call_different_methods_are_told(groups):
    def task(rank):
        metric = FI.fed(*FI.data(seed=rank))
        return raised(metric.report if rank else metric.compute)[1]

    assert all("['compute', 'report']" in message for message in groups[2].run(task))
