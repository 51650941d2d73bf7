"""Several models against one reference, in Python and from a shell."""

import json
import subprocess
import sys
from unittest import mock

import numpy as np
import pytest
import torch

from tests.helpers.kinds import FI, TWO_SAMPLE, normal, noted
from tests.helpers.shell import LATENTS, OTHERS, REAL
from torchmetrics_frontier import GILBO, MAUVE, PRD, CopyRate, FrontierIntegral, compare


def k_means():
    return FrontierIntegral(quantizer="kmeans")


def test_reports_are_those_of_the_classes_and_each_source_is_read_once():
    feature, metrics = mock.Mock(side_effect=torch.tanh), [kind.make() for kind in TWO_SAMPLE]
    metrics.append(FrontierIntegral(torch.sin))
    named = dict(zip(("fi", "frontier", "mauve", "prd", "own"), metrics, strict=True))
    table = compare(REAL[:300], {"a": iter([LATENTS[:300] + 1])}, feature=feature, metrics=named, batch_size=300)
    assert feature.call_count == 2
    expected = [kind.fed(REAL[:300].tanh(), (LATENTS[:300] + 1).tanh()).report() for kind in TWO_SAMPLE]
    assert list(table.reports["a"].values()) == [
        *expected,
        FI.fed(REAL[:300].sin(), (LATENTS[:300] + 1).sin()).report(),
    ]
    assert not any(metric.metric_state["real"] for metric in metrics)


def test_the_table_names_the_best_and_those_that_cannot_be_told_from_it():
    models = {"far": LATENTS + 1, "near": LATENTS + 0.3, "as near": OTHERS + 0.3}
    table = compare(REAL, models, metrics=[FrontierIntegral(), MAUVE(), PRD()])
    header, first, second, third = str(table).splitlines()[:4]
    assert header.split() == [
        "model",
        "fi",
        "missing",
        "excess",
        "coarse",
        "sharp",
        "mauve",
        "prd",
        "F8",
        "prd",
        "F1/8",
    ]
    assert {table.best, *table.tied_with_best} == {"near", "as near"}
    assert first.startswith(table.best)
    assert (first.endswith("  best"), second.endswith("cannot be told from the best"), third[:3]) == (True, True, "far")
    plain = json.loads(json.dumps(table.to_dict(), allow_nan=False))
    assert (plain["best"], plain["reports"]["far"]["mauve"]["value"]) == (
        table.best,
        table.reports["far"]["mauve"].value,
    )
    assert plain["differences"]["far"] == table.difference("far", table.best).to_dict()


def test_the_first_metric_ranks_in_its_own_direction():
    table = compare(REAL, {"far": LATENTS + 1, "near": LATENTS}, metrics=MAUVE())
    assert (table.ranking, table.tied_with_best) == (["near", "far"], [])
    with pytest.raises(ValueError, match="Add a `FrontierIntegral`"):
        table.difference("far", "near")


def test_a_difference_is_paired():
    table = compare(REAL, {"a": LATENTS + 0.4, "b": LATENTS + 0.5, "c": OTHERS + 0.5, "twin": LATENTS + 0.4})
    shared, unshared, reports = table.difference("a", "b"), table.difference("a", "c"), table.reports
    assert shared.value == reports["a"]["fi"].value - reports["b"]["fi"].value == -table.difference("b", "a").value
    assert shared.stderr < 0.7 * unshared.stderr < 0.7 * np.hypot(reports["a"]["fi"].stderr, reports["c"]["fi"].stderr)
    assert shared.p_value < 0.001
    assert (table.difference("a", "twin").value, table.difference("a", "twin").p_value) == (0, 1)
    with pytest.raises(ValueError, match="no model 'd'"):
        table.difference("a", "d")


@pytest.mark.parametrize("is_shared", [True, False])
def test_the_error_of_a_difference_is_its_spread_over_draws(is_shared):
    """For labels the cells are fixed, so many draws are quick."""
    differences = []
    for seed in range(150):
        real, latents, others = normal(3, 2000, seed=seed)
        models = {"a": latents + 0.5, "b": (0.96 * latents + 0.28 * others if is_shared else others) + 0.5}
        with mock.patch("torchmetrics_frontier.two_sample.findings._test", return_value=1.0):
            table = compare(real.round().long(), {name: rows.round().long() for name, rows in models.items()})
        differences.append(table.difference("a", "b"))
    assert np.mean([d.stderr for d in differences]) == pytest.approx(np.std([d.value for d in differences]), rel=0.15)
    assert 0.01 < np.mean([d.p_value <= 0.05 for d in differences]) < 0.09


def test_a_model_with_more_samples_is_scored_on_a_fair_subset():
    many = normal(4000, 4, seed=1)
    many = many[many[:, 0].argsort()]
    many[-200:] += 9
    table = compare(REAL, {"sorted": many, "few": LATENTS[:500]}, metrics=k_means())
    report = table.reports["sorted"]["fi"]
    assert (report.num_fake, table.num_samples) == (500, {"sorted": 4000, "few": 500})
    assert report.value < 0.1
    assert min(position for _, position in report.least_realistic + report.excess_cells[0].examples) >= 3800
    assert "random subset (sorted has 4,000)" in str(table)


def test_the_training_set_is_extracted_in_batches_of_the_given_size():
    sizes, (real, fake, train) = set(), normal(3, 300, 4)
    compare(real, {"model": fake}, train=train, feature=lambda rows: sizes.add(len(rows)) or rows, batch_size=20)
    assert sizes == {20}


def test_the_footnote_gives_the_sizes_of_the_metric_that_takes_a_subset():
    real, fake, train = normal(3, 300, 4)
    models = {"large": fake, "small": fake[:200]}
    assert "large has 300" in str(compare(real, models, metrics=[CopyRate(train), MAUVE()]))
    assert "subset" not in str(compare(real, dict(reversed(models.items())), metrics=CopyRate(train)))


def test_a_model_that_cannot_be_scored_does_not_spoil_the_others():
    models = {"nan": LATENTS[:12] * torch.nan, "tiny": LATENTS[:3], "good": LATENTS}
    table, (note,) = noted(lambda: compare(REAL, models, metrics=k_means()))
    assert (table.ranking, table.reports["good"]["fi"].num_fake) == (["good"], 1000)
    assert ("`nan`: " in note, "`tiny`: " in note, str(table).count("not scored")) == (True, True, 2)
    assert np.isnan(table.difference("nan", "good").p_value)
    assert json.dumps(table.to_dict(), allow_nan=False)
    assert len(table.plot()[1]) == 2


def test_no_subset_hides_a_row_that_is_not_finite():
    broken = LATENTS.index_fill(0, torch.tensor(0), torch.nan)
    table, _ = noted(lambda: compare(REAL, {"broken": broken, "few": OTHERS[:20]}, metrics=k_means()))
    assert table.ranking == ["few"]


def test_sizes_stay_equal_if_only_one_metric_cannot_score_a_model():
    metrics = {"fi": k_means(), "of logs": FrontierIntegral(torch.log, quantizer="kmeans")}
    table, _ = noted(lambda: compare(REAL.abs(), {"signed": LATENTS, "few": OTHERS[:200].abs()}, metrics=metrics))
    assert [reports["fi"].num_fake for reports in table.reports.values()] == [200, 200]


def test_the_plot_shows_the_values_and_frontiers_with_names_as_text(tmp_path):
    table = compare(REAL, {"_cfg $1$": LATENTS + 1, r"$\frac$": LATENTS + 0.5}, metrics=k_means())
    figure, (values, curves) = table.plot()
    figure.savefig(tmp_path / "a.png")
    assert [line.get_xdata()[0] for line, *_ in values.containers] == [
        table.reports[m]["fi"].value for m in table.ranking
    ]
    assert [text.get_text().strip() for text in curves.get_legend().texts] == [r"\$\frac\$", r"_cfg \$1\$"]


@pytest.mark.parametrize(
    ("models", "options", "message"),
    [
        ([LATENTS], {}, "dict"),
        ({"a": LATENTS}, {"metrics": GILBO("normal")}, "gilbo"),
        ({"a": LATENTS}, {"metrics": PRD()}, "summary="),
        ({"a": LATENTS[:, :3]}, {}, "reference has rows of width 4 and `a` has rows of width 3"),
    ],
)
def test_mistakes_are_refused(models, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        compare(REAL, models, **options)


def test_help_has_examples():
    output = subprocess.check_output([sys.executable, "-m", "torchmetrics_frontier", "compare", "--help"], text=True)
    assert "torchmetrics-frontier compare val.npz" in output
