"""Tables and texts with one known fault each. They were written before `explain` was."""

import json
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

#: A folder with train.csv.gz, real.csv.gz and the synthesizers' files of the Adult census data.
ADULT = os.environ.get("ADULT")
#: The file of texts that `benchmarks.published_mauve` reads.
WIKITEXT = os.environ.get("WIKITEXT")
DAY = pd.Timedelta(days=1)


class Fault(NamedTuple):
    """A finding is about it if its subject, or for texts any part of that, has all of one set of `subjects`."""

    plant: Callable[[Any, np.random.Generator], Any]
    subjects: tuple[set[str], ...]

    def is_in(self, subject: tuple[str, ...], of_texts: bool = False) -> bool:
        said = " ".join(subject).lower() if of_texts else subject
        return any(all(word in said for word in wanted) for wanted in self.subjects)


def adult(name: str) -> pd.DataFrame:
    return pd.read_csv(Path(ADULT, f"{name}.csv.gz"))


def with_ids_dates_and_gaps(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
    n = len(table)
    hired = pd.Timestamp("2024-01-01") - rng.integers(1, 40 * table["age"]) * DAY
    return table.assign(
        customer_id=rng.choice(10**7, n, replace=False),
        hired=hired,
        reviewed=hired + rng.integers(1, 400, n) * DAY,
        salary=(rng.lognormal(7, 0.4, n) * table["education-num"]).round(2).mask(rng.random(n) < 0.1),
    )


def customers(n: int, seed: int) -> pd.DataFrame:
    """A table of 15 columns that needs no file."""
    rng = np.random.default_rng(seed)
    age, plan = rng.integers(18, 85, n), rng.choice(["basic", "plus", "family"], n, p=[0.6, 0.3, 0.1])
    income, joined = (
        rng.lognormal(9.5 + age / 80, 0.4).round(2),
        pd.Timestamp("2020-01-01") + rng.integers(1500, size=n) * DAY,
    )
    return pd.DataFrame(
        {
            "age": age,
            "plan": plan,
            "income": np.where(rng.random(n) < 0.08, np.nan, income),
            "joined": joined,
            "last order": joined + rng.integers(1, 300, n) * DAY,
            "is retired": (age > 62) & (rng.random(n) < 0.8),
            "children": rng.poisson(0.4 + 2 * (plan == "family")),
            "city": np.char.add("city ", rng.zipf(1.5, n).clip(max=300).astype(str)),
            "refunds": np.where(rng.random(n) < 0.85, 0, rng.exponential(40, n)).round(2),
            "spent": (income * rng.beta(2, 60, n)).round(2),
            "visits": rng.negative_binomial(3, 0.2, n),
            "rating": rng.choice(5, n, p=[0.05, 0.05, 0.15, 0.35, 0.4]) + 1,
            "channel": rng.choice(["web", "shop", "phone", None], n, p=[0.55, 0.3, 0.1, 0.05]),
            "height": rng.normal(171, 9, n).round(1),
            "score": rng.normal(size=n),
        }
    )


def _changed(column: str, share: float, values: Callable[[pd.DataFrame, np.random.Generator], Any]) -> Any:
    def plant(table: pd.DataFrame, rng: np.random.Generator) -> pd.DataFrame:
        return table.assign(**{column: np.where(rng.random(len(table)) < share, values(table, rng), table[column])})

    return plant


def _of_column(column: str, share: float, values: Callable[[pd.DataFrame, np.random.Generator], Any]) -> Fault:
    return Fault(_changed(column, share, values), ({column},))


def _shuffled(column: str) -> Callable[[pd.DataFrame, np.random.Generator], Any]:
    return lambda table, rng: rng.permutation(table[column].to_numpy())


#: For Adult with ids, dates and gaps.
TABLE_FAULTS = {
    "salaries clipped at their 90th percentile": _of_column(
        "salary", 1, lambda t, _: t["salary"].clip(upper=t["salary"].quantile(0.9))
    ),
    "ages that are not whole": _of_column("age", 1, lambda t, rng: t["age"] + rng.uniform(-0.5, 0.5, len(t))),
    "gaps filled with the median": _of_column("salary", 1, lambda t, _: t["salary"].fillna(t["salary"].median())),
    "an unseen category in 3%": _of_column("workclass", 0.03, lambda *_: "Freelance"),
    "no divorced people": Fault(lambda t, _: t[t["marital-status"] != "Divorced"], ({"marital-status"},)),
    "sex shuffled": _of_column("sex", 1, _shuffled("sex")),
    "years of education shuffled in 15%": _of_column("education-num", 0.15, _shuffled("education-num")),
    "a review before the hiring in 5%": Fault(
        _changed("reviewed", 0.05, lambda t, _: t["hired"] - 20 * DAY), ({"hired", "reviewed"},)
    ),
    "weights 10% too large": _of_column("fnlwgt", 1, lambda t, _: (1.1 * t["fnlwgt"]).round()),
    "negative capital losses in 2%": _of_column("capital-loss", 0.02, lambda t, rng: -rng.integers(1, 50, len(t))),
}
#: For `customers`. These were run only once `explain` was finished.
OTHER_TABLE_FAULTS = {
    "incomes rounded to thousands": _of_column("income", 1, lambda t, _: t["income"].round(-3)),
    "heights that spread too little": _of_column("height", 1, lambda t, _: (171 + 0.8 * (t["height"] - 171)).round(1)),
    "spending unrelated to income": _of_column("spent", 1, _shuffled("spent")),
    "retired at any age in 10%": _of_column("is retired", 0.1, _shuffled("is retired")),
    "only the 20 largest cities": Fault(lambda t, _: t[t["city"].str[5:].astype(int) <= 20], ({"city"},)),
    "gaps only among the young": _of_column("channel", 1, lambda t, _: t["channel"].fillna("web").mask(t["age"] < 21)),
}


def human_texts() -> list[str]:
    return [record["reference_text"].strip() for record in json.loads(Path(WIKITEXT).read_text(encoding="utf-8"))]


def _of_texts(share: float, change: Callable[[str], str], *subjects: str) -> Fault:
    return Fault(
        lambda texts, rng: [change(text) if rng.random() < share else text for text in texts],
        tuple({subject} for subject in subjects),
    )


def _in_the_middle(phrase: str) -> Callable[[str], str]:
    return lambda text: text.replace(" the ", f" {phrase} the ", 1)


TEXT_FAULTS = {
    "an opening in 15%": _of_texts(0.15, lambda text: f"Certainly! {text}", "certainly"),
    "a phrase in 10%": _of_texts(0.1, _in_the_middle("it is worth noting that"), "worth noting"),
    "cut to 40 words": _of_texts(1, lambda text: " ".join(text.split()[:40]), "length"),
    "a loop in 10%": _of_texts(0.1, lambda text: text + f" {' '.join(text.split()[-8:])}" * 8, "repetition"),
    "bold type in 10%": _of_texts(0.1, lambda text: text.replace(" was ", " **was** ", 1), "bold", "**"),
}
#: These were run only once `explain` was finished.
OTHER_TEXT_FAULTS = {
    "a closing sentence in 8%": _of_texts(
        0.08, lambda text: f"{text} Let me know if you need anything else.", "let me know"
    ),
    "all in lower case in 20%": _of_texts(0.2, str.lower, "lower", "capital"),
    "no digits": _of_texts(1, lambda text: "".join(sign for sign in text if not sign.isdigit()), "digit"),
    "one text in 10%": _of_texts(0.1, lambda _: "I am sorry, but I cannot continue this.", "sorry", "duplicate"),
}
