"""The callback's `reference`, `num_samples`, `every_n_epochs` and `prefix`, and its pictures."""

from unittest import mock

import numpy as np
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from tests.helpers.images import as_unit, random_pixels, write_images
from tests.helpers.kinds import FI, normal
from tests.helpers.modules import Extractor
from tests.helpers.on_ranks import raised
from tests.helpers.trainers import REAL, SHIFTS, Sampler, in_group, loader, plain_model, trainer_with
from torchmetrics_frontier import MAUVE, Features, FrontierIntegral
from torchmetrics_frontier.callbacks import FrontierCallback, figures
from torchmetrics_frontier.callbacks.sampling import Request, Requests
from torchmetrics_frontier.data import thumbnails

REFERENCE = normal(201, 6, seed=1) + 1


def k_means(feature=None):
    return FrontierIntegral(feature, quantizer="kmeans")


def test_the_reference_is_extracted_once_for_all_metrics_and_calls():
    extractor, sample, model = Extractor(), Sampler(), plain_model(pl)
    with mock.patch.object(extractor, "forward", wraps=extractor.forward) as forward:
        callback = FrontierCallback(sample, [k_means(extractor), MAUVE(extractor)], reference=iter(REFERENCE.split(50)))
        trainer = trainer_with(pl, callback, max_epochs=2)
        trainer.fit(model, loader(REAL), loader(REAL))
        trainer.test(model, loader(REAL), verbose=False)
    assert sum(call.args[0][0].equal(REFERENCE[50]) for call in forward.call_args_list) == 1
    fake = torch.cat(sample.draws[-5:]) + 1
    assert callback.reports["test/fi"].value == FI.expected(REFERENCE, fake, feature=extractor, quantizer="kmeans")


@pytest.mark.parametrize("real", [1, lambda batch: batch[1]], ids=["index", "function"])
@pytest.mark.parametrize("form", ["loader", "dataset", "samples alone"])
def test_the_real_samples_of_a_reference_are_found_like_the_loaders(real, form):
    pairs, sample = TensorDataset(-REFERENCE, REFERENCE), Sampler()
    reference = {"loader": DataLoader(pairs, 50), "dataset": pairs, "samples alone": DataLoader(REFERENCE, 50)}[form]
    callback = FrontierCallback(sample, k_means(), real=real, reference=reference)
    trainer_with(pl, callback).validate(plain_model(pl), DataLoader(pairs, 50), verbose=False)
    fake = torch.cat(sample.draws) + SHIFTS[0]
    assert callback.reports["val/fi"].value == FI.expected(REFERENCE, fake, quantizer="kmeans")


@pytest.mark.parametrize("num_samples", [101, 701])
def test_any_number_of_samples_is_made_in_batches_like_the_loaders(num_samples):
    sample = Sampler()
    callback = FrontierCallback(sample, k_means(), num_samples=num_samples)
    trainer_with(pl, callback, max_epochs=2, num_sanity_val_steps=0).fit(plain_model(pl), loader(REAL), loader(REAL))
    first, second = torch.cat(sample.draws).chunk(2)
    assert (max(map(len, sample.draws)), len(first.unique(dim=0)), first.equal(second)) == (64, num_samples, True)
    assert callback.reports["val/fi"].value == FI.expected(REAL, second, quantizer="kmeans")


@pytest.mark.parametrize("total", [40, 100, 250])
def test_conditions_are_spread_evenly_over_a_sorted_loader(total):
    requests, labels = Requests(), torch.arange(100)
    for batch in labels.split(16):
        requests.add(
            len(batch),
            Request(
                {"label": batch, "prompt": tuple(map(str, batch.tolist())), "more": (batch.numpy(), 7.5)}, batch // 4
            ),
        )
    calls, ids = zip(*requests.conditions(total, 0), strict=True)
    used = torch.cat([call["label"] for call in calls])
    assert torch.cat(ids).equal(used // 4)
    assert (len(used), np.ptp(used.bincount(minlength=100).numpy()) <= 1) == (total, True)
    assert abs(used.float().mean() - 49.5) < 8
    assert len(calls) <= 2 * total / 16 + 1
    for call in calls:
        assert list(map(int, call["prompt"])) == call["label"].tolist() == call["more"][0].tolist()
        assert (len(call["label"]) <= 16, call["more"][1]) == (True, 7.5)


def test_conditions_padded_to_several_lengths_stay_apart():
    requests = Requests()
    for length in (3, 5):
        requests.add(10, Request(torch.zeros(10, length)))
    assert [call.argument.shape[1] for call in requests.conditions(8, 0)] == [3, 5]


def test_a_later_trainer_on_one_rank_gets_the_whole_reference(groups):
    def task(rank):
        callback = FrontierCallback(Sampler(), k_means(), reference=REFERENCE)
        in_group("pytorch_lightning", rank, 2, callbacks=[callback])[1].validate(plain_model(pl), loader(REAL))
        with mock.patch("torch.distributed.is_initialized", return_value=False):
            trainer_with(pl, callback, devices=1).test(plain_model(pl), loader(REAL))
        return callback.reports["test/fi"].num_real

    assert groups[2].run(task) == [201, 201]


@pytest.mark.parametrize("kind", ["tensor", "features", "file", "shuffled loader", "distributed loader"])
def test_all_four_options_hold_on_two_ranks(groups, tmp_path, kind):
    np.save(tmp_path / "reference.npy", REFERENCE[:200] if kind.startswith("distributed") else REFERENCE)
    rows = torch.from_numpy(np.load(tmp_path / "reference.npy"))

    def task(rank):
        torch.manual_seed(rank)
        reference = {
            "tensor": rows,
            "features": Features(rows),
            "file": tmp_path / "reference.npy",
            "shuffled loader": DataLoader(rows, 32, shuffle=True),
            "distributed loader": DataLoader(rows, 32, sampler=DistributedSampler(rows)),
        }[kind]
        sample, options = Sampler(), {"reference": reference, "num_samples": 151, "every_n_epochs": 2, "prefix": "ema_"}
        callback = FrontierCallback(sample, k_means(), **options)
        pl, trainer = in_group("pytorch_lightning", rank, 2, callbacks=[callback], max_epochs=3, num_sanity_val_steps=0)
        trainer.fit(plain_model(pl), loader(REAL), loader(REAL))
        return float(trainer.callback_metrics["val/ema_fi"]), torch.cat(sample.draws)

    values, draws = zip(*groups[2].run(task), strict=True)
    assert (sorted(map(len, draws)), len(torch.cat(draws).unique(dim=0))) == ([75, 76], 151)
    assert values == pytest.approx([FI.expected(rows, torch.cat(draws), quantizer="kmeans")] * 2)


def test_a_broken_image_in_one_ranks_share_stops_both(groups, tmp_path):
    folder = write_images(tmp_path / "images", 20)
    (folder / "00015.png").write_text("broken")

    def task(rank):
        pl, trainer = in_group("pytorch_lightning", rank, 2, callbacks=[FrontierCallback(Sampler(), reference=folder)])
        return raised(lambda: trainer.validate(plain_model(pl), loader(REAL)))[1]

    assert all("00015.png" in message for message in groups[2].run(task))


@pytest.mark.parametrize(
    "options", [{"num_samples": 0}, {"num_samples": 2.5}, {"every_n_epochs": 0}, {"prefix": 1}, {"reference": "absent"}]
)
def test_absurd_options_are_refused_at_once(options):
    with pytest.raises((TypeError, ValueError, FileNotFoundError), match=r"`\w+` must|'absent'"):
        FrontierCallback(Sampler(), **options)


def test_pictures_of_the_extremes_come_from_all_ranks(groups, tmp_path):
    folder, real = write_images(tmp_path / "images", 200), as_unit(random_pixels(200))

    def task(rank):
        made = []

        def sample(model, n):
            made.append(torch.rand(n, 3, 8, 8))
            made[-1][::2, :, :4] = 0
            return made[-1]

        callback, logger = FrontierCallback(sample, reference=folder), pl.loggers.CSVLogger(tmp_path, version=0)
        with mock.patch.object(figures, "draw_extremes", wraps=figures.draw_extremes) as draw:
            in_group("pytorch_lightning", rank, 2, callbacks=[callback], logger=logger)[1].validate(
                plain_model(pl), loader(REAL)
            )
        return callback.reports["val/fi"], torch.cat(made), draw.call_args and draw.call_args.args[1:]

    (report, first, drawn), (_, second, _) = groups[2].run(task)
    kinds = (report.least_realistic, (first, second)), (report.least_covered, real.chunk(2))
    for (examples, by_rank), images in zip(kinds, drawn, strict=True):
        expected = torch.stack([by_rank[rank][position] for rank, position in examples])
        assert {rank for rank, _ in examples} == {0, 1}
        assert np.abs(np.stack(images) / 255 - expected.numpy()).max() < 0.05
    assert len(list(tmp_path.rglob("val_fi_extremes_step0.png"))) == 1


def test_thumbnails_shrink_to_stay_within_their_memory(monkeypatch):
    monkeypatch.setattr(thumbnails, "_MAX_BYTES", 100_000)
    kept = thumbnails.Thumbnails(are_images=False)
    for _ in range(10):
        kept.add(torch.linspace(0, 1, 400).expand(10, 3, 200, 400))
    assert sum(kept.at(position).nbytes for position in range(100)) <= 100_000
    assert kept.at(0).shape == kept.at(99).shape == (3, 8, 16)
    kept.add(normal(5, 1, 20, 20).cfloat())
    assert kept.at(0) is None
