"""Rows that belong together: ids, repeats, near-duplicates and pairs. And sides of different precision."""

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MetricCollection

from benchmarks import groups as cases
from benchmarks.groups import Side, fed, sharp
from tests.helpers.groups import CLIPS, drawn, value_of
from tests.helpers.kinds import FI, ROUNDING, SHARP, normal, noted
from tests.helpers.on_ranks import raised
from tests.helpers.states import loaded, saved
from tests.helpers.trainers import plain_model, trainer_with
from torchmetrics_frontier import MAUVE, Features, FrontierIntegral, compare
from torchmetrics_frontier import functional as F
from torchmetrics_frontier.callbacks import FrontierCallback
from torchmetrics_frontier.estimation.estimators import Counts
from torchmetrics_frontier.estimation.integral import integrals


@pytest.mark.parametrize("name", list(cases.PERFECT)[-4:])
def test_rounding_is_no_finding_without_blur_either(name):
    assert sharp(drawn(cases.PERFECT[name])) < 0.005


@pytest.mark.parametrize(
    "normalize",
    [lambda x: (x.bfloat16() - 0.3) / 0.37, lambda x: (x.half() - 0.3) / 0.37, lambda x: x * (1 / 0.37) - 0.3 / 0.37],
    ids=["in bfloat16", "in float16", "in another order"],
)
def test_the_same_arithmetic_with_other_rounding_is_no_finding(normalize):
    real, fake = drawn(cases.digits(normalize, 0, 1))
    assert sharp((Side((real.rows - 0.3) / 0.37), fake)) < 0.01


ROUNDED = {
    "by the reciprocal": lambda levels: levels * (1 / 255),
    "through float16": lambda levels: ((levels / 127.5 - 1).half().float() + 1) / 2,
    "through bfloat16": lambda levels: ((levels / 255 - 0.3) / 0.37).bfloat16().float() * 0.37 + 0.3,
    "clamped for a logit": lambda levels: (levels / 255).clamp(1e-7, 1 - 1e-7),
}
FAULTS = {"an offset": lambda x: x / 255 + 0.001, "a tiny gain": lambda x: x / 255.2, "a gain": lambda x: x / 263}


@pytest.mark.parametrize("name", [*ROUNDED, *FAULTS])
def test_grey_levels_may_differ_by_rounding_but_not_by_an_offset(fashion_mnist, name):
    real, fake = torch.tensor(fashion_mnist[0][:2000]).mul(255).round().chunk(2)
    value = SHARP.expected(real / 255, (ROUNDED | FAULTS)[name](fake))
    assert value < 0.01 if name in ROUNDED else value > 0.3


@pytest.mark.parametrize(("count", "times"), [(64, 16), (99, 12), (30, 40)])
def test_few_real_rows_that_all_repeat_are_groups(count, times):
    values = [FI.expected(normal(count, 32, seed=seed).repeat(times, 1), normal(1000, 32, seed=9)) for seed in range(4)]
    assert np.mean(values) < 0.6 / count


def test_a_frequent_real_row_that_the_model_lacks_counts():
    real, fake = normal(2, 2000, 32)
    real[:400] = 0
    assert SHARP.expected(real, fake) > 0.09


def test_a_fault_still_shows_at_the_coarser_precision_and_in_tiny_units():
    real, fake = normal(2, 2000, 4)
    assert SHARP.expected(real, (fake + 0.5).bfloat16()) == pytest.approx(cases.TRUTH, abs=0.03)
    units = torch.tensor([1, 1, 1, 1e-10])
    assert SHARP.expected(real * units, (fake + torch.eye(4)[3]) * units) == pytest.approx(cases.TRUTH, abs=0.03)


@pytest.mark.parametrize("narrow", [torch.Tensor.float, lambda rows: rows.float().double()], ids=["as is", "cast back"])
def test_timestamps_are_compared_as_float32_has_left_them(narrow):
    real, fake = normal(2, 2000, 2).double() * 100 + 1.7e9
    assert SHARP.expected(real, narrow(fake)) < 0.005


def test_the_jackknife_over_units_is_unbiased():
    rng = np.random.default_rng(0)
    tables = 6 * rng.multinomial(1, np.full(10, 0.1), (300, 2, 100))
    runs = [Counts.of(np.stack([np.r_[real, 0 * real], np.r_[0 * fake, fake]])) for real, fake in tables]
    plug_in, corrected = integrals(runs)
    assert abs(corrected.mean()) < 0.1 * plug_in.mean()
    assert integrals([Counts(*run) for run in runs]).corrected.mean() > 0.7 * plug_in.mean()


def test_labels_in_groups():
    def side(seed):
        return torch.randint(20, (300,), generator=torch.Generator().manual_seed(seed)).repeat_interleave(10)

    ids = torch.arange(300).repeat_interleave(10)
    values = [value_of(Side(side(seed), group=ids), Side(side(99 + seed), group=ids + 300)) for seed in range(10)]
    assert np.mean(values) < 0.005 < 0.015 < FI.expected(side(0), side(99))


def test_a_few_real_repeats_keep_the_latents_of_two_models_paired():
    real, latents = normal(2, 2000, 4)
    models = {"a": latents + 0.45, "b": latents + 0.5}
    plain, repeating = (compare(rows, models).difference("a", "b") for rows in (real, torch.cat([real, real[:50]])))
    assert repeating.stderr == pytest.approx(plain.stderr, rel=0.3)


def test_a_collapse_shows_beside_real_repeats_and_under_any_conditions():
    real, fake = normal(2, 1800, 32)
    assert SHARP.expected(real[:900].repeat(2, 1), fake[:150].repeat(12, 1)) > 0.6
    texts = normal(1800, 4, seed=1)
    captioned = {"real_condition": texts, "fake_condition": texts}
    assert SHARP.expected(real[:300].repeat(6, 1), fake[:300].repeat(6, 1), **captioned) > 0.6


def test_repeats_of_discrete_data_are_its_distribution():
    assert SHARP.expected((10 * normal(3000, 1)).round(), 10 * normal(3000, 1, seed=1)) > 0.9
    bits = (normal(2, 3000, 10) > 0).float()
    assert FI.expected(*bits) < 0.003


def white_windows():
    return tuple(Side(torch.randn(2000).unfold(0, 32, 1)) for _ in range(2))


def shuffled(case):
    return lambda: tuple(Side(side.rows[torch.randperm(len(side.rows))]) for side in case())


@pytest.mark.parametrize(
    "case",
    [
        white_windows,
        cases.without_ids(cases.windows),
        cases.without_ids(cases.apart(lambda: cases.even(200, 10), 0.3)),
        shuffled(cases.apart(lambda: cases.even(200, 10), 0.65)),
        shuffled(cases.apart(lambda: cases.even(20, 100), 0.95)),
        lambda: (cases.normal(2000), Side(cases.clips(cases.even(200, 10), 0.9).rows)),
    ],
    ids=["windows of noise", "smooth windows", "loose clips", "shuffled clips", "few long clips", "generated clips"],
)
def test_dependence_without_ids_is_undone_or_named(case):
    value, notes = noted(fed(*drawn(case)).compute)
    assert ["group=" in note for note in notes] == [True] or (value < 0.01 and not notes)


def test_small_modes_and_a_narrow_side_are_no_groups():
    centres = 9 * normal(300, 16)
    real, fake = (centres[:k].repeat(3000 // k, 1) + normal(3000, 16, seed=k) for k in (300, 150))
    assert SHARP.expected(real, fake) > 0.2
    assert SHARP.expected(normal(2000, 64), 0.01 * normal(30, 64, seed=1)) > 0.9


@pytest.mark.parametrize(
    "spell",
    [
        torch.Tensor.tolist,
        torch.Tensor.numpy,
        torch.Tensor.int,
        list,
        lambda ids: pd.Series(ids.numpy(), dtype="category"),
    ],
)
def test_integer_ids_in_any_container(spell):
    real, fake = drawn(CLIPS)
    assert value_of(real._replace(group=spell(real.group)), fake) == value_of(real, fake)


@pytest.mark.parametrize("spell", [list, tuple, np.array, pd.Series, np.char.encode])
def test_strings_are_ids_in_any_order_and_batches(spell):
    sides, metric = cases.shifted(drawn(CLIPS)), FI.make()
    names = [[f"clip é{index}" for index in side.group] for side in sides]
    for is_real, side, own in zip((True, False), sides, names, strict=True):
        for part in torch.randperm(480).split(100):
            metric.update(side.rows[part], is_real, group=spell([own[index] for index in part]))
    assert metric.compute() == value_of(*(side._replace(group=own) for side, own in zip(sides, names, strict=True)))


@pytest.mark.parametrize(
    ("group", "error", "message"),
    [
        ([1, 2], ValueError, "2 ids for 3 samples"),
        (torch.zeros(3, 2, dtype=torch.int64), ValueError, r"shape \(3, 2\)"),
        (torch.zeros(3), TypeError, "integer or a string.*0.0"),
        (np.array([1, np.nan, 2]), TypeError, "integer or a string"),
        (["a", None, "b"], TypeError, "None"),
        ([True, False, True], TypeError, "True"),
        ("abc", TypeError, "one str"),
        (7, TypeError, "one int"),
        (None, ValueError, "only some batches"),
    ],
)
def test_wrong_ids_raise_and_lose_nothing(group, error, message):
    sides = drawn(CLIPS)
    metric = fed(*sides, quantizer="kmeans")
    with pytest.raises(error, match=message):
        metric.update(normal(3, 64), False, group=group)
    assert metric.compute() == value_of(*sides, quantizer="kmeans")


def test_ids_cannot_start_in_a_later_batch():
    with pytest.raises(ValueError, match=r"`real`.*only some batches"):
        FI.fed(*FI.data()).update(normal(3, 6), True, group=[1, 2, 3])


def test_one_group_for_a_side_is_nan(two_sample):
    value, notes = noted(lambda: two_sample.expected(*FI.data(), fake_group=["all"] * 300))
    assert np.isnan(value)
    assert ["fake rows form only 1" in note for note in notes] == [True]


def test_mauve_keeps_its_protocol_and_its_test_heeds_the_ids():
    (real, fake), both = drawn(CLIPS), MetricCollection([FrontierIntegral(), MAUVE()])
    both.update(real.rows, True, group=real.group)
    both.update(fake.rows, False, group=fake.group)
    assert both.compute() == {"FrontierIntegral": value_of(real, fake), "MAUVE": F.mauve(real.rows, fake.rows)}
    assert both["MAUVE"].report().p_value > 0.01


def test_ids_survive_saving_merging_and_keeping(tmp_path):
    real, fake = cases.shifted(drawn(CLIPS))
    metric, expected = fed(real, fake, reset_real_features=False), value_of(real, fake)
    merged = FI.make()
    merged.merge_state(metric.metric_state)
    assert loaded(FI.make(), saved(metric)).compute() == merged.compute() == expected
    metric.reset()
    Features(fake.rows, group=fake.group).save(tmp_path / "fake.npz")
    for part in (slice(100), slice(100, None)):
        metric.update(Features.load(tmp_path / "fake.npz")[part], False)
    assert metric.compute() == expected


SPREAD = {
    "ids": CLIPS,
    "real repeats": cases.GROUPED["each real row five times, without ids"],
    "pairs": lambda: tuple(Side(side.rows[:600]) for side in cases.restorations(1)()),
    "a collapse": lambda: (cases.normal(600), Side(cases.normal(200).rows.repeat_interleave(3, 0))),
}


@pytest.mark.parametrize("name", SPREAD)
def test_groups_may_span_ranks(ranks, name):
    sides, size = cases.shifted(drawn(SPREAD[name])), ranks.size
    owners = [torch.randint(size, (len(side.rows),)) for side in sides]

    def task(rank):
        parts = [
            Side(*(part if part is None else part[own == rank] for part in side))
            for side, own in zip(sides, owners, strict=True)
        ]
        report, notes = noted(fed(*parts).report)
        return report.value, report.stderr, report.coarse, notes

    expected = fed(*sides).report()
    for *found, notes in ranks.run(task):
        assert (found, notes) == (pytest.approx([expected.value, expected.stderr, expected.coarse], abs=ROUNDING), [])


def test_ids_on_some_ranks_only_raise_on_all(groups):
    def task(rank):
        real, fake = FI.data(seed=rank)
        return raised(fed(Side(real, group=torch.arange(300) if rank else None), Side(fake)).compute)

    assert {(kind, "ranks [0]" in message) for kind, message in groups[2].run(task)} == {(ValueError, True)}


@pytest.mark.parametrize("options", [{}, {"num_samples": 480}, {"reference": True}], ids=str)
def test_the_callback_gives_both_sides_the_ids_of_the_batch(options):
    real, fake = cases.shifted(drawn(cases.prompts(60, 8, 8, 0.7)))
    batches = DataLoader(TensorDataset(real.rows, fake.rows, real.group), 50)
    callback = FrontierCallback(
        lambda model, answers: answers,
        condition=lambda batch: batch[1],
        group=lambda batch: batch[2],
        **options | ({"reference": batches} if "reference" in options else {}),
    )
    trainer_with(pl, callback).validate(plain_model(pl), batches, verbose=False)
    assert callback.reports["val/fi"].value == value_of(real, fake)
