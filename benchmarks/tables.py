"""The value and the findings for tables and texts, beside SDMetrics' quality report and mostlyai-qa.

Most parts need the folder $ADULT, and those on texts the file $WIKITEXT.
"""

import argparse
import contextlib
import io
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks import planted
from benchmarks.measuring import in_turns, print_machine, row, table
from benchmarks.planted import adult, customers, with_ids_dates_and_gaps
from torchmetrics_frontier import compare, explain, functional

#: A peer finds a fault if it scores it below all of so many equal pairs, which chance does once in 20 times.
EQUAL_PAIRS = 19


def halves(whole, seed: int):
    order = np.random.default_rng(seed).permutation(len(whole))
    pick = (lambda some: whole.iloc[some]) if isinstance(whole, pd.DataFrame) else lambda some: [whole[i] for i in some]
    return pick(order[::2]), pick(order[1::2])


def richer_adult() -> pd.DataFrame:
    both = pd.concat([adult("real"), adult("train")], ignore_index=True)
    return with_ids_dates_and_gaps(both, np.random.default_rng(0))


def synthesizers() -> None:
    print(compare(adult("real"), {name: adult(name) for name in ("train", "synthpop", "ctgan", "gaussian_copula")}))


def invariance() -> None:
    real, fake = (with_ids_dates_and_gaps(adult(n), np.random.default_rng(s)) for s, n in enumerate(("real", "ctgan")))

    def in_other_units(frame):
        return frame.assign(age=frame["age"] * 365.25, salary=frame["salary"] / 1e6 - 3, fnlwgt=frame["fnlwgt"] / 7)

    table("tables", "value")
    equal = with_ids_dates_and_gaps(adult("train"), np.random.default_rng(2))
    row("`train`, with ids, dates and gaps", f"{functional.frontier_integral(real, equal):.4f}")
    with tempfile.TemporaryDirectory() as folder:
        real.to_parquet(parquet := Path(folder, "real.parquet"))
        fake.to_csv(csv := Path(folder, "fake.csv"), sep=";", decimal=",", date_format="%d.%m.%Y")
        forms = {
            "CTGAN, with the same": (real, fake),
            "in other units": (in_other_units(real), in_other_units(fake)),
            "in another order of columns": (real.iloc[:, ::-1], fake.sample(frac=1, axis=1, random_state=0)),
            "from Parquet and a German CSV": (parquet, csv),
        }
        for name, sides in forms.items():
            row(name, f"{functional.frontier_integral(*sides):.4f}")


def findings() -> None:
    suites = {
        "tables": (richer_adult(), planted.TABLE_FAULTS),
        "tables, set aside": (customers(6000, 0), planted.OTHER_TABLE_FAULTS),
        "texts": (planted.human_texts(), planted.TEXT_FAULTS),
        "texts, set aside": (planted.human_texts(), planted.OTHER_TEXT_FAULTS),
    }
    for title, (whole, faults) in suites.items():
        table(title, "place", "findings", "the first")
        for seed, (name, fault) in enumerate(faults.items()):
            real, fake = halves(whole, seed)
            found = explain(real, fault.plant(fake, np.random.default_rng(seed)))
            places = [n for n, one in enumerate(found, 1) if fault.is_in(one.subject, isinstance(whole, list))]
            row(name, places[0] if places else "none", len(found), found[0] if found else "")


def false_alarms(draws: int = 100) -> None:
    table("equal sides", "draws with a finding")
    adults, texts = richer_adult(), planted.human_texts()
    cases = {
        "Adult, 3,000 rows a side": lambda seed: halves(adults, seed),
        "Adult, 150 against 3,000": lambda seed: (halves(adults, seed)[0][:150], halves(adults, seed)[1]),
        "customers, 1,000": lambda seed: halves(customers(2000, seed), seed),
        "WikiText, 657": lambda seed: halves(texts, seed),
    }
    for name, case in cases.items():
        row(name, f"{np.mean([bool(explain(*case(seed))) for seed in range(draws)]):.0%}")


def sdmetrics(real: pd.DataFrame, fake: pd.DataFrame) -> float:
    from sdmetrics.reports.single_table import QualityReport

    kinds = {"M": "datetime", "b": "boolean", "i": "numerical", "f": "numerical"}
    columns = {name: {"sdtype": kinds.get(real[name].dtype.kind, "categorical")} for name in real}
    report = QualityReport()
    report.generate(real, fake, {"columns": columns}, verbose=False)
    return report.get_score()


def mostlyai_qa(real: pd.DataFrame, fake: pd.DataFrame) -> float:
    """Its accuracy in one and two columns. The rest of its report needs a model from the hub."""
    from mostlyai.qa import _accuracy as qa

    real, fake = (side.add_prefix("tgt::").reset_index(drop=True) for side in (real, fake))
    binned, bins = qa.bin_data(real, 10)
    sides = binned, qa.bin_data(fake, bins)[0]
    with contextlib.redirect_stderr(io.StringIO()):
        return np.mean(
            [part(*sides)["accuracy"].mean() for part in (qa.calculate_univariates, qa.calculate_bivariates)]
        )


def peers() -> None:
    whole, scores = richer_adult().drop(columns="customer_id"), (sdmetrics, mostlyai_qa)
    lowest = [min(score(*halves(whole, 100 + seed)) for seed in range(EQUAL_PAIRS)) for score in scores]
    table("planted fault", "FI", "its `p_value`", "SDMetrics finds it", "mostlyai-qa finds it")
    for seed, (name, fault) in enumerate(planted.TABLE_FAULTS.items()):
        real, fake = halves(whole, seed)
        fake = fault.plant(fake, np.random.default_rng(seed))
        report = compare(real, {"": fake}).reports[""]["fi"]
        by_peers = ("yes" if score(real, fake) < least else "no" for score, least in zip(scores, lowest, strict=True))
        row(name, f"{report.value:.4f}", f"{report.p_value:.3f}", *by_peers)


def speed() -> None:
    table("seconds, for rows a side of 15 columns", "value and findings", "`compare`", "SDMetrics' quality report")
    for n in (10_000, 100_000):
        real, fake = customers(n, 0), customers(n, 1).eval("height = height + 2")
        jobs = (
            lambda sides=(real, fake): (functional.frontier_integral(*sides), explain(*sides)),
            lambda real=real, fake=fake: compare(real, {"": fake}),
            lambda sides=(real, fake): sdmetrics(*sides),
        )
        row(f"{n:,}", *(f"{seconds:.2f}" for seconds in in_turns(*jobs)))


PARTS = {part.__name__: part for part in (synthesizers, invariance, findings, false_alarms, peers, speed)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="part", default=list(PARTS), help=f"any of {', '.join(PARTS)}")
    warnings.filterwarnings("ignore", "The columns .* are left out")
    print_machine()
    for part in parser.parse_args().parts:
        PARTS[part]()
