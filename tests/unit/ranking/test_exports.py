"""The table as Markdown, LaTeX, a data frame, JSON and a page."""

import base64
import io
import json
import re
import shutil
import subprocess
from html.parser import HTMLParser
from pathlib import Path

import numpy as np
import pytest
import torch
from markdown_it import MarkdownIt
from PIL import Image
from torch.utils.data import TensorDataset

from tests.helpers.images import write_images
from tests.helpers.kinds import normal, noted
from torchmetrics_frontier import MAUVE, Features, FrontierIntegral, compare

REAL, LATENTS, TRAIN = normal(3, 300, 6)
NAMES = ["a_b & 5%", "[x]*|<b>y</b>`$1$`", r"\end{tabular} ^~#", "λ=0.5 -- ≤ é", "<script>alert(1)</script>\n{{ 7 }}"]
K_MEANS = FrontierIntegral(quantizer="kmeans")


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags, self.texts = [], []
        self.feed(text)

    def handle_starttag(self, tag, attrs):
        self.tags.append((tag, dict(attrs)))

    def handle_data(self, data):
        self.texts.append(data.strip())

    def pictures(self):
        images = (attributes for tag, attributes in self.tags if tag == "img")
        return {a["alt"]: Image.open(io.BytesIO(base64.b64decode(a["src"].split(",")[1]))) for a in images}


@pytest.fixture(scope="module")
def table():
    models = {name: LATENTS + place / 3 for place, name in enumerate(NAMES)} | {"broken_1": LATENTS / 0}
    return noted(lambda: compare(REAL, models, metrics=[K_MEANS, "fd", "kid", "prdc"]))[0]


def test_markdown_keeps_names_as_text_and_has_the_best_in_bold(table):
    page = Page(MarkdownIt("commonmark").enable("table").render(table.to_markdown()))
    assert {name.replace("\n", " ") for name in NAMES} <= set(page.texts)
    assert [tag for tag, _ in page.tags].count("td") == 6 * 9
    assert f"**{table.reports[NAMES[0]]['fi'].value:.4f}** ±" in table.to_markdown().splitlines()[2]
    assert "**" not in table.to_markdown().splitlines()[6]


@pytest.mark.skipif(not shutil.which("pdflatex") or not shutil.which("pdftotext"), reason="needs LaTeX and Poppler")
def test_latex_compiles_and_shows_the_names(table, tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs}\usepackage[a2paper]{geometry}\begin{document}"
    (tmp_path / "a.tex").write_text(f"{preamble}\n{table.to_latex()}\\end{{document}}", encoding="utf-8")
    subprocess.check_output(["pdflatex", "-halt-on-error", "a.tex"], cwd=tmp_path)
    text = subprocess.check_output(["pdftotext", "-layout", "a.pdf", "-"], cwd=tmp_path, text=True)
    for shown in ("b & 5%", "[x]*|<b>y</b>", r"\end{tabular}", "λ=0.5 -- ≤", "not scored", "±"):
        assert shown.replace(" ", "") in text.replace(" ", "")


def test_the_data_frame_has_plain_numbers_in_order(table):
    frame = table.to_pandas()
    assert frame.index.tolist() == [*table.ranking, "broken_1"]
    assert frame.loc[NAMES[1], ["fi_stderr", "coverage"]].tolist() == [
        table.reports[NAMES[1]]["fi"].stderr,
        table.reports[NAMES[1]]["prdc"].coverage,
    ]


@pytest.mark.parametrize("unit", [1e-4, 1, 1e3])
def test_distances_keep_their_digits_in_any_units(unit):
    table = compare(unit * REAL, {"near": unit * LATENTS, "far": unit * (LATENTS + 1)}, metrics="fd")
    printed = [float(line.split()[1]) for line in str(table).splitlines()[1:3]]
    assert printed == pytest.approx(table.to_pandas()["fd"].tolist(), rel=0.01)


def test_a_diverged_model_costs_the_others_neither_digits_nor_their_place():
    real, near, far = normal(3, 300, 4, seed=2)
    table = compare(real, {"diverged": 100 * far, "a": near, "b": near + 0.2}, metrics=["kid", "fd"])
    printed = [[float(cell) for cell in line.split()[1:3]] for line in str(table).splitlines()[1:4]]
    assert table.ranking == ["a", "b", "diverged"]
    assert printed == pytest.approx(table.to_pandas()[["kid", "fd"]].to_numpy(), rel=0.01)
    assert r"\cdot 10^{9}" in table.to_latex()


def test_the_page_keeps_names_as_text_and_needs_no_network(table, tmp_path):
    table.to_html(tmp_path / "new/page.html")
    text = (tmp_path / "new/page.html").read_text(encoding="utf-8")
    page = Page(text)
    assert {name.replace("\n", " ") for name in NAMES} <= set(page.texts)
    assert "script" not in dict(page.tags)
    assert not re.search(r"https?:|url\(|\bnan\b", text)
    assert [tag for tag, _ in page.tags].count("polyline") == 5
    assert table.reports[NAMES[2]]["fi"].verdict in page.texts
    assert "not scored: 0 of 300 real and 300 of 300 fake rows are not finite." in page.texts


def test_the_page_shows_the_right_files_also_for_saved_features(shell):
    Image.new("RGB", (8, 8), "white").save("real/white.png")
    for index in range(12):
        shutil.copy(f"out/b/{index:05}.png", f"out/a/copy{index}.png")
    assert shell("extract real real.npz --model none")[0] == 0
    line = "compare real.npz out/a --train out/b --html a.html --json a.json --latex a.tex --markdown a.md --figures f"
    assert shell(line)[0] == 0
    pictures = Page(Path("a.html").read_text(encoding="utf-8")).pictures()
    examples = json.loads(Path("a.json").read_text())["examples"]["out/a"]
    for pair in examples["copied"]:
        assert pair["fake"] == f"copy{int(pair['train'][:5])}.png"
        assert np.array_equal(pictures[pair["fake"]], Image.open(f"out/b/{pair['train']}"))
    missed = set(examples["missed"]) - set(examples["invented"]) - {pair["train"] for pair in examples["copied"]}
    assert all(np.array_equal(pictures[name], Image.open(f"real/{name}")) for name in missed)
    assert (len(missed) > 3, len(Path("a.json").read_text().splitlines()) < 150) == (True, True)
    assert {file.name for file in Path("f").iterdir()} == {"comparison.png", "examples_1_out_a.png"}
    assert "out/a (copies)" in Path("a.tex").read_text(encoding="utf-8")


def test_a_file_that_has_changed_since_is_named_but_not_shown(tmp_path):
    features = Features.extract(write_images(tmp_path / "real", 12))
    for file in (tmp_path / "real").iterdir():
        Image.new("RGB", (8, 8)).save(file)
    page = Page(compare(features[2:], {"a": Features(torch.rand(12, 3, 8, 8))}, metrics=K_MEANS).to_html())
    assert (page.pictures(), len([text for text in page.texts if text.endswith(".png")])) == ({}, 8)


def test_the_page_shows_texts_and_the_items_of_a_data_set():
    real, fake = ([f"<i>{word * count}</i>" for count in range(1, 21)] for word in ("é", "字b"))
    page = Page(compare(real, {"a": fake}, feature=lambda texts: torch.tensor([[len(t) / 9] for t in texts])).to_html())
    assert (len({*real, *fake} & set(page.texts)), "i" in dict(page.tags)) == (16, False)
    images = torch.rand(2, 20, 1, 80, 160)
    page = Page(compare(TensorDataset(images[0], torch.arange(20)), {"a": images[1]}, metrics=K_MEANS).to_html())
    assert [picture.size for picture in page.pictures().values()] == [(112, 56)] * 16


@pytest.mark.parametrize("first", [K_MEANS, MAUVE(), "fd"], ids=["fi", "mauve", "fd"])
def test_a_model_that_copies_is_never_best(first):
    table = compare(REAL, {"copier": TRAIN, "honest": LATENTS + 0.3}, metrics=first, train=TRAIN)
    assert (table.best, table.to_dict()["ranking"], table.tied_with_best) == ("honest", ["honest", "copier"], [])
    assert [label.get_text() for label in table.plot()[1][0].get_yticklabels()] == ["honest", "copier\n(100% copies)"]
    assert "**" not in table.to_markdown().splitlines()[3]


@pytest.mark.filterwarnings("error")
def test_any_names_work_in_json_and_figures(tmp_path):
    names = [np.int64(4000), np.float32(0.5), "x" * 75 + "a" + "x" * 75, "x" * 75 + "b" + "x" * 75, "拡散モデル"]
    table = compare(REAL, {name: LATENTS + place / 4 for place, name in enumerate(names)}, metrics=K_MEANS)
    summary = json.loads(json.dumps(table.to_dict()))
    assert summary["ranking"] == list(summary["reports"]) == list(map(str, names))
    figure, (values, curves) = table.plot()
    figure.savefig(tmp_path / "a.png")
    assert len({label.get_text() for label in values.get_yticklabels()}) == 5
    assert curves.get_legend().get_window_extent().width < curves.get_window_extent().width


def test_a_model_that_cannot_be_read_gets_a_row_with_the_cause(shell, tmp_path):
    Path("out/a/00007.png").write_bytes(b"not an image")
    Path("out/empty").mkdir()
    np.save("narrow.npy", LATENTS)
    models = {name: name for name in ("out/a", "out/empty", "narrow.npy", "out/b")}
    table, (note,) = noted(lambda: compare("real", models, metrics=[K_MEANS, "fd"]))
    assert (table.ranking, table.reports["out/b"]["fd"].num_fake) == (["out/b"], 60)
    for model, cause in {"out/a": "00007.png", "out/empty": "holds no images", "narrow.npy": "width 6"}.items():
        assert all(cause in text for text in (table.causes[model], note, str(table), table.to_html()))
    (status, output, errors), _ = noted(lambda: shell("compare real out/empty out/a out/b --model none"))
    assert (status, "00007.png" in output, "scored: out/empty, out/a" in errors) == (1, True, True)
