"""The callback with real trainers and real loggers."""

import importlib
from collections import namedtuple

import pytest
import pytorch_lightning
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from torch.utils.data import DataLoader, TensorDataset

from tests.helpers.kinds import FI, normal
from tests.helpers.modules import Extractor
from tests.helpers.trainers import REAL, SHIFTS, Sampler, in_group, loader, plain_model, trainer_with
from torchmetrics_frontier import GILBO, MAUVE, CopyRate, DivergenceFrontier, FrontierIntegral
from torchmetrics_frontier.callbacks import FrontierCallback


def test_checkpoints_and_early_stopping_follow_it_with_the_same_latents_each_epoch(pl, tmp_path):
    sample = Sampler()
    checkpoint = pl.callbacks.ModelCheckpoint(tmp_path, monitor="val/fi")
    callbacks = FrontierCallback(sample), checkpoint, pl.callbacks.EarlyStopping("val/fi", patience=1)
    trainer_with(pl, *callbacks, max_epochs=9, enable_checkpointing=True).fit(
        plain_model(pl), loader(REAL), loader(REAL)
    )
    epochs = torch.cat(sample.draws[2:]).view(3, 300, 6)
    assert epochs[0].equal(epochs[2])
    assert len(epochs[0].unique(dim=0)) == 300
    assert "epoch=1" in checkpoint.best_model_path
    assert float(checkpoint.best_model_score) == pytest.approx(FI.expected(REAL, epochs[1]))


def test_the_global_random_state_is_left_alone(pl):
    def state_after(*callbacks):
        torch.manual_seed(0)
        trainer_with(pl, *callbacks, max_epochs=1).fit(plain_model(pl), loader(REAL), loader(REAL))
        return torch.get_rng_state()

    assert state_after().equal(state_after(FrontierCallback(Sampler())))


def test_real_features_are_extracted_once_for_each_call_of_the_trainer(pl):
    extractor, model = Extractor(), plain_model(pl)
    callback = FrontierCallback(Sampler(), feature=extractor, reset_real_features=False)
    trainer = trainer_with(pl, callback, max_epochs=2)
    trainer.fit(model, loader(REAL), loader(REAL))
    assert (extractor.calls, callback.reports["val/fi"].num_real) == (2 * 2 + 5 + 2 * 5, 300)
    trainer.validate(model, loader(REAL[:100]), verbose=False)
    assert callback.reports["val/fi"].num_real == 100


def test_several_loaders_and_metrics_with_conditions_in_dict_batches(pl):
    def sample(model, centres):
        latents = torch.randn_like(centres)
        return centres + latents, latents

    def batches(shift):
        return DataLoader([{"image": row + shift, "centre": torch.zeros(6)} for row in REAL], 64)

    metrics = [FrontierIntegral(), MAUVE(), DivergenceFrontier(), GILBO("normal", encoder="linear")]
    callback = FrontierCallback(sample, metrics, real="image", condition=lambda batch: batch["centre"])
    trainer = trainer_with(pl, callback)
    trainer.test(plain_model(pl), [batches(0), batches(5)], verbose=False)
    logged = trainer.callback_metrics
    assert logged["test/fi/dataloader_0"] < 0.05 < 0.95 < logged["test/fi/dataloader_1"]
    assert logged["test/fi_coarse/dataloader_0"] == pytest.approx(callback.reports["test/fi/dataloader_0"].coarse)
    assert logged["test/mauve/dataloader_0"] > logged["test/mauve/dataloader_1"]
    assert logged["test/gilbo/dataloader_0"] > 20
    assert callback.reports["test/frontier/dataloader_1"].num_fake == 300


def test_ranks_draw_different_latents_and_log_the_value_of_all(pl, groups):
    namespace = pl.__name__

    def task(rank):
        sample = Sampler()
        pl, trainer = in_group(namespace, rank, 2, callbacks=[FrontierCallback(sample)])
        return trainer.validate(plain_model(pl), loader(REAL), verbose=False)[0]["val/fi"], torch.cat(sample.draws)

    values, draws = zip(*groups[2].run(task), strict=True)
    assert len(torch.cat(draws).unique(dim=0)) == 300
    assert values == pytest.approx([FI.expected(REAL, torch.cat(draws) + SHIFTS[0])] * 2, abs=FI.tolerance)


def test_figures_reach_every_logger(pl, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for variable in ("WANDB_CACHE_DIR", "WANDB_CONFIG_DIR", "WANDB_DATA_DIR"):
        monkeypatch.setenv(variable, str(tmp_path))
    loggers = importlib.import_module(f"{pl.__name__}.loggers")
    board, csv = loggers.TensorBoardLogger("board"), loggers.CSVLogger("csv")
    mlflow = loggers.MLFlowLogger(tracking_uri=f"sqlite:///{tmp_path}/runs.db", artifact_location=f"{tmp_path}/mlflow")
    wandb = loggers.WandbLogger(save_dir=tmp_path, offline=True)
    trainer = trainer_with(pl, FrontierCallback(Sampler()), max_epochs=2, logger=[board, csv, mlflow, wandb])
    trainer.fit(plain_model(pl), loader(REAL), loader(REAL))
    wandb.experiment.finish()

    events = EventAccumulator(board.log_dir).Reload()
    assert [len(events.Images(f"val/fi_{kind}")) for kind in ("curve", "history")] == [2, 2]
    assert len(events.Scalars("val/fi")) == 2
    assert len(mlflow.experiment.list_artifacts(mlflow.run_id, "figures")) == 4
    assert [len(list((tmp_path / folder).rglob("*.png"))) for folder in ("csv", "wandb")] == [4, 4]


def test_mistakes_are_refused_at_once():
    with pytest.raises(TypeError, match="sample"):
        FrontierCallback(None)
    with pytest.raises(ValueError, match="two of one class"):
        FrontierCallback(Sampler(), [MAUVE(), MAUVE()])
    with pytest.raises(ValueError, match="default metric"):
        FrontierCallback(Sampler(), MAUVE(), feature=Extractor())


def test_two_callbacks_need_names_of_their_own(pl):
    def far(model, n):
        return torch.randn(n, 6) + 9

    with pytest.raises(ValueError, match=r"named \['fi'\].*prefix="):
        trainer_with(pl, FrontierCallback(Sampler()), FrontierCallback(far)).validate(plain_model(pl), loader(REAL))
    callbacks = FrontierCallback(lambda _, n: torch.randn(n, 6), prefix="ema_"), FrontierCallback(far)
    (logged,) = trainer_with(pl, *callbacks).validate(plain_model(pl), loader(REAL), verbose=False)
    assert logged["val/ema_fi"] < 0.05 < 0.9 < logged["val/fi"]


@pytest.mark.parametrize("reset_real_features", [True, False])
def test_real_rows_that_a_metric_came_with_are_its_reference(reset_real_features):
    pl, reference, sample = pytorch_lightning, normal(200, 6, seed=1) + 1, Sampler()
    holding = FrontierIntegral(reset_real_features=reset_real_features)
    holding.update(reference, real=True)
    callback = FrontierCallback(sample, {"held": holding, "fi": FrontierIntegral()})
    trainer_with(pl, callback, max_epochs=2).fit(plain_model(pl), loader(REAL), loader(REAL))
    fake = torch.cat(sample.draws[-5:])
    assert callback.reports["val/held"].value == FI.expected(reference, fake)
    assert callback.reports["val/fi"].value == FI.expected(REAL, fake)
    holding.update(fake, real=False)
    with pytest.raises(ValueError, match=r"\['held'\] already hold generated"):
        trainer_with(pl, callback).validate(plain_model(pl), loader(REAL))


def channel_means(images):
    return torch.stack([torch.as_tensor(image).mean((-1, -2)).expand(3) for image in images])


def num_real_in(batches, **options):
    callback = FrontierCallback(lambda _, n: torch.rand(n, 3, 4, 4), feature=channel_means, **options)
    trainer_with(pytorch_lightning, callback).validate(plain_model(pytorch_lightning), batches, verbose=False)
    return callback.reports["val/fi"].num_real, callback.reports["val/fi"].num_fake


@pytest.mark.parametrize("batch_size", [3, 8])
def test_every_image_of_a_list_is_a_sample(batch_size):
    images = [normal(3, 5 + i % 4, 6, seed=i) for i in range(25)]
    assert num_real_in(DataLoader(images, batch_size, collate_fn=list)) == (25, 25)


@pytest.mark.parametrize("collate", [None, lambda pairs: [torch.stack(field) for field in zip(*pairs, strict=True)]])
def test_fields_of_grey_images_are_not_taken_for_colour_images(collate):
    pairs = [(image, image) for image in normal(27, 5, 5)]
    assert num_real_in(DataLoader(pairs, 8, collate_fn=collate)) == (27, 27)


def test_the_first_of_two_dicts_holds_the_samples():
    callback = FrontierCallback(lambda _, n: {"x": torch.randn(n, 6)}, feature=lambda batch: batch["x"])
    batches = DataLoader(REAL, 64, collate_fn=lambda rows: ({"x": torch.stack(rows), "mask": None}, {"y": 0}))
    trainer_with(pytorch_lightning, callback).validate(plain_model(pytorch_lightning), batches, verbose=False)
    assert callback.reports["val/fi"].num_real == 300


def test_an_ambiguous_batch_points_to_the_option():
    batches = DataLoader(normal(24, 3, 5, 5), 3, collate_fn=list)
    with pytest.raises(ValueError, match="real=lambda batch: batch"):
        num_real_in(batches)
    assert num_real_in(batches, real=lambda batch: batch) == (24, 24)
    trainer = trainer_with(pytorch_lightning, FrontierCallback(Sampler()))
    with pytest.raises(TypeError, match=r"`real=`: one of \['image'\]"):
        trainer.validate(plain_model(pytorch_lightning), DataLoader([{"image": row} for row in REAL], 64))


def test_the_real_samples_are_found_by_the_name_of_their_field():
    Pair = namedtuple("Pair", ["input", "target"])
    batches = DataLoader([Pair(image[0], image) for image in normal(24, 3, 5, 5)], 8)
    assert num_real_in(batches, real="target") == (24, 24)
    with pytest.raises(ValueError, match=r"no field 'image'.*\['input', 'target'\]"):
        num_real_in(batches, real="image")


def test_samples_that_are_lists_of_numbers_are_not_transposed():
    for items, real in (([(row, 0) for row in REAL.tolist()], None), ([{"x": row} for row in REAL.tolist()], "x")):
        callback = FrontierCallback(lambda _, n: torch.randn(n, 6), real=real)
        trainer = trainer_with(pytorch_lightning, callback)
        trainer.validate(plain_model(pytorch_lightning), DataLoader(items, 6), verbose=False)
        assert callback.reports["val/fi"].value < 0.05


def test_a_short_tuple_from_the_users_collate_function_holds_fields():
    crops = normal(8, 4, 3, 5, 5)
    assert num_real_in(DataLoader(crops, 2, collate_fn=lambda items: (torch.cat(items), items[0]))) == (32, 32)


def test_nested_loaders_are_each_read_in_their_own_way(pl):
    callback = FrontierCallback(lambda _, n: torch.rand(n, 3, 4, 4), feature=channel_means)
    images = normal(24, 3, 5, 5)
    loaders = {"a": [DataLoader(images, 8), DataLoader(images, 8)], "b": DataLoader(images, 8, collate_fn=list)}
    trainer_with(pl, callback).validate(plain_model(pl), loaders, verbose=False)
    assert [report.num_real for report in callback.reports.values()] == [24, 24, 24]


def test_the_field_of_the_real_samples_is_also_that_of_the_training_set():
    train, batches = TensorDataset(-normal(300, 6, seed=1), normal(300, 6, seed=1)), TensorDataset(-REAL, REAL)
    callback = FrontierCallback(lambda _, n: train[torch.randint(300, (n,))][1], CopyRate(train), real=1)
    trainer = trainer_with(pytorch_lightning, callback)
    trainer.validate(plain_model(pytorch_lightning), DataLoader(batches, 64), verbose=False)
    assert callback.reports["val/copy_rate"].value == 1


def test_combined_loaders_arrive_as_one(pl):
    callback = FrontierCallback(Sampler(), real=lambda batch: batch["b"][0])
    combined = pl.utilities.CombinedLoader({"a": loader(REAL), "b": loader(REAL)}, "max_size_cycle")
    trainer_with(pl, callback).validate(plain_model(pl), combined, verbose=False)
    assert callback.reports["val/fi"].num_fake == 300
