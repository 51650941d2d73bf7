"""The command line."""

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from tests.helpers.images import as_unit, random_pixels
from tests.helpers.kinds import FI, normal
from tests.helpers.shell import LATENTS, REAL, value_in
from tests.helpers.tiny_models import text_model, vision_model
from torchmetrics_frontier import Features, compare, functional
from torchmetrics_frontier.extractors import ImageFeatures, TextFeatures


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


def value_of(shell, line):
    status, output, errors = shell(f"compare {line} --json -")
    assert (status, errors) == (0, "")
    return value_in(output, line.split()[1])


def grey_folder(name, levels):
    Path(name).mkdir()
    for index, image in enumerate(levels):
        Image.fromarray(image).save(f"{name}/{index:03}.tif")


@pytest.mark.parametrize(
    ("dtype", "black", "white"),
    [("uint16", 0, 4095), ("uint16", 0, 255), ("uint8", 0, 1), ("int32", -1000, 400), ("float32", 0, 80)],
)
def test_a_value_range_holds_for_deep_files_and_grey_arrays(shell, dtype, black, white):
    levels = np.random.default_rng(0).integers(black, white + 1, (60, 8, 8)).astype(dtype)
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
    np.save("first.npy", as_unit(random_pixels(60)))
    assert value_of(shell, "first.npy last.npy --model none") == value_of(shell, "real last.npy --model none")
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
