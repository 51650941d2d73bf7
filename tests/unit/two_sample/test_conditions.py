"""Samples together with their labels or vectors."""

import json
import math

import numpy as np
import pandas as pd
import pytest
import pytorch_lightning as pl
import torch
from torch.utils.data import Subset
from torchmetrics import MetricCollection

from benchmarks import blurred_truths, conditions
from benchmarks.conditions import Case, drawn, fed
from tests.helpers.conditions import value_of
from tests.helpers.kinds import FI, ROUNDING, TRAIN, normal, noted
from tests.helpers.modules import Extractor
from tests.helpers.on_ranks import raised
from tests.helpers.states import loaded, saved
from tests.helpers.trainers import loader, plain_model, trainer_with
from torchmetrics_frontier import MAUVE, PRD, CopyRate, DivergenceFrontier, FrontierIntegral, plotting
from torchmetrics_frontier import functional as F
from torchmetrics_frontier.callbacks import FrontierCallback


def small(kind="labels"):
    if kind == "labels":
        return drawn(lambda: conditions.modes(4, 0.3, 400, 6))
    return drawn(lambda: conditions.gaussian(6, 2, 0.9, n=400))


def test_blur_reaches_the_samples_and_not_their_conditions():
    """Noise on the samples alone weakens their correlation with the conditions by a known factor."""
    correlations = [0.8 / (1 + 4 * share) ** 0.5 for share in blurred_truths.SHARES]
    truths = [drawn(lambda rho=rho: conditions.gaussian(4, 4, rho, n=10)).truth for rho in correlations]
    assert fed(drawn(lambda: conditions.gaussian(4, 4, 0.8))).report().by_blur == pytest.approx(truths, abs=0.03)


def test_each_class_has_its_value_under_blur():
    (real, fake), labels = normal(2, 4000, 2), torch.arange(4000) % 2
    report = fed(Case((real, labels), (fake + labels[:, None], labels), None)).report()
    assert report.classes[0].value < 0.005
    assert report.classes[1].value == pytest.approx(0.2524, abs=3 * report.classes[1].stderr)
    assert report.classes[1].stderr == pytest.approx(FI.fed(real[1::2], fake[1::2] + 1).report().stderr, rel=0.2)


def test_the_same_samples_with_shuffled_labels_are_found():
    real, labels = drawn(lambda: conditions.modes(10, 0.0, 2000)).real
    assert value_of(Case((real, labels), (real, labels[normal(2000).argsort()]), None), blur=False) > 0.6


@pytest.mark.parametrize("quantizer", ["auto", "kmeans", "lattice"])
def test_a_lacking_class_counts_in_full_and_a_small_one_spoils_nothing(quantizer):
    real, fake = normal(2, 2000, 3)
    real_labels, fake_labels = torch.arange(2000) % 4, torch.arange(2000) % 3
    real_labels[:3], fake_labels[:2] = -7, 2**60 + 1
    report = fed(Case((real, real_labels), (fake, fake_labels), None), quantizer=quantizer).report()
    assert report.value == pytest.approx(float(F.frontier_integral_from_counts([500] * 4, [667] * 3 + [0])), abs=0.01)
    assert list(report.classes)[0::4] == [3, -7]
    assert (report.classes[3].value, report.classes[3].num_fake, report.classes[0].value < 0.03) == (1, 0, True)
    assert (math.isnan(report.classes[2**60 + 1].value), report.classes[2**60 + 1].num_fake) == (True, 2)
    assert json.loads(json.dumps(report.to_dict(), allow_nan=False))["classes"]["-7"]["value"] is None
    _, ax = plotting.plot_classes(report)
    assert [label.get_text() for label in ax.get_xticklabels()] == [str(label) for label in list(report.classes)[:4]]


@pytest.mark.parametrize(
    ("condition", "sample"),
    [
        (lambda batch: batch[0].shape, torch.randn),
        (lambda batch: batch[1], lambda labels: torch.randn(2 * len(labels), 6)),
    ],
)
def test_the_callback_keeps_integers_that_are_not_labels_to_itself(condition, sample):
    callback = FrontierCallback(
        lambda _, given: sample(given), FrontierIntegral(quantizer="kmeans"), condition=condition
    )
    assert validated(callback, TRAIN, torch.arange(500) % 2)["val/fi"] < 0.03


def test_equal_samples_differ_by_their_conditions_alone():
    same, labels = torch.ones(1000, 3), torch.arange(1000)
    assert value_of(Case((same, labels % 200), (same, labels % 200 + 200), None)) > 0.9
    assert value_of(Case((normal(1000, 3), same), (normal(1000, 3, seed=1), same), None)) < 0.01


def test_a_far_model_is_still_worse_with_wrong_labels():
    cases = [drawn(lambda wrong=wrong: conditions.modes(10, wrong, 2000)) for wrong in (0.0, 0.9)]
    for case in cases:
        case.real[0][:, 0], case.fake[0][:, 0] = 0, 0.01
    right, wrong = map(value_of, cases)
    assert right < 0.04 < 0.5 < wrong


@pytest.mark.parametrize(
    "convert", [torch.Tensor.tolist, torch.Tensor.numpy, torch.Tensor.byte, lambda x: x[:, None], pd.Series]
)
def test_labels_come_in_any_integer_form(convert):
    case = small()
    converted = Case(*((rows, convert(labels)) for rows, labels in case[:2]), None)
    assert (
        value_of(converted, quantizer="kmeans")
        == fed(converted, quantizer="kmeans").compute()
        == value_of(case, quantizer="kmeans")
    )


def test_tables_of_samples_and_conditions_are_matched_by_name():
    case = small("vectors")
    real, fake = ([pd.DataFrame(part.numpy()) for part in side] for side in case[:2])
    assert value_of(Case(real, [table.iloc[:, ::-1] for table in fake], None)) == value_of(case)


def test_the_frontier_and_a_condition_feature():
    case = small()
    prompts = Case(*((rows, ["a" * label for label in labels.tolist()]) for rows, labels in case[:2]), None)

    def lengths(texts):
        return torch.eye(4)[list(map(len, texts))]

    assert value_of(prompts, condition_feature=lengths) == fed(prompts, condition_feature=lengths).compute()
    assert value_of(prompts, condition_feature=lengths) == pytest.approx(case.truth, abs=0.05)
    assert value_of(case, F.divergence_frontier, summary="midpoint") == pytest.approx(0.117, abs=0.04)


@pytest.mark.parametrize("kind", ["labels", "vectors"])
def test_conditions_are_saved_merged_and_kept(kind):
    case = small(kind)
    expected, metric = value_of(case), fed(case, reset_real_features=False)
    merged = FrontierIntegral()
    merged.merge_state(metric.metric_state)
    assert metric.metric_state["fake_condition"][0].equal(case.fake[1])
    assert loaded(FrontierIntegral(), saved(metric)).compute() == merged.compute() == expected
    with pytest.raises(ValueError, match="MAUVE takes no `condition`"):
        loaded(MAUVE(), saved(metric)).compute()
    metric.reset()
    metric.update(case.fake[0], False, case.fake[1])
    assert metric.compute() == expected


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        (None, "All samples need a `condition`"),
        (torch.arange(3), "400 samples and 3 conditions"),
        (normal(400, 2), "category labels.*width 2"),
        (["a"] * 400, "condition_feature="),
    ],
)
def test_mistaken_conditions_raise_and_lose_nothing(condition, message):
    case = small()
    metric = fed(case, quantizer="kmeans")
    with pytest.raises((TypeError, ValueError), match=message):
        metric.update(case.fake[0], False, condition)
    with pytest.raises((TypeError, ValueError), match=message):
        value_of(case._replace(fake=(case.fake[0], condition)))
    assert metric.compute() == value_of(case, quantizer="kmeans")


@pytest.mark.parametrize(
    "make", [MAUVE, PRD, lambda: CopyRate(TRAIN), lambda: MetricCollection([FrontierIntegral(), PRD()])]
)
def test_the_other_metrics_refuse_a_condition(make):
    with pytest.raises(ValueError, match="takes no `condition`"):
        make().update(TRAIN, real=True, condition=torch.arange(500))


def test_a_condition_that_is_not_finite_gives_nan():
    case = small("vectors")
    case.fake[1][0, 0] = torch.nan
    assert math.isnan(noted(lambda: value_of(case))[0])


@pytest.mark.parametrize("kind", ["labels", "vectors"])
def test_ranks_give_the_one_process_report(groups, kind):
    case = small(kind)
    alone = fed(case).report()

    def task(rank):
        return fed(
            Case(*([part[rank::2] if rank < 2 else part[:0] for part in side] for side in case[:2]), None)
        ).report()

    for report in groups[3].run(task):
        assert (report.value, report.p_value) == (pytest.approx(alone.value, abs=ROUNDING), alone.p_value)
        for label, found in alone.classes.items():
            assert vars(report.classes[label]) == pytest.approx(vars(found), abs=4 * ROUNDING)


def test_a_rank_without_conditions_raises_on_all(groups):
    errors = groups[2].run(lambda rank: raised((fed(small()) if rank else FI.fed(*FI.data())).compute)[1])
    assert all("rank 1 has one and `real` on rank 0 has none" in error for error in errors)


def validated(callback, *tensors):
    return trainer_with(pl, callback).validate(plain_model(pl), loader(*tensors), verbose=False)[0]


@pytest.mark.parametrize("num_samples", [None, 301])
def test_the_callback_passes_labels_to_the_metrics_that_can_use_them(num_samples):
    labels, centres, extractor = torch.arange(400) % 4, 5 * normal(4, 6), Extractor()

    def ignoring(model, given):
        return centres[torch.randint(4, given.shape)] + torch.randn(len(given), 6)

    metrics = [FrontierIntegral(extractor), DivergenceFrontier(extractor, summary="midpoint"), MAUVE(extractor)]
    callback = FrontierCallback(ignoring, metrics, condition=lambda batch: batch[1], num_samples=num_samples)
    logged = validated(callback, centres[labels] + normal(400, 6), labels)
    found = logged["val/fi"] > 0.4, logged["val/frontier_sharp"] > 0.3, logged["val/mauve"] > 0.8
    assert found == (True, True, True)
    assert sum(found.num_fake for found in callback.reports["val/fi"].classes.values()) == (num_samples or 400)
    assert extractor.calls <= 2 * 7 + 1


def test_the_callback_passes_other_conditions_only_to_a_condition_feature():
    real, vectors = small("vectors").real
    metrics = {"plain": FrontierIntegral(), "joint": FrontierIntegral(condition_feature=torch.clone)}
    logged = validated(
        FrontierCallback(lambda _, c: torch.randn(len(c), 6), metrics, condition=lambda b: b[1]), real, vectors
    )
    assert logged["val/plain"] < 0.02 < 0.3 < logged["val/joint"]


def test_a_reference_is_compared_with_conditions_if_it_has_them():
    (real, labels), holding = small().real, FrontierIntegral()
    holding.update(real, True, labels)

    def value(*metrics, **options):
        callback = FrontierCallback(
            lambda _, c: real[np.random.choice(400, len(c))] + 0.5 * torch.randn(len(c), 6),
            *metrics,
            condition=lambda b: b[1],
            **options,
        )
        return validated(callback, real, labels)["val/fi"]

    assert min(value(holding), value(reference=loader(real, labels))) > 0.4
    assert value(reference=Subset(list(zip(real, labels.tolist(), strict=True)), range(400))) > 0.4


@pytest.mark.parametrize("as_list", [list, lambda labels: list(labels.numpy())], ids=["tensors", "NumPy"])
def test_the_callback_takes_a_list_of_any_integers_as_labels(as_list):
    real, labels = small().real

    def value(convert):
        def sample(_, condition):
            return real[np.random.choice(400, len(condition))] + 0.5 * torch.randn(len(condition), 6)

        return validated(FrontierCallback(sample, condition=lambda b: convert(b[1])), real, labels)["val/fi"]

    assert value(as_list) == value(torch.clone) > 0.4
