"""The door for samples: precision, shapes, tables and the count of rows."""

import decimal
import subprocess
import sys

import numpy as np
import pandas as pd
import pyarrow
import pytest
import torch

from tests import ROOT
from tests.helpers.kinds import FI, PAIRED, SHARP, normal, noted
from torchmetrics_frontier import functional as F

#: Of N(0, I) against N((1, 1), I), by quadrature.
SHIFTED = 0.2766


def shifted(n=2000):
    real, fake = normal(2, n, 2).double()
    return real, fake + 1


@pytest.mark.parametrize("quantizer", ["auto", "kmeans"])
@pytest.mark.parametrize(("scale", "offset"), [(1, 1.7e9), (1, -1e13), (1e-60, 0), (1e200, 0), (1e-12, 1)])
def test_float64_is_read_at_any_offset_and_scale(scale, offset, quantizer):
    real, fake = (rows * scale + offset for rows in shifted())
    value = SHARP.expected(real, fake, quantizer=quantizer)
    assert value == pytest.approx(SHIFTED, abs=0.03)
    assert SHARP.fed(real.flip(0).numpy(), fake.tolist(), quantizer=quantizer).compute() == value


def test_a_few_far_values_do_not_hide_a_timestamp():
    real, fake = (rows + torch.tensor([1.7e9, 0]).double() for rows in shifted())
    real[:20, 0], fake[:19, 0], fake[19, 0] = 0, 0, 1e300
    assert SHARP.expected(real, fake) == pytest.approx(SHIFTED, abs=0.03)
    assert FI.expected(real, fake) == pytest.approx(FI.expected(*shifted()), abs=0.03)


@pytest.mark.parametrize(("dtype", "offset"), [(np.int32, 2**30), (np.uint32, 2**31), (np.int64, 2**60)])
def test_large_integers_stay_apart(two_sample, dtype, offset):
    real, fake = np.random.default_rng(0).integers(8, size=(2, 500, 2))
    expected = two_sample.expected(real, fake + 8, quantizer="categories")
    far = [(rows + offset).astype(dtype) for rows in (real, fake + 8)]
    assert two_sample.expected(*far, quantizer="categories") == pytest.approx(expected)
    assert FI.fed(*far).compute() > 0.9


def test_a_rare_flag_on_a_large_constant_is_seen():
    real, fake = torch.full((2, 2000, 2), 10**9)
    fake[:20, 0] += 1
    assert SHARP.expected(real, fake) == pytest.approx(float(F.frontier_integral_from_counts([2000, 0], [1980, 20])))


def test_ordinary_float64_gives_the_value_of_its_float32_cast(kind):
    first, second = (rows.double() * 1.1 for rows in kind.data())
    first[:, 0], first[:280, 1] = 0.1, -1
    assert kind.expected(first, second) == kind.expected(first.float(), second.float())


@pytest.mark.parametrize(
    "options", [{}, {"generator": lambda z: z.double() + torch.randn(z.shape) / 2 + 1e8}], ids=list
)
def test_gilbo_does_not_depend_on_an_offset(options):
    samples, latents = PAIRED.data(2000)
    far = PAIRED.fed(samples.double() + 1e8, latents, **options).compute()
    assert far == pytest.approx(PAIRED.expected(samples, latents), abs=0.25)


def test_reused_cells_keep_their_origin_and_their_columns():
    real, fake = (pd.DataFrame(rows.numpy() * [1, 5] + 1.7e9, columns=["a", "b"]) for rows in shifted())
    report = FI.fed(real, fake).report()
    reused = FI.fed(real[["b", "a"]], fake[["b", "a"]], quantizer=report.quantizer).report()
    assert (reused.real_counts, reused.value) == (report.real_counts, report.value)


def test_swapped_axes_raise_with_both_shapes(two_sample):
    real, fake = normal(2, 50, 3, 8, 8)
    swapped, metric = fake.permute(0, 2, 3, 1), two_sample.fed(real.flatten(1), fake.flatten(1))
    metric.update(real, real=True)
    for call in (
        lambda: two_sample.expected(real, swapped),
        lambda: metric.update(swapped, real=False),
        lambda: metric.update(swapped, real=True),
        lambda: metric.merge_state(two_sample.fed(swapped, swapped)),
    ):
        with pytest.raises(ValueError, match=r"\(3, 8, 8\).*\(8, 8, 3\).*permute"):
            call()
    assert len(metric.metric_state["real"] + metric.metric_state["fake"]) == 3


@pytest.mark.parametrize("shape", [(192,), (3, 64), (1, 3, 8, 1, 8)])
def test_flatter_rows_compare_with_images(shape):
    real, fake = normal(2, 100, 3, 8, 8)
    assert FI.fed(real, 2 * fake.view(-1, *shape)).compute() == FI.expected(real, 2 * fake)


def test_a_generator_with_swapped_axes_raises():
    samples, latents = PAIRED.data()
    with pytest.raises(ValueError, match=r"\(2, 3\).*`generator`.*\(3, 2\)"):
        PAIRED.expected(samples.view(-1, 2, 3), latents, generator=lambda z: z.view(-1, 3, 2))


@pytest.mark.parametrize(
    ("samples", "feature"),
    [
        (normal(1, 6), torch.squeeze),
        (normal(5, 4, 6), lambda clips: clips.flatten(0, 1)),
        ([normal(4, 6), normal(3, 6)], torch.cat),
        ({"x": normal(5, 6)}, lambda batch: batch["x"].T),
        (["a b", "c"], lambda texts: torch.ones(3, 2)),
    ],
)
def test_a_feature_must_give_one_row_for_each_sample(two_sample, samples, feature):
    for call in (two_sample.fed, two_sample.expected):
        with pytest.raises(ValueError, match="one row for each sample"):
            call(samples, samples, feature=feature)


def test_a_feature_may_take_a_tuple_of_fields():
    real, fake = FI.data()
    metric = FI.fed(real.chunk(2, 1), fake.chunk(2, 1), feature=lambda fields: torch.cat(fields, 1))
    assert metric.compute() == FI.expected(real, fake)


def table(seed):
    rng = np.random.default_rng(seed)
    return pd.DataFrame(
        {"income": rng.normal(50, 9, 400), "age": rng.integers(90, size=400), "owner": rng.random(400) < 0.3 + seed / 4}
    )


@pytest.mark.parametrize(
    "convert",
    [
        lambda frame: frame[["owner", "income", "age"]],
        pd.DataFrame.convert_dtypes,
        lambda frame: frame.astype({"age": "category", "owner": object}),
        lambda frame: frame.assign(income=frame.income.map(decimal.Decimal)),
        lambda frame: pyarrow.table(frame[["age", "owner", "income"]]),
        lambda frame: frame.to_numpy(float),
    ],
)
def test_tables_are_matched_by_name_and_converted(convert):
    real, fake = table(0), table(1)
    metric = FI.fed(real, fake[:200])
    metric.update(convert(fake[200:]), real=False)
    assert metric.compute() == FI.fed(real, fake).compute() > 0.005
    assert FI.expected(real, convert(fake)) == FI.expected(real, fake) > 0.005


def test_update_puts_the_columns_of_a_table_on_one_scale(two_sample):
    real, fake = (frame.astype(float) for frame in (table(0), table(2)))
    units = {"income": 2.0**20, "age": 1, "owner": 2.0**-20}
    assert two_sample.fed(real * units, fake * units).compute() == two_sample.fed(real, fake).compute()
    assert FI.fed(real, fake).compute() > 3 * FI.fed(real.to_numpy(), fake.to_numpy()).compute()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda frame: frame.drop(columns="age"), r"fake.* lacks \['age'\]"),
        (lambda frame: frame.rename(columns={"age": "Age"}), r"lacks \['age'\] and .* lacks \['Age'\]"),
        (lambda frame: frame.assign(age="old"), "column 'age'"),
        (lambda frame: frame.assign(age=pd.Timestamp(0)), "column 'age'"),
        (lambda frame: frame.set_axis(["age", "age", "owner"], axis=1), r"several named \['age'\]"),
    ],
)
def test_a_missing_or_unreadable_column_is_named(change, message):
    for call in (FI.fed, FI.expected):
        with pytest.raises((TypeError, ValueError), match=message):
            call(table(0), change(table(1)))


def test_missing_values_are_never_read_as_numbers():
    nullable = table(1).convert_dtypes()
    nullable.loc[0, "owner"] = nullable.loc[1, "age"] = pd.NA
    masked = np.ma.array(table(1).to_numpy(int), mask=nullable.isna().to_numpy())
    for fake in (nullable, masked):
        value, (note,) = noted(FI.fed(table(0), fake).compute)
        assert value.isnan()
        assert "2 of 400 fake" in note


def test_samples_of_several_shapes_ask_for_a_feature():
    with pytest.raises(ValueError, match=r"one shape.*feature="):
        FI.make().update([np.zeros((2, 2)), np.zeros((2, 3))], real=True)


def test_pandas_and_pillow_are_optional():
    without = "import sys, torchmetrics; sys.modules.update(pandas=None, PIL=None)"
    code = f"{without}; from tests.helpers.kinds import FI; print(FI.expected(*FI.data()))"
    output = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT)
    assert float(output) == pytest.approx(FI.expected(*FI.data()), abs=0.02)


def test_a_metric_state_keeps_the_names_of_the_columns():
    real, fake = (pd.DataFrame(rows.numpy() * [1, 10, 100], columns=[*"abc"]) for rows in normal(2, 300, 3))
    merged = FI.make()
    merged.merge_state(FI.fed(real, fake[[*"cab"]]).metric_state)
    assert merged.compute() == FI.fed(real, fake).compute() < 0.05
