"""Tables of mixed columns, in frames and files and through every interface."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow
import pytest
import torch

from benchmarks.planted import DAY, customers
from tests.helpers.kinds import FI, noted
from tests.helpers.states import loaded, saved
from torchmetrics_frontier import CopyRate, Features, FrontierIntegral, compare, explain, functional
from torchmetrics_frontier.extractors import TableFeatures

REAL, GOOD = customers(600, 0), customers(600, 1)
FAKE = GOOD.assign(income=GOOD["income"].clip(upper=30_000))
ENCODING = TableFeatures(REAL)
ROWS = ENCODING(FAKE)


def test_a_fault_is_found_in_any_units_and_order():
    def otherwise(table):
        return table.assign(income=table["income"] / 7e5 - 1, age=table["age"] * 12, joined=table["joined"] + 99 * DAY)

    assert TableFeatures(otherwise(REAL).iloc[::-1, ::-1])(otherwise(FAKE)).equal(ROWS)
    assert FI.expected(REAL, FAKE) > 0.01 > FI.expected(REAL, GOOD)


@pytest.mark.parametrize(
    "convert",
    [
        pd.DataFrame.convert_dtypes,
        pyarrow.table,
        lambda table: table.astype(object),
        lambda table: table.astype(str),
        lambda table: table.astype({"plan": "category", "age": "float32", "rating": "category", "is retired": int}),
        lambda table: table.assign(
            joined=table["joined"].dt.date, **{"is retired": np.where(table["is retired"], "yes", "no")}
        ),
        lambda table: table.assign(joined=table["joined"].dt.tz_localize("Asia/Tokyo")),
        lambda table: table.assign(customer_id=range(len(table))).set_axis(range(len(table), 0, -1)),
    ],
)
def test_any_dtypes_give_the_same_rows(convert):
    assert ENCODING(convert(FAKE)).equal(ROWS)


def test_float32_moves_no_frequent_value():
    real = pd.DataFrame({"rate": np.where(GOOD["age"] > 30, 0.19, GOOD["score"])})
    assert (TableFeatures(real)(real) - TableFeatures(real)(real.astype("float32"))).abs().max() < 0.0011
    assert explain(real, real.astype("float32")) == []


SAVED = {
    "plain": FAKE.to_csv(index=False),
    "with its index": FAKE.set_axis(FAKE.index % 100).to_csv(),
    "German": FAKE.to_csv(sep=";", decimal=",", date_format="%d.%m.%Y", index=False),
    "tabs and American dates": FAKE.to_csv(sep="\t", date_format="%m/%d/%Y", na_rep="N/A", index=False),
    "a BOM and named months": "\ufeff" + FAKE.to_csv(date_format="%b %d, %Y", lineterminator="\r\n", index=False),
    "a title and empty rows": f"Customers, 2024{',' * 13}\n\n"
    + FAKE.to_csv(index=False).replace("\n", f"\n{',' * 14}\n\n", 9),
    "a hint for Excel": "sep=;\n" + FAKE.to_csv(sep=";", index=False),
    "currency": FAKE.assign(income=FAKE["income"].map("${:,.2f}".format, na_action="ignore")).to_csv(index=False),
}


@pytest.mark.parametrize("form", SAVED)
def test_a_csv_as_people_save_it_gives_the_clean_rows(form, tmp_path):
    (tmp_path / "a.csv").write_text(SAVED[form], encoding="utf-8", newline="")
    assert Features.extract(tmp_path / "a.csv", ENCODING).rows.equal(ROWS)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("a,b\n01/02/2024,1\n03/02/2024,2\n", "'01/02/2024'.*day or the month"),
        ("a;b\n1.234;1\n2.345;2\n", "'1.234'.*thousands"),
        ("a,a\n1,2\n", r"several named \['a'\]"),
        ("a,b\n1,2\n3,4\n5\n7,8\n", "Expected 2 columns"),
        ("a,b\nx,2\ny,4\nTotal,6\n", "'Total'"),
        ("a,b\n1,2\na,b\n3,4\n", "header among its rows"),
        ("x,1\ny,1\nx,2\n", "no row that names"),
        ("a,b\n", "no rows"),
        ("a,b\n" + "".join(f"{n},1\n" for n in range(40)) + "#DIV/0!,1\n", "'#DIV/0!' among its numbers"),
        (",".join(f"c{n}" for n in range(501)) + "\n" + "1," * 500 + "1\n", "500 columns"),
    ],
    ids=lambda value: value[:20],
)
def test_an_ambiguous_csv_names_the_cause(text, cause, tmp_path):
    (tmp_path / "a.csv").write_text(text)
    with pytest.raises(ValueError, match=cause):
        TableFeatures(tmp_path / "a.csv")


@pytest.mark.parametrize(
    ("fake", "cause"),
    [
        (FAKE.drop(columns="age"), r"lacks \['age'\]"),
        (FAKE.assign(note="x"), r"real table lacks \['note'\]"),
        (FAKE.assign(joined=45_000), "'joined'.*'45000'.*dates"),
        (FAKE.assign(age=["many", *FAKE["age"][1:]]), "'age'.*'many'.*numbers"),
    ],
)
def test_a_column_that_does_not_fit_is_named(fake, cause):
    with pytest.raises(ValueError, match=cause):
        FI.expected(REAL, fake)


@pytest.mark.parametrize(
    ("name", "values"),
    [
        ("customer_id", lambda first: np.arange(600) // 3 * 1000 + first),
        ("number", lambda first: np.arange(600) + first),
        ("email", lambda first: [f"{n + first}@example.org" for n in range(600)]),
    ],
)
def test_an_id_is_left_out_and_named(name, values):
    real, fake = REAL.assign(**{name: values(0)}), FAKE.assign(**{name: values(10**6)})
    table, (note,) = noted(lambda: compare(real, {"a": fake}, metrics="fd"))
    assert (name in note, name in table.origin) == (True, True)
    assert TableFeatures(real, ignore=[name])(fake).equal(ROWS)
    assert table.reports == compare(REAL, {"a": FAKE}, metrics="fd").reports


def test_the_page_shows_no_column_that_was_left_out():
    real, fake = (table.assign(email=[f"{n}@example.org" for n in range(600)]) for table in (REAL, FAKE))
    page = noted(lambda: compare(real, {"a": fake}, metrics="mauve", train=GOOD.assign(email=real["email"])))[
        0
    ].to_html()
    assert ("plan: basic" in page, "example.org" in page) == (True, False)


def test_amounts_and_codes_of_few_values_are_no_ids():
    rng = np.random.default_rng(0)
    assert not TableFeatures(
        REAL.assign(paid=rng.integers(10**9, size=600), store_id=rng.integers(9, size=600))
    ).ignored


@pytest.mark.parametrize("change", [{"plan": "gold"}, {"age": np.nan}, {"is retired": 0.4}, {"height": np.inf}])
def test_what_the_real_table_never_has_counts_against_the_model(change):
    assert FI.expected(REAL, GOOD.assign(**change), blur=False) > 0.9


@pytest.mark.parametrize("form", ["timestamps", "texts", "durations"])
def test_times_of_day_are_compared_and_survive_a_file(form, tmp_path):
    def at(hours, table):
        moments = table["joined"] + pd.to_timedelta(np.random.default_rng(0).uniform(*hours, 600).round(1), "h").round(
            "s"
        )
        forms = {
            "timestamps": moments.dt.tz_localize("Asia/Tokyo"),
            "texts": moments.dt.strftime("%H:%M"),
            "durations": moments - table["joined"],
        }
        return table[["age"]].assign(at=forms[form])

    real, fake = at((9, 17), REAL), at((0, 23), GOOD)
    (finding,) = explain(real, fake)
    assert (finding.subject, ":00" in finding.sentence, FI.expected(real, fake) > 0.1) == (("at",), True, True)
    fake.to_csv(tmp_path / "a.csv")
    assert FI.expected(real, tmp_path / "a.csv") == FI.expected(real, fake)


def test_codes_that_are_declared_as_categories_stay_such():
    real = pd.DataFrame(
        {"code": pd.Categorical([*map(str, range(400, 440)), "V57"] * 30), "smokes": ["yes", "no", "no"] * 410}
    )
    fake = real.assign(code=real["code"].astype(str).replace("V57", "K1A"), smokes=real["smokes"] == "yes")
    assert [finding.subject for finding in explain(real, fake)] == [("code",)]


def test_a_model_of_another_kind_gets_a_row_with_the_cause():
    table, _ = noted(
        lambda: compare(REAL, {"a": GOOD, "b": GOOD.assign(plan=[[1]] * 600), "c": ["text"] * 60}, metrics="fd")
    )
    assert (table.ranking, "'plan'" in table.causes["b"]) == (["a"], True)


def test_copies_with_moved_dates_are_found():
    moved = REAL[:300].assign(joined=REAL["joined"] + 3 * DAY)
    metric = CopyRate(REAL)
    FI.feed(metric.update, customers(600, 2), pd.concat([moved, GOOD[:300]]))
    assert metric.compute() == pytest.approx(0.5, abs=0.03)
    assert metric.compute() == functional.copy_rate(customers(600, 2), pd.concat([moved, GOOD[:300]]), train=REAL)


def test_every_interface_agrees_and_the_encoding_is_saved(shell):
    REAL.to_parquet("real.parquet")
    FAKE.to_csv("fake.csv.gz", index=False)
    expected = FI.expected(REAL, FAKE)
    assert loaded(FrontierIntegral(), saved(FI.fed(REAL, FAKE, feature=ENCODING))).compute() == expected
    assert shell("extract real.parquet real.npz")[0] == 0
    assert TableFeatures("real.npz")(FAKE).equal(ROWS)
    assert FI.expected("real.npz", FAKE) == expected
    for reference in ("real.npz", "real.parquet"):
        summary = json.loads(shell(f"compare {reference} fake.csv.gz --json - --html a.html")[1])
        assert summary["reports"]["fake.csv.gz"]["fi"]["value"] == expected
    finding = summary["findings"]["fake.csv.gz"][0]
    assert finding["sentence"].startswith("income: the model never exceeds 30,000")
    assert finding["sentence"] in Path("a.html").read_text(encoding="utf-8")
    assert finding["sentence"] in shell("compare real.parquet fake.csv.gz")[1]
    assert "never exceeds" not in shell("compare real.parquet fake.csv.gz --ignore income")[1]
    with pytest.raises(ValueError, match="different extractors"):
        compare("real.npz", {"a": Features.extract(FAKE, TableFeatures(GOOD))})


def test_a_frame_with_numbered_columns_is_an_array():
    real, fake = FI.data()
    assert FI.expected(pd.DataFrame(real.numpy()), pd.DataFrame(fake.numpy())) == FI.expected(real, fake)


def test_a_column_of_texts_is_chosen_by_its_field(tmp_path):
    pd.DataFrame({"prompt": "p", "answer": ["One, two.", None, "Three\nlines", "None"]}).to_csv(
        tmp_path / "a.csv", index=False
    )
    lengths = Features.extract(tmp_path / "a.csv", lambda texts: torch.tensor([*map(len, texts)]), field="answer")
    assert lengths.rows.tolist() == [9, 0, 11, 4]
