"""Several models against one reference, in Python and from a shell."""

import json
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pytest
import torch
from PIL import Image

from tests.kinds import FI, TWO_SAMPLE, normal, noted
from tests.test_sources import as_unit, random_pixels, write_images
from tests.tiny_models import text_model, vision_model
from torchmetrics_frontier import GILBO, MAUVE, PRD, CopyRate, Features, FrontierIntegral, cli, compare, functional
from torchmetrics_frontier.extractors import ImageFeatures, TextFeatures

REAL, LATENTS, OTHERS = normal(3, 1000, 4)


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


@pytest.fixture
def shell(tmp_path, monkeypatch, capsys):
    def run(line):
        capsys.readouterr()
        try:
            status = cli.main(line.split())
        except SystemExit as stop:
            status = stop.code
        return status, *capsys.readouterr()

    monkeypatch.chdir(tmp_path)
    for seed, name in enumerate(("real", "out/a", "out/b")):
        write_images(tmp_path / name, 60, seed)
    return run


def value_in(output, model, metric="fi"):
    return json.loads(output)["reports"][model][metric]["value"]


def test_the_shell_compare_and_the_class_agree(shell, tmp_path):
    (tmp_path / "vit").mkdir()
    extractor = ImageFeatures(vision_model("vit", tmp_path / "vit"), batch_size=32)
    assert shell("extract real val.npz --model vit")[0] == 0
    status, output, errors = shell(
        "compare val.npz out/a ./out/b --metrics fi mauve --json new/out.json --figures figs/"
    )
    assert (status, errors, output.splitlines()[1].split()[0]) == (0, "", "out/a")
    assert (tmp_path / "figs/comparison.png").exists()
    value = value_in((tmp_path / "new/out.json").read_text(), "./out/b")
    assert value == compare("real", {"b": "out/b"}, feature=extractor).reports["b"]["fi"].value
    assert value == FI.fed(as_unit(random_pixels(60)), as_unit(random_pixels(60, 2)), feature=extractor).compute()


def test_without_a_model_pixels_and_arrays_are_the_rows(shell):
    real, fake = as_unit(random_pixels(60)), as_unit(random_pixels(60, 1))
    np.save("real.npy", real.flatten(1))
    np.save("fake.npy", fake.flatten(1))
    assert shell("extract real pixels.npz --model none")[0] == 0
    for line, model in (
        ("real out/a --model none", "out/a"),
        ("pixels.npz out/a", "out/a"),
        ("real.npy fake.npy", "fake.npy"),
    ):
        assert value_in(shell(f"compare {line} --json -")[1], model) == FI.expected(real, fake)


def test_arrays_of_images_are_put_on_the_scale_of_the_pictures_beside_them(shell):
    np.save("first.npy", random_pixels(60, 1).transpose(0, 3, 1, 2))
    output = shell("compare real out/a first.npy --model none --json -")[1]
    assert value_in(output, "first.npy") == value_in(output, "out/a")
    assert shell("extract real real.npz --model none")[0] == 0
    assert shell("extract first.npy first.npz --model none --value-range 0 255")[0] == 0
    for reference, model in (("real.npz", "first.npy"), ("real", "first.npz")):
        assert value_in(shell(f"compare {reference} {model} --json -")[1], model) == value_in(output, "out/a")
    assert shell("extract first.npy bytes.npz --model none")[0] == 0
    assert "--value-range 0 255" in shell("compare real bytes.npz")[2]


def test_texts_take_the_model_and_length_of_the_saved_features(shell, tmp_path):
    extractor = TextFeatures(text_model("gpt2", tmp_path / "gpt2"), max_length=3, batch_size=32)
    real, fake = (
        [" ".join(words) for words in np.random.default_rng(0).choice([*pool], (60, 5))] for pool in ("abc", "ab")
    )
    (tmp_path / "real.txt").write_text("\n".join(real))
    (tmp_path / "fake.jsonl").write_text("\n".join(json.dumps({"prompt": "c", "out": text}) for text in fake))
    assert shell("extract real.txt real.npz --model gpt2 --max-length 3")[0] == 0
    output = shell("compare real.npz fake.jsonl --field out --metrics mauve --json -")[1]
    assert value_in(output, "fake.jsonl", "mauve") == functional.mauve(real, fake, feature=extractor, batch_size=32)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "required"),
        ("compare real", "required"),
        ("compare real out/a --metrics fid", "invalid choice"),
        ("compare real out/a --metrics prd", "curve"),
        ("compare real out/c", "no file or folder 'out/c'"),
        ("compare real out/a --device gpu", "--device gpu"),
        ("compare real texts.txt", "cannot be compared with texts"),
        ("compare texts.txt texts.txt --model none", "need a --model"),
        ("compare custom.npz out/a", "the function tanh"),
        ("compare real --json data.npz out/a", ".json file"),
        ("compare data.npz data.npz --model vit", "rows already"),
        ("extract real val", ".npz"),
        ("extract real data.npz --model none", "not overwritten"),
    ],
)
def test_a_mistake_is_one_line_and_a_status(shell, tmp_path, line, message):
    (tmp_path / "texts.txt").write_text("a")
    np.savez("data.npz", REAL)
    Features.extract(REAL, torch.tanh).save("custom.npz")
    status, output, errors = shell(line)
    assert (status in (1, 2), output, errors.count("\n")) == (True, "", 1)
    assert message in errors
    assert Features.extract("data.npz").rows.equal(REAL)


@pytest.mark.filterwarnings("default::torchmetrics_frontier.FrontierWarning")
def test_a_model_that_cannot_be_scored_fails_after_the_table(shell):
    for name, rows in (("real", REAL), ("good", LATENTS), ("bad", LATENTS * torch.nan)):
        np.save(name, rows[:100])
    status, output, errors = shell("compare real.npy good.npy bad.npy")
    assert (status, "not scored" in output) == (1, True)
    assert [line.split(": ")[1] for line in errors.splitlines()] == ["warning", "error"]


def test_help_has_examples():
    output = subprocess.check_output([sys.executable, "-m", "torchmetrics_frontier", "compare", "--help"], text=True)
    assert "torchmetrics-frontier compare val.npz" in output


def value_of(shell, line):
    status, output, errors = shell(f"compare {line} --json -")
    assert (status, errors) == (0, "")
    return value_in(output, line.split()[1])


def grey_folder(name, levels):
    Path(name).mkdir()
    for index, image in enumerate(levels):
        Image.fromarray(image).save(f"{name}/{index:03}.tif")


@pytest.mark.parametrize(("dtype", "black", "white"), [("uint16", 0, 4095), ("int32", -1000, 400), ("float32", 0, 80)])
def test_a_value_range_holds_for_deep_files_and_grey_arrays(shell, dtype, black, white):
    levels = np.random.default_rng(0).integers(black, white, (60, 8, 8)).astype(dtype)
    grey_folder("deep", levels)
    np.save("deep.npy", levels)
    for source in ("deep", "deep.npy"):
        assert shell(f"extract {source} out.npz --model none --value-range {black} {white}")[0] == 0
        assert Features.load("out.npz").rows[:, 0].numpy() == pytest.approx(
            (levels - black) / (white - black), abs=1e-6
        )


@pytest.mark.parametrize("shape", [(64, 1, 1), (10, 5, 3), (20, 6), (1, 1, 32)])
def test_features_motions_and_series_are_rows_in_a_shell(shell, shape):
    real, fake = normal(2, 60, *shape)
    np.save("real.npy", real)
    np.save("fake.npy", fake + 0.5)
    assert value_of(shell, "real.npy fake.npy") == FI.expected(real, fake + 0.5)


def test_floats_with_their_channels_last_and_grey_arrays_stand_beside_a_folder(shell, tmp_path):
    np.save("last.npy", random_pixels(60, 1) / np.float32(255))
    (tmp_path / "vit").mkdir()
    vision_model("vit", tmp_path / "vit")
    for model in ("none", "vit"):
        assert value_of(shell, f"real last.npy --model {model}") == pytest.approx(
            value_of(shell, f"real out/a --model {model}"), abs=1e-3
        )
    grey = random_pixels(63, 1)[..., 0]
    grey_folder("grey", grey)
    np.save("grey.npy", grey)
    assert value_of(shell, "real grey.npy --model none --batch-size 3") == value_of(shell, "real grey --model none")


def test_each_kind_of_archive_gets_its_field(shell):
    np.savez("real.npz", REAL, np.arange(1000))
    np.savez("fake.npz", samples=LATENTS, labels=np.arange(1000))
    status, _, errors = shell("compare real.npz fake.npz --field samples")
    assert (status, "real.npz" in errors, "`--field`" in errors) == (1, True, True)
    assert value_of(shell, "real.npz fake.npz --field samples --field arr_0") == FI.expected(REAL, LATENTS)


def test_images_of_mixed_sizes_are_named_in_a_shell(shell):
    Image.new("RGB", (9, 9)).save("real/odd.png")
    for size in (32, 60):
        assert "odd.png" in shell(f"compare real out/a --model none --batch-size {size}")[2]
