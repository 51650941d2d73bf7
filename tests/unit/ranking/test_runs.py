"""Models with several training seeds."""

import json

import numpy as np
import pytest
from scipy import stats

from tests.helpers.kinds import normal, noted
from tests.helpers.shell import LATENTS, OTHERS, REAL
from torchmetrics_frontier import PRD, FrontierIntegral, Runs, compare

K_MEANS = {"fi": FrontierIntegral(quantizer="kmeans")}


def seeds(*shifts, first=1):
    return [normal(1000, 4, seed=seed) + shift for seed, shift in enumerate(shifts, first)]


def test_a_row_has_the_mean_of_the_runs_and_its_error():
    runs, metrics = seeds(0.2, 0.5, 0.8), K_MEANS | {"fd": "fd", "prdc": "prdc", "prd": PRD()}
    table = compare(REAL, {"ours": Runs(*runs), "base": LATENTS + 1}, metrics=metrics)
    alone = compare(REAL, dict(enumerate(runs)), metrics=metrics)
    assert list(table.runs["ours"][1].values())[:3] == list(alone.reports[1].values())[:3]
    row, each = table.to_pandas().loc["ours"], alone.to_pandas()
    for name in ("fi", "fd", "recall", "prd F8"):
        assert row[name] == pytest.approx(each[name].mean())
        assert row[f"{name}_stderr"] == pytest.approx(each[name].sem(), rel=0.02)
    assert table.reports["ours"]["fd"].value == pytest.approx(row["fd"])
    assert "ours has 3" in str(table)
    assert [run["fd"] for run in table.to_dict()["runs"]["ours"]] == each["fd"].sort_index().tolist()


def test_a_difference_of_widely_spread_runs_is_welchs():
    table = compare(REAL, {"a": Runs(*seeds(0.2, 0.5, 0.8)), "b": Runs(*seeds(0.6, 1.1, first=5))}, metrics=K_MEANS)
    values = [[run["fi"].value for run in table.runs[model]] for model in "ab"]
    assert table.difference("a", "b").p_value == pytest.approx(stats.ttest_ind(*values, equal_var=False)[1], abs=0.01)


def test_repeating_a_run_makes_nothing_surer():
    a, b = LATENTS + 0.4, OTHERS + 0.45
    once = compare(REAL, {"a": a, "b": b}, metrics=K_MEANS)
    thrice = compare(REAL, {"a": Runs(a, a, a), "b": Runs(b, b, b)}, metrics=K_MEANS)
    assert thrice.difference("a", "b").stderr == pytest.approx(once.difference("a", "b").stderr, rel=0.2)
    assert thrice.reports["a"]["fi"].stderr == pytest.approx(once.reports["a"]["fi"].stderr, rel=0.2)


def test_a_diverged_run_is_never_averaged_away():
    table, _ = noted(lambda: compare(REAL, {"a": Runs(LATENTS, OTHERS / 0), "b": OTHERS}, metrics=K_MEANS))
    assert (table.ranking, "not finite" in table.causes["a"]) == (["b"], True)
    assert np.isnan(table.difference("a", "b").p_value)


def test_a_list_of_runs_must_be_unpacked():
    with pytest.raises(TypeError, match="Unpack"):
        Runs([LATENTS, OTHERS])


def test_the_shell_takes_runs(shell):
    status, output, _ = shell("compare real --runs ours out/a out/b --model none --metrics fd --json -")
    assert (status, len(json.loads(output)["runs"]["ours"])) == (0, 2)
