"""Findings for tables and texts with known faults."""

import json

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

from benchmarks.planted import DAY, customers
from tests.helpers.kinds import noted
from torchmetrics_frontier import compare, explain
from torchmetrics_frontier.explaining.findings import Sides

REAL, GOOD = customers(2000, 0), customers(2000, 1)
SOME = np.arange(2000) % 10 == 0


def texts(n, seed):
    rng, words = np.random.default_rng(seed), [f"{a}{b}{c}" for a in "bdfgklmn" for b in "aeiou" for c in "prst"]
    weights = 1 / np.arange(5, 165)
    return [
        " ".join(rng.choice(words, rng.integers(20, 60), p=weights / weights.sum())).capitalize() + "."
        for _ in range(n)
    ]


HUMAN, SAMPLED = texts(500, 0), texts(500, 1)


@pytest.mark.parametrize(
    ("fake", "subject", "words"),
    [
        (
            GOOD.assign(age=GOOD["age"].clip(upper=70)),
            ("age",),
            f"never exceeds 70, but {(REAL['age'] > 70).mean():.0%} of",
        ),
        (GOOD.assign(age=GOOD["age"] + GOOD["score"] / 9), ("age",), "whole number in no generated row"),
        (
            GOOD.assign(visits=GOOD["visits"].mask(SOME)),
            ("visits",),
            "missing in 10% of generated rows and no real one",
        ),
        (GOOD.assign(plan=GOOD["plan"].mask(SOME, "gold")), ("plan",), "gold is in 10% of generated rows"),
        (GOOD[GOOD["plan"] != "family"], ("plan",), "family is in no generated row"),
        (GOOD.assign(joined=GOOD["joined"] + DAY / 7), ("joined",), "no time of day"),
        (
            GOOD.assign(**{"last order": GOOD["last order"].mask(SOME, GOOD["joined"] - DAY)}),
            ("joined", "last order"),
            "last order is before joined in 10%",
        ),
        (GOOD.assign(spent=GOOD["spent"].to_numpy()[::-1]), ("income", "spent"), "rank correlation"),
        (GOOD.assign(plan=GOOD["plan"].to_numpy()[::-1]), ("children", "plan"), "family"),
        (GOOD.assign(score=0), ("score",), "is exactly 0 in 100%"),
        (GOOD.assign(score=GOOD["score"].mask(SOME, np.inf)), ("score",), "is infinite in 10%"),
        (pd.concat([GOOD[:500]] * 4), ("duplicates",), "75% of generated rows"),
    ],
)
def test_one_fault_in_a_table_gives_one_finding(fake, subject, words):
    (finding,) = explain(REAL, fake)
    assert (finding.subject, str(finding)) == (subject, finding.sentence)
    assert words in finding.sentence


def test_findings_come_gravest_first_and_are_plain_data():
    found = explain(REAL, GOOD.assign(rating=5, visits=GOOD["visits"].mask(SOME)), ignore=["city"])
    assert [finding.subject for finding in found] == [("rating",), ("visits",)]
    assert json.loads(json.dumps(found[0].to_dict(), allow_nan=False))["subject"] == ["rating"]


def in_some(change, every=5):
    return [text if place % every else change(text) for place, text in enumerate(SAMPLED)]


@pytest.mark.parametrize(
    ("fake", "subject", "words"),
    [
        (
            in_some(lambda text: f"Certainly! {text}"),
            "Certainly!",
            '"Certainly!" begins 20% of generated texts and no real',
        ),
        (in_some(lambda text: text.replace(" ", " as you may well know ", 1)), "as you may well know", "is in 20%"),
        (in_some(lambda text: f"{text} 希望有帮助。"), "。", "ends 20%"),
        ([f"{a[:-1]} {b.lower()}" for a, b in zip(SAMPLED, texts(500, 2), strict=True)], "length", "more than"),
        (in_some(lambda text: text[:-1] + f" {text[-30:-1]}" * 4 + "."), "repetition", "20% of generated texts"),
        (in_some(lambda text: f"## {text}"), "headings", "begins with # in 20%"),
        (in_some(lambda text: ""), "empty", "20% of generated texts"),
        (in_some(lambda text: "I cannot."), "duplicates", 'The most frequent is "I cannot."'),
        ([text[:-1] for text in SAMPLED], "unfinished", "100% of generated texts"),
        ([f" {text}" for text in SAMPLED], "leading space", "100% of generated texts"),
        (SAMPLED[:100] * 5, "duplicates", "100% of generated texts"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_one_fault_in_texts_gives_one_finding(fake, subject, words):
    (finding,) = explain(HUMAN, fake)
    assert subject in finding.subject[0]
    assert words in finding.sentence


@pytest.mark.parametrize("every", [1, 2])
def test_a_collapse_onto_one_sample_is_found(every):
    assert 'The most frequent is "No."' in explain(HUMAN, in_some(lambda _: "No.", every))[0].sentence
    collapsed = GOOD.iloc[np.where(np.arange(2000) % every, np.arange(2000), 0)]
    assert ("duplicates",) in [finding.subject for finding in explain(REAL, collapsed)]
    assert explain(["yes", "no"] * 150, ["cat", "dog"] * 150)


def test_other_rare_categories_are_found():
    def cities(prefix, seed):
        return pd.DataFrame(
            {"city": np.char.add(prefix, np.random.default_rng(seed).integers(300, size=600).astype(str))}
        )

    assert "never makes" in explain(cities("city ", 0), cities("junk ", 1))[0].sentence
    assert sum(bool(explain(cities("city ", 0), cities("city ", seed))) for seed in range(1, 21)) <= 1


def test_an_opening_is_not_taken_for_what_it_displaces():
    found = explain(
        [text.lower() for text in HUMAN], [t.lower() if n % 4 else f"As an AI, {t}" for n, t in enumerate(SAMPLED)]
    )
    assert found[0].subject == ("As an AI,",)


def test_two_faults_of_all_texts_are_both_found():
    subjects = {finding.subject[0] for finding in explain(HUMAN, in_some(lambda text: f"Sure: {text} 😀", 1))}
    assert subjects >= {"Sure:", "emoji"}


def test_equal_sides_seldom_give_a_finding():
    found = [explain(customers(300, seed), customers(500, 100 + seed)) for seed in range(20)]
    found += [explain(texts(150, seed), texts(300, 100 + seed)) for seed in range(20)]
    assert sum(map(bool, found)) <= 2


def test_rows_that_both_sides_repeat_are_no_finding():
    assert explain(pd.concat([REAL[:400]] * 5), pd.concat([GOOD[:400]] * 5)) == []


@pytest.mark.parametrize("counts", [(0, 12), (30, 9), (50, 50), (100, 0)])
def test_the_exact_test_is_fishers(counts):
    table = [[counts[0], 100 - counts[0]], [counts[1], 300 - counts[1]]]
    tails = [stats.fisher_exact(table, side).pvalue for side in ("less", "greater")]
    assert Sides(100, 300).p_value(counts) == pytest.approx(min(1, 2 * min(tails)))


def test_odd_columns_and_texts_do_no_harm():
    odd = pd.DataFrame({"none": np.nan, "one": 1.0, "flag": True, "far": [np.inf, 0] * 20, "day": pd.Timestamp(0)})
    assert (explain(odd, odd), explain([""] * 20, [" "] * 20)) == ([], [])
    assert {finding.subject for finding in explain(odd, odd.assign(none=2, one=np.nan))} == {("none",), ("one",)}
    assert noted(lambda: explain(HUMAN, SAMPLED[:3]))[1] == [
        "Nothing can be found, since a side has fewer than 10 samples."
    ]


@pytest.mark.parametrize("sides", [(REAL, HUMAN), (HUMAN, REAL), (torch.zeros(20, 2),) * 2])
def test_other_samples_are_refused(sides):
    with pytest.raises(TypeError, match="two tables or two lists of strings"):
        explain(*sides)


def test_compare_shows_the_findings_for_texts_in_files(tmp_path):
    (tmp_path / "a.txt").write_text("\n".join(in_some(lambda text: f"<b>Hi</b> {text}")))
    table = compare(
        HUMAN,
        {"a": tmp_path / "a.txt"},
        feature=lambda batch: torch.tensor([[len(t) / 9] for t in batch]),
        metrics="fd",
    )
    (finding,) = table.findings["a"]
    assert (finding.sentence in str(table), "<b>Hi" in table.to_html()) == (True, False)
