"""The metrics inside real trainers, under both of Lightning's namespaces."""

import lightning.pytorch
import pytest
import pytorch_lightning
import torch
from torchmetrics import MetricCollection

from tests.helpers.kinds import FI, KINDS, TWO_SAMPLE, noted
from tests.helpers.trainers import QUIET, SHIFTS, InStandalone, Logging, Trainable, in_group, loader


def exact_in_bfloat16(data):
    return [(rows * 32).round() / 32 for rows in data]


class InUnified(Logging, lightning.pytorch.LightningModule):
    pass


def model_for(pl, *arguments, **options):
    return (InStandalone if pl is pytorch_lightning else InUnified)(*arguments, **options)


@pytest.mark.parametrize("precision", ["32-true", "bf16-mixed", "bf16-true", "64-true"])
def test_fit_validate_and_test_log_the_same_value_and_start_clean(pl, kind, precision):
    data = exact_in_bfloat16(kind.data())
    model, batches, expected = model_for(pl, kind), loader(*data), pytest.approx(kind.expected(*data), abs=1e-6)
    trainer = pl.Trainer(max_epochs=2, precision=precision, enable_checkpointing=False, **QUIET)
    assert trainer.validate(model, loader(*kind.data(seed=1)), verbose=False)[0]["value"] != expected
    trainer.fit(model, batches, batches)
    assert float(trainer.callback_metrics["value"]) == expected
    assert trainer.validate(model, batches, verbose=False)[0]["value"] == expected
    assert trainer.test(model, batches, verbose=False)[0]["value"] == expected


def test_a_sanity_check_too_small_to_score_does_not_stop_the_run(pl, kind):
    data = kind.data(60)
    trainer = pl.Trainer(max_epochs=1, enable_checkpointing=False, **QUIET)
    _, notes = noted(lambda: trainer.fit(model_for(pl, kind), loader(*data), loader(*data, batch_size=4)))
    assert len(notes) == 1
    assert float(trainer.callback_metrics["value"]) == pytest.approx(kind.expected(*data))


def test_real_rows_kept_over_the_sanity_check_and_epochs(pl):
    trainer, batches = pl.Trainer(max_epochs=3, enable_checkpointing=False, **QUIET), loader(*FI.data())
    trainer.fit(model_for(pl, FI, reset_real_features=False), batches, batches)
    assert float(trainer.callback_metrics["value"]) == pytest.approx(FI.expected(*FI.data()))


def test_nan_never_beats_a_finite_checkpoint(pl, tmp_path):
    checkpoint, batches = pl.callbacks.ModelCheckpoint(tmp_path, monitor="value"), loader(*FI.data())
    trainer = pl.Trainer(max_epochs=3, callbacks=[checkpoint], **QUIET)
    noted(lambda: trainer.fit(model_for(pl, FI, [torch.nan, 1, torch.nan]), batches, batches))
    assert "epoch=1" in checkpoint.best_model_path


def test_a_collection_logs_each_member(pl):
    class Model(Trainable, pl.LightningModule):
        def validation_step(self, batch, _):
            FI.feed(self.metrics.update, *batch)
            self.log_dict(self.metrics)

    model, batches = Model(), loader(*FI.data())
    model.metrics = MetricCollection([kind.make() for kind in TWO_SAMPLE])
    trainer = pl.Trainer(max_epochs=2, enable_checkpointing=False, **QUIET)
    trainer.fit(model, batches, batches)
    expected = {kind.cls.__name__: kind.expected(*FI.data()) for kind in TWO_SAMPLE}
    assert {name: float(value) for name, value in trainer.callback_metrics.items()} == pytest.approx(expected)


def test_two_processes_pick_the_best_checkpoint_with_the_one_process_value(pl, tmp_path):
    real, fake = FI.data(600)
    checkpoint, batches = pl.callbacks.ModelCheckpoint(tmp_path, monitor="value"), loader(real, fake)
    trainer = pl.Trainer(max_epochs=3, devices=2, strategy="ddp_spawn", callbacks=[checkpoint], **QUIET)
    trainer.fit(model_for(pl, FI, SHIFTS), batches, batches)
    saved = torch.load(checkpoint.best_model_path, weights_only=False)
    assert (saved["epoch"], list(saved["state_dict"])) == (1, ["weight"])
    assert float(saved["callbacks"][checkpoint.state_key]["best_model_score"]) == pytest.approx(
        FI.expected(real, fake), abs=FI.tolerance
    )
    assert float(trainer.callback_metrics["value"]) == pytest.approx(
        FI.expected(real, fake + SHIFTS[-1]), abs=FI.tolerance
    )


@pytest.mark.parametrize("kind", KINDS, ids=lambda kind: kind.cls.__name__)
def test_every_metric_logs_under_ddp(pl, kind, groups):
    namespace = pl.__name__

    def task(rank):
        pl, trainer = in_group(namespace, rank, 2, max_epochs=1)
        trainer.fit(model_for(pl, kind), loader(*kind.data()), loader(*kind.data()))
        return float(trainer.callback_metrics["value"])

    assert groups[2].run(task) == pytest.approx([kind.expected(*kind.data())] * 2, abs=max(1e-5, kind.tolerance))
