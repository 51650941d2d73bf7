"""Inputs as people have them, degenerate data, and data that cannot be scored."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.helpers.kinds import FI, SHARP, normal, noted
from torchmetrics_frontier import MAUVE, PRD, FrontierWarning
from torchmetrics_frontier import functional as F


@settings(max_examples=6)
@given(order=st.permutations(range(120)), cuts=st.lists(st.integers(0, 120), max_size=5))
def test_row_order_and_batch_sizes_do_not_matter(kind, order, cuts):
    first, second = (rows[torch.arange(120) % 100] for rows in kind.data())
    metric = kind.make()
    for part in torch.tensor(order).tensor_split(sorted(cuts)):
        kind.feed(metric.update, first[part], second[part])
    assert float(metric.compute()) == pytest.approx(kind.expected(first, second), abs=1e-6 * kind.is_paired)


def read_only(rows):
    array = rows.numpy().copy()
    array.flags.writeable = False
    return array


@pytest.mark.parametrize(
    "convert",
    [
        read_only,
        lambda rows: rows.numpy()[::-1].copy()[::-1],
        lambda rows: np.asfortranarray(rows.numpy()),
        lambda rows: rows.numpy().astype(">f8"),
        lambda rows: rows.T.contiguous().T,
        lambda rows: rows.reshape(-1, 1, 2, 3),
        torch.Tensor.tolist,
        torch.Tensor.half,
        torch.Tensor.bfloat16,
        torch.Tensor.double,
    ],
)
def test_any_layout_and_dtype_gives_the_value_of_float32(kind, convert):
    first, second = ((rows * 32).round() / 32 for rows in kind.data())
    expected = kind.expected(first, second)
    assert kind.expected(convert(first), convert(second)) == expected
    assert kind.fed(convert(first), convert(second)).compute() == expected


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int32, torch.int64])
def test_integer_images_are_rows(two_sample, dtype):
    real, fake = ((rows * 20 + 100).round() for rows in two_sample.data())
    assert two_sample.expected(real.to(dtype), fake.to(dtype)) == two_sample.expected(real, fake)


def test_empty_batches_and_a_last_batch_of_one(kind):
    first, second = kind.data()
    metric = kind.make()
    for part in (slice(0), slice(299), slice(0), slice(299, None)):
        kind.feed(metric.update, first[part], second[part])
    kind.feed(metric.update, torch.empty(0), [])
    assert metric.compute() == kind.expected(first, second)


@pytest.mark.parametrize("width", [4, 300])
@pytest.mark.parametrize(("scale", "offset"), [(1e-38, 0), (1e-20, 0), (1e20, 0), (3e37, 0), (1, 1e5), (1e32, 1e37)])
def test_offset_and_scale_do_not_matter(width, scale, offset):
    real, fake = normal(2, 1500, width) * torch.arange(1, width + 1) ** -1.0
    fake[:, 0] += 1.5
    moved = FI.expected(real * scale + offset, fake * scale + offset)
    assert moved == pytest.approx(FI.expected(real, fake), abs=0.015)


def test_constant_columns_and_more_columns_than_rows(two_sample):
    """Smoothing depends on the cells, so the sides are compared without it."""
    options = {"estimator": "plug-in"}
    real, fake = normal(2, 100, 1000) * 0.1
    fake[:, :200] += 1
    real[:, -300:] = fake[:, -300:] = 0.5
    disjoint = two_sample.expected(torch.zeros(100, 2), torch.ones(100, 2), **options)
    assert two_sample.expected(real, fake, **options) == pytest.approx(disjoint, abs=0.02)


@pytest.mark.parametrize("width", [8, 300])
@pytest.mark.parametrize("size", [1e10, 3e38, -3e38])
def test_an_enormous_row_counts_as_one_row(width, size):
    real, fake = normal(2, 1000, width)
    fake[:, :4] += 1.5
    expected = FI.expected(real, fake)
    fake[0] = size
    assert FI.expected(real, fake) == pytest.approx(expected, abs=0.03)


@pytest.mark.parametrize(
    "rows", [np.random.default_rng(15).normal(size=(20, 8)), torch.ones(1024, 16), normal(900, 200)]
)
def test_identical_sides_are_perfect_without_a_warning(rows):
    assert F.frontier_integral(rows, rows) == 0
    assert F.mauve(rows, rows) == pytest.approx(1, abs=1e-12)
    assert F.prd(rows, rows, summary="f_beta") == pytest.approx(1, abs=1e-6)


@pytest.mark.parametrize("n", [500, 20_000])
@pytest.mark.parametrize(("distinct", "least"), [(1, 0.9), (5, 0.75)])
def test_collapse_reads_as_bad(n, distinct, least):
    report = FI.fed(normal(n, 16), normal(distinct, 16, seed=1).repeat(n // distinct, 1)).report()
    assert report.sharp > least
    assert report.value > 0.7
    assert report.num_distinct_fake == distinct


def test_a_few_distinct_rows_are_counted_exactly():
    rows = torch.tensor([[0.0, 1.0], [1.0, 1.0], [1.0, 1.0001], [-0.0, 1.0]])
    real, fake = rows[[0] * 50 + [1] * 50], rows[[3] * 20 + [1] * 30 + [2] * 50]
    assert SHARP.expected(real, fake) == pytest.approx(
        float(F.frontier_integral_from_counts([50, 50, 0], [20, 30, 50]))
    )


def test_rows_that_differ_only_in_signs_are_distinct():
    signs = ((torch.arange(4096)[:, None] >> torch.arange(12)) & 1) * 2.0 - 1
    assert FI.fed(normal(100, 12), signs).report().num_distinct_fake == 4096


def test_token_ids_are_categories():
    rng = np.random.default_rng(0)
    real, fake = 2 * rng.integers(500, size=5000), rng.integers(1000, size=5000)
    expected = float(F.frontier_integral_from_counts(*(np.bincount(ids, minlength=1000) for ids in (real, fake))))
    assert FI.expected(real, fake) == pytest.approx(expected)
    assert FI.expected(real + 2**60, fake + 2**60) == pytest.approx(expected)
    assert FI.expected(real * 1.0, fake * 1.0) < 0.03


def test_unequal_sides():
    assert FI.expected(normal(5000, 2), normal(500, 2, seed=1) + 1) == pytest.approx(0.2766, abs=0.05)
    assert FI.expected(normal(50_000, 2), normal(200, 2, seed=1)) < 0.02


def test_too_few_rows_give_nan_and_both_counts(two_sample):
    value, notes = noted(two_sample.fed(normal(5000, 4), normal(1, 4)).compute)
    assert value.isnan()
    assert len(notes) == 1
    assert "5000 real and 1 fake" in notes[0]
    assert two_sample.fed(normal(10, 4), normal(10, 4, seed=1)).compute().isfinite()


@pytest.mark.parametrize("options", [{"num_clusters": 100}, {"num_clusters": 40}, {"quantizer": "categories"}])
def test_cells_of_single_rows_give_nan_instead_of_the_worst_score(options):
    with pytest.warns(FrontierWarning, match="30 real and 30 fake rows are too few for"):
        assert F.frontier_integral(normal(30, 4), normal(30, 4, seed=1), **options).isnan()


def test_scalars_keep_their_size_under_mauve():
    assert F.mauve(normal(500) + 10, normal(500, seed=1) + 100) < 0.01


@pytest.mark.parametrize("bad", [float("nan"), float("inf"), -float("inf")])
def test_non_finite_rows_give_nan_and_one_warning(kind, bad):
    first, second = kind.data()
    first[:3, 1] = bad
    metric = kind.fed(first, second)
    (value, report), notes = noted(lambda: (metric.compute(), metric.report()))
    assert value.isnan()
    assert "nan" in str(report)
    assert len(notes) == 1
    assert "3 of" in notes[0]


def test_a_nan_curve_keeps_its_grid():
    with pytest.warns(FrontierWarning):
        curve = F.divergence_frontier(normal(3, 2), normal(3, 2))
    assert curve.quality_error.isnan().all()
    assert curve.lambdas.isfinite().all()


@pytest.mark.parametrize("quantizer", ["kmeans", "lattice"])
def test_fakes_made_from_the_real_rows_warn_under_a_protocol_that_cannot_undo_it(two_sample, quantizer):
    real = normal(2000, 8)
    fake = real + 0.05 * normal(2000, 8, seed=1)
    _, notes = noted(two_sample.fed(real, fake, quantizer=quantizer).compute)
    assert ["x[::2]" in note for note in notes] == [True] * (two_sample.cls in (MAUVE, PRD))
    assert noted(two_sample.fed(real[::2], fake[1::2], quantizer=quantizer).compute)[1] == []


@pytest.mark.parametrize(
    ("fake", "error", "message"),
    [
        (normal(50, 16), ValueError, "width 8.*width 16"),
        (torch.arange(50), ValueError, "category labels"),
        (["a"] * 50, TypeError, "feature="),
        (torch.tensor(1.0), ValueError, "shape"),
        (normal(50, 8).cfloat(), TypeError, "real"),
    ],
)
def test_mistaken_samples_raise_and_lose_nothing(two_sample, fake, error, message):
    real, good = normal(2, 50, 8)
    with pytest.raises(error, match=message):
        two_sample.expected(real, fake)
    metric = two_sample.fed(real, good)
    with pytest.raises(error, match=message):
        metric.update(fake, real=False)
    assert metric.compute() == two_sample.expected(real, good)


def test_both_sides_in_one_call_raise(two_sample):
    with pytest.raises(TypeError, match="`real` must be a bool"):
        two_sample.make().update(*two_sample.data())


def test_features_of_texts_and_dicts_in_batches():
    texts = ["a" * (i % 7) for i in range(200)], ["b" * (i % 3) for i in range(200)]
    expected = FI.expected(*(torch.tensor(list(map(len, side))) for side in texts))
    assert FI.expected(*texts, feature=lambda batch: list(map(len, batch)), batch_size=64) == expected
    dicts = [{"text": side} for side in texts]
    assert FI.expected(*dicts, feature=lambda batch: list(map(len, batch["text"])), batch_size=64) == expected


def test_nested_dicts_are_cut_by_the_length_of_their_tensors():
    real, fake = FI.data(100)
    batches = [{"split": "val", "names": ["a"] * 400, "inputs": {"x": rows}} for rows in (real, fake)]
    assert FI.expected(*batches, feature=lambda batch: batch["inputs"]["x"], batch_size=32) == FI.expected(real, fake)
