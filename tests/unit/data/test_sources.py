"""Sources of samples, and saved features."""

import json
import subprocess
import sys
import threading
import time
from collections import namedtuple
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils.data import DataLoader, IterableDataset, Subset, TensorDataset

from tests import ROOT
from tests.helpers.images import as_unit, random_pixels, write_images
from tests.helpers.kinds import COPIES, FI, PAIRED, TRAIN, normal
from tests.helpers.states import loaded, saved
from tests.helpers.tiny_models import PHOTO, text_model, vision_model
from torchmetrics_frontier import Features, FrontierIntegral
from torchmetrics_frontier.data.sources import open_source
from torchmetrics_frontier.extractors import ImageFeatures, TextFeatures
from torchmetrics_frontier.extractors.pixels import RGBPixels

ROWS = normal(50, 6)
PIXELS = PHOTO[:, 200:216, 300:324].contiguous()
PICTURE = Image.fromarray(PIXELS.permute(1, 2, 0).numpy())
Pair = namedtuple("Pair", ["input", "target"])


class Records:
    """Like a dataset of Hugging Face, which is no `Dataset` of torch."""

    def __len__(self):
        return len(ROWS)

    def __getitem__(self, index):
        return {"x": ROWS[index], "note": None}


class Stream(IterableDataset):
    def __iter__(self):
        return iter(ROWS)


@pytest.mark.parametrize("feature", [None, lambda batch: torch.stack(list(batch))])
@pytest.mark.parametrize(
    "source",
    [
        lambda: ROWS.numpy(),
        lambda: list(ROWS),
        lambda: TensorDataset(ROWS, torch.arange(50)),
        Stream,
        lambda: [{"x": row} for row in ROWS],
        lambda: Subset([[row, 0] for row in ROWS], range(50)),
        lambda: DataLoader(TensorDataset(ROWS, torch.arange(50)), 7),
        lambda: DataLoader([{"x": row, "label": 0} for row in ROWS], 7),
        lambda: (batch for batch in ROWS.split(9)),
        lambda: Features(ROWS),
        Records,
    ],
)
def test_every_source_in_memory_gives_its_rows(source, feature):
    assert Features.extract(source(), feature, field="x", batch_size=16).rows.equal(ROWS)


def test_batches_that_are_lists_of_vectors_are_never_read_as_fields():
    assert Features.extract(batch.tolist() for batch in ROWS.split(9)).rows.equal(ROWS.double())
    for source in (map(list, ROWS.split(9)), DataLoader(ROWS.tolist(), 9), DataLoader(ROWS[:, :2].tolist(), 9)):
        with pytest.raises(ValueError, match="columns"):
            Features.extract(source)


def test_single_samples_are_never_read_as_batches():
    loaders = DataLoader(ROWS, None), DataLoader(TensorDataset(ROWS, torch.arange(50)), None)
    plain = iter(ROWS.tolist()), pd.DataFrame(ROWS.int().numpy()).itertuples(index=False)
    for source in (iter(ROWS), *loaders, *plain, iter(random_pixels(9)), iter(as_unit(random_pixels(9)))):
        with pytest.raises(ValueError, match=r"may be (a single|the columns of one) sample"):
            Features.extract(source)
    assert Features.extract(DataLoader(ROWS[:, 0], 7)).rows.equal(ROWS[:, 0])
    assert Features.extract(iter([[3, 1], [2]])).rows.tolist() == [3, 1, 2]


def test_a_long_list_of_series_is_never_read_as_fields():
    series = list(normal(32, 8, 5))
    assert Features.extract(DataLoader(series, 4, collate_fn=list), torch.stack).rows.shape == (32, 8, 5)
    for source in (DataLoader(series, 8, collate_fn=list), iter([tuple(series[:4]), tuple(series[4:])])):
        with pytest.raises(ValueError, match="may be samples, their columns or fields"):
            Features.extract(source, torch.stack)


def test_samples_that_are_lists_are_not_transposed_by_a_loader(tmp_path):
    assert Features.extract(DataLoader([(row, 0) for row in ROWS.tolist()], 7)).rows.equal(ROWS.double())
    extractor, ids = TextFeatures(text_model("gpt2", tmp_path)), torch.arange(60).view(12, 5) % 6 + 3
    loader = DataLoader([{"input_ids": row, "attention_mask": [1] * 5} for row in ids.tolist()], 4)
    for field in (None, "input_ids", lambda batch: batch["input_ids"]):
        torch.testing.assert_close(Features.extract(loader, extractor, field=field).rows, extractor(ids))
    as_list = Features.extract(DataLoader(TensorDataset(ROWS), 7), torch.stack, field=lambda batch: list(batch[0]))
    assert as_list.rows.equal(ROWS)


def test_a_tuple_of_numbers_is_one_sample():
    dataset = Subset([(1, *row) for row in ROWS.tolist()], range(50))
    assert Features.extract(dataset).rows[:, 1:].equal(ROWS.double())
    assert Features.extract(dataset, field=2).rows.equal(ROWS[:, 1].double())
    with pytest.raises(ValueError, match="columns of one sample"):
        Features.extract(DataLoader(dataset, 7))


@pytest.mark.parametrize("field", ["target", 1, lambda batch: batch.target])
@pytest.mark.parametrize("wrap", [list, lambda items: Subset(items, range(50)), lambda items: DataLoader(items, 7)])
def test_a_field_is_found_by_its_name_or_index(wrap, field):
    assert Features.extract(wrap([Pair(-row, row) for row in ROWS]), field=field).rows.equal(ROWS)


def test_a_dataset_of_columns_is_never_cut_to_its_first():
    integers = torch.arange(50)
    for columns in (ROWS.T, ROWS.T[:2], [*ROWS.T[:2], integers], [integers, ROWS[:, 0]], ROWS.split(1, 1)):
        with pytest.raises(ValueError, match="may be the columns of one sample"):
            Features.extract(TensorDataset(*columns))
    assert Features.extract(TensorDataset(*ROWS.T), field=1).rows.equal(ROWS[:, 1])
    assert Features.extract(TensorDataset(ROWS[:, 0], torch.arange(50))).rows.equal(ROWS[:, 0])


@pytest.mark.parametrize(
    ("source", "field", "choice"),
    [
        (TensorDataset(-ROWS, ROWS), "target", "an index below 2"),
        (DataLoader(TensorDataset(-ROWS, ROWS), 7), "target", "an index below 2"),
        (list(zip(-ROWS.numpy(), ROWS.numpy(), strict=True)), "target", "an index below 2"),
        (TensorDataset(-ROWS, ROWS), 2, "an index below 2"),
        (DataLoader([Pair(-row, row) for row in ROWS], 7), "output", r"one of \['input', 'target'\]"),
        ([{"x": row} for row in ROWS], "y", r"one of \['x'\]"),
        ({"x": ROWS}, "y", r"one of \['x'\]"),
        (pd.DataFrame({"x": ["a", "b"]}), "y", r"one of \['x'\]"),
    ],
)
def test_a_field_that_is_not_there_names_those_that_are(source, field, choice):
    with pytest.raises(ValueError, match=f"no field {field!r}.*{choice}"):
        Features.extract(source, field=field)


def test_a_dict_without_a_field_names_its_keys():
    with pytest.raises(TypeError, match=r"\['x'\].*`field=`"):
        Features.extract(DataLoader([{"x": row} for row in ROWS], 7))


@pytest.mark.parametrize("source", [DataLoader(ROWS, 40), DataLoader([{"x": row} for row in ROWS], 40)])
def test_a_loaders_batches_are_cut_to_the_batch_size(source):
    sizes = []
    features = Features.extract(source, lambda batch: sizes.append(len(batch)) or batch, field="x", batch_size=16)
    assert (features.rows.equal(ROWS), sizes) == (True, [16, 16, 8, 10])


@pytest.mark.parametrize("make", [pd.DataFrame, lambda rows: pd.Series(rows[:, 0]), lambda rows: [*map(bytes, rows)]])
def test_ranks_share_a_source_only_if_they_have_the_same(make, groups):
    def task(rank):
        world = FrontierIntegral().connect(torch.device("cpu"))
        return [open_source(make(normal(50, 6, seed=seed).numpy()), "").share_in(world) for seed in (0, rank)]

    assert groups[2].run(task) == [[(0, 2), (0, 1)], [(1, 2), (0, 1)]]


def test_pictures_are_never_compared_with_unscaled_bytes(tmp_path):
    folder, pixels = write_images(tmp_path / "real", 20), random_pixels(20, 1).transpose(0, 3, 1, 2)
    np.save(tmp_path / "fake.npy", pixels)
    Features.extract(folder).save(tmp_path / "real.npz")
    for real, fake in ((folder, pixels), (folder, tmp_path / "fake.npy"), (tmp_path / "real.npz", pixels)):
        with pytest.raises(ValueError, match=r"pixels in \[0, 1\].*8-bit values.*by 255"):
            FI.expected(real, fake)
    assert FI.expected(folder, pixels / np.float32(255)) < 0.5


def test_a_metric_state_keeps_the_scale_of_its_images(tmp_path):
    of_pictures, of_bytes = FI.make(), FI.make()
    of_pictures.update(Features.extract(write_images(tmp_path / "real", 20)), real=True)
    of_bytes.update(random_pixels(20).transpose(0, 3, 1, 2), real=False)
    with pytest.raises(ValueError, match="two scales"):
        of_pictures.merge_state(of_bytes.metric_state)


def test_a_list_that_may_hold_batches_is_refused():
    with pytest.raises(TypeError, match=r"torch\.stack"):
        Features.extract(list(ROWS.split(10)))


@pytest.mark.parametrize(
    "write",
    [
        lambda path: np.save(path / "a.npy", ROWS),
        lambda path: np.save(path / "a.npy", np.asfortranarray(ROWS.numpy().astype(">f8"))),
        lambda path: np.savez(path / "a.npz", ROWS),
        lambda path: np.savez_compressed(path / "a.npz", anything=ROWS),
        lambda path: Features(ROWS).save(path / "a.NPZ"),
    ],
)
def test_array_files_reach_the_functions(write, tmp_path):
    write(tmp_path)
    (file,) = tmp_path.iterdir()
    assert Features.extract(str(file), batch_size=16).rows.float().equal(ROWS)
    assert FI.expected(file, 2 * ROWS.flip(1)) == FI.expected(ROWS, 2 * ROWS.flip(1))


def test_the_images_that_diffusion_papers_publish_equal_their_folder(tmp_path):
    np.savez(tmp_path / "batch.npz", random_pixels(20), np.arange(20), mu=np.zeros(3))
    for source in (tmp_path / "batch.npz", write_images(tmp_path / "images", 20)):
        assert Features.extract(source, batch_size=8).rows.equal(as_unit(random_pixels(20)))


def test_unreadable_array_files_name_the_cause(tmp_path):
    np.savez(tmp_path / "two.npz", real=ROWS, fake=-ROWS)
    np.savez(tmp_path / "unnamed.npz", ROWS, -ROWS)
    np.save(tmp_path / "objects.npy", np.array([{}]))
    np.save(tmp_path / "cut.npy", ROWS)
    for name in ("two.npz", "cut.npy"):
        (tmp_path / f"cut{Path(name).suffix}").write_bytes((tmp_path / name).read_bytes()[:-100])
    (tmp_path / "table.xlsx").touch()
    for name, message in {
        "two.npz": r"\['real', 'fake'\].*`field`",
        "unnamed.npz": r"\['arr_0', 'arr_1'\]",
        "objects.npy": "numbers or texts",
        "cut.npy": "damaged",
        "cut.npz": "cut short",
        "table.xlsx": "neither a folder",
        "absent": "no file or folder",
    }.items():
        with pytest.raises((ValueError, FileNotFoundError), match=message):
            Features.extract(tmp_path / name)
    assert Features.extract(tmp_path / "two.npz", field="fake").rows.equal(-ROWS)


def test_a_folder_is_read_recursively_in_order_without_stray_files(tmp_path):
    names = ["a/1.PNG", "a/b/0.Png", "a-b/0.bmp", "c.TIFF"]
    for name, pixels in reversed(list(zip(names, random_pixels(4), strict=True))):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(tmp_path / name)
    (tmp_path / ".ipynb_checkpoints").mkdir()
    for stray in (".DS_Store", "Thumbs.db", "a/._1.PNG", "a/labels.json", ".ipynb_checkpoints/c.png"):
        (tmp_path / stray).write_text("stray")
    (tmp_path / "a/b/loop").symlink_to(tmp_path)
    assert Features.extract(tmp_path, batch_size=3).rows.equal(as_unit(random_pixels(4)))


@pytest.mark.parametrize(
    ("mode", "suffix"),
    [("L", "png"), ("P", "gif"), ("P", "png"), ("RGBA", "png"), ("CMYK", "tif"), ("1", "png"), ("LA", "png")],
)
def test_every_mode_is_read_as_rgb(tmp_path, mode, suffix):
    PICTURE.convert(mode).save(tmp_path / f"a.{suffix}")
    assert Features.extract(tmp_path).rows.equal(as_unit(np.array(PICTURE.convert(mode).convert("RGB"))[None]))


@pytest.mark.parametrize("suffix", ["png", "tif", "pgm"])
def test_16_bit_images_keep_their_levels(tmp_path, suffix):
    levels = np.linspace(0, 65535, 64).astype(np.uint16).reshape(8, 8)
    Image.fromarray(levels.astype(np.int32) if suffix == "pgm" else levels).save(tmp_path / f"a.{suffix}")
    assert Features.extract(tmp_path).rows[0].numpy() == pytest.approx(np.stack([levels / 65535] * 3))


@pytest.mark.parametrize(("dtype", "low"), [(np.int16, -850), (np.int32, -850), (np.int32, 70_000), (np.float32, 200)])
def test_deep_images_outside_their_range_need_one(tmp_path, dtype, low):
    levels = (np.arange(64).reshape(8, 8) + low).astype(dtype)
    Image.fromarray(levels).save(tmp_path / "a.tif")
    with pytest.raises(ValueError, match=rf"a\.tif run from {low} .*value_range"):
        Features.extract(tmp_path)
    with pytest.raises(ValueError, match=r"a\.tif run from"):
        Features.extract(tmp_path, RGBPixels((low, low + 10)))
    rows = Features.extract(tmp_path, RGBPixels((low, low + 100))).rows
    assert rows[0, 0].numpy() == pytest.approx(np.arange(64).reshape(8, 8) / 100)


@pytest.mark.parametrize("suffix", ["gif", "png", "webp", "tif"])
def test_an_image_of_several_frames_is_refused(tmp_path, suffix):
    PICTURE.save(tmp_path / f"a.{suffix}", save_all=True, append_images=[Image.new("RGB", PICTURE.size)])
    with pytest.raises(ValueError, match=rf"a\.{suffix}.*several frames"):
        Features.extract(tmp_path)


@pytest.mark.parametrize("mode", ["RGBA", "LA", "P"])
def test_ink_on_a_transparent_ground_is_seen(tmp_path, mode):
    def ink(level):
        pixels = np.full((8, 8, 4), level, np.uint8)
        pixels[..., 3] = 255 * np.eye(8)
        image = Image.fromarray(pixels)
        (image.quantize(2) if mode == "P" else image.convert(mode)).save(tmp_path / "a.png")
        return Features.extract(tmp_path).rows[0, 0]

    assert ink(0).equal(1 - torch.eye(8))
    with pytest.raises(ValueError, match=r"a\.png is white on a transparent ground"):
        ink(255)


@pytest.mark.parametrize("scale", [lambda x: x / 255, lambda x: x / 127.5 - 1, lambda x: (x / 255).astype(np.float16)])
def test_bytes_are_never_compared_with_unit_floats(tmp_path, scale):
    real, fake = random_pixels(100).transpose(0, 3, 1, 2).reshape(2, 50, 3, 8, 8)
    np.save(tmp_path / "real.npy", real)
    for compute in (FI.fed(real, scale(fake)).compute, lambda: FI.expected(tmp_path / "real.npy", scale(fake))):
        with pytest.raises(ValueError, match=r"two scales.*by 255"):
            compute()
    with pytest.raises(ValueError, match="two scales"):
        FI.expected(real.reshape(50, -1).astype(np.int64), scale(fake).reshape(50, -1))
    assert FI.expected(real, fake.astype(np.float32)) < 0.03


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.int16])
def test_an_integer_mask_is_not_read_as_black(dtype):
    masks = normal(4, 1, 8, 8) > 0
    with pytest.raises(ValueError, match=r"value_range=\(0, 1\)"):
        RGBPixels(None)(masks.to(dtype))
    assert RGBPixels((0, 1))(masks.to(dtype)).equal(RGBPixels(None)(masks))


def test_a_photograph_is_turned_as_its_exif_says(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6  # turn it clockwise
    PICTURE.transpose(Image.Transpose.ROTATE_90).save(tmp_path / "a.jpg", exif=exif, quality=100, subsampling=0)
    assert (Features.extract(tmp_path).rows[0] - PIXELS / 255).abs().max() < 0.03


def test_a_broken_image_and_an_empty_folder_are_named(tmp_path):
    with pytest.raises(ValueError, match="holds no images"):
        Features.extract(tmp_path)
    broken = write_images(tmp_path / "images", 3) / "00001.png"
    broken.write_bytes(broken.read_bytes()[:100])
    with pytest.raises(ValueError, match=r"00001\.png cannot be read"):
        Features.extract(tmp_path)


def test_large_files_are_decoded_ahead_in_order_and_only_so_far(tmp_path, monkeypatch):
    for index in range(200):
        side = (8, 300, 90)[index % 3]
        Image.new("L", (side, side), index).save(tmp_path / f"{index:03}.png")
    monkeypatch.setattr("os.cpu_count", lambda: 4)
    with mock.patch.object(Image, "open", wraps=Image.open) as opening:
        batches = open_source(tmp_path, "folder").batches(10)
        first, deadline = next(batches), time.monotonic() + 60
        while opening.call_count < 20 and time.monotonic() < deadline:
            time.sleep(0.01)
        assert 20 <= opening.call_count <= 28
        assert [image.getpixel((0, 0)) for batch in (first, *batches) for image in batch.samples] == list(range(200))


def test_a_large_broken_file_is_named_and_leaves_no_thread(tmp_path):
    for index in range(40):
        Image.fromarray(PHOTO[0].numpy()).save(tmp_path / f"{index:02}.jpg")
    (tmp_path / "25.jpg").write_bytes((tmp_path / "25.jpg").read_bytes()[:5000])
    with pytest.raises(ValueError, match=r"25\.jpg cannot be read.*truncated"):
        Features.extract(tmp_path, lambda images: images.mean((2, 3)), batch_size=8)
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("ahead")]


def test_images_of_several_sizes_need_a_feature(tmp_path):
    folder = write_images(tmp_path / "images", 2)
    PICTURE.save(folder / "00000a.png")
    with pytest.raises(ValueError, match=r"\(3, 8, 8\).*00000a\.png.*\(3, 16, 24\).*`feature`"):
        Features.extract(folder)
    assert Features.extract(folder, lambda images: images.mean((2, 3))).rows[1].equal((PIXELS / 255).mean((1, 2)))
    signed = ImageFeatures(vision_model("vit", tmp_path), value_range=(-1, 1))
    torch.testing.assert_close(Features.extract(folder, signed).rows[1], signed(PIXELS[None] / 127.5 - 1)[0])


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_a_folder_needs_memory_for_its_features_only(tmp_path):
    Image.new("RGB", (256, 256)).save(tmp_path / "0.png")
    for index in range(1, 2000):
        (tmp_path / f"{index}.png").symlink_to("0.png")
    code = (
        "from benchmarks.measuring import measure; from torchmetrics_frontier import Features; "
        f"job = lambda: len(Features.extract({str(tmp_path)!r}, lambda x: x.mean((2, 3)), batch_size=16)); "
        "print(*measure(job, 1)[1:])"
    )
    megabytes, count = subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).split()
    assert (float(megabytes) < 150, int(count)) == (True, 2000)  # the pixels take 393 MB even in 8 bits


def texts_in(path, content, **options):
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    seen = []
    Features.extract(path, lambda texts: seen.extend(texts) or torch.zeros(len(texts)), **options)
    return seen


@pytest.mark.parametrize("content", ["é a\u2028b\n2\n", "\ufeffé a\u2028b\r\n\r\n2", "é a\u2028b\r2\r \r"])
def test_a_text_file_has_one_text_on_each_line(tmp_path, content):
    assert texts_in(tmp_path / "a.TXT", content) == ["é a\u2028b", "2"]


@pytest.mark.parametrize("end", ["\n", "\r\n"])
def test_a_carriage_return_within_a_line_splits_no_text(tmp_path, end):
    assert texts_in(tmp_path / "a.txt", f"a\rb{end}c{end}") == ["a\rb", "c"]


@pytest.mark.parametrize(
    ("record", "field"),
    [
        (lambda text: text, None),
        (lambda text: {"id": "7", "text": text}, None),
        (lambda text: {"length": 3, "story": text}, "story"),
        (lambda text: {"prompt": "p", "completions": [text, "other"]}, "completions.0"),
        (lambda text: {"id": "7", "messages": [{"content": "question"}, {"content": text}]}, "messages.-1.content"),
        (lambda text: [{"content": "question"}, {"content": text}], "-1.content"),
        (lambda text: {"a.b": text, "a": {"b": "other"}}, "a.b"),
        (lambda text: {"text": "prompt", "completion": text}, "completion"),
    ],
)
def test_json_records_give_their_text(tmp_path, record, field):
    texts = ["two\nlines", "", "é\u2028"]
    content = "\r\n".join(json.dumps(record(text), ensure_ascii=False) for text in texts) + "\r\n\r\n"
    assert texts_in(tmp_path / "a.jsonl", content, field=field) == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.txt", "é".encode("cp1252"), "Save it as UTF-8"),
        ("a.txt", "a".encode("utf-16-le"), "Save it as UTF-8"),
        ("a.txt", "\n", "no texts"),
        ("a.jsonl", '{"prompt": "a", "completion": "b"}', r"Line 1 .*\['prompt', 'completion'\].*`field`"),
        ("a.jsonl", '{"prompt": "a", "completions": ["b"]}', r"Line 1 .*\['prompt', 'completions'\].*`field`"),
        ("a.jsonl", '{"id": "a", "messages": [{"content": "b"}]}', r"Line 1 .*messages\.-1\.content"),
        ("a.jsonl", '{"prompt": "a", "response": null}\n{"prompt": "a", "response": "b"}', "Line 1 .*`field`"),
        ("a.jsonl", '{"text": ["a"]}', "Line 1 .*Reach into it"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b \\ud83d"}', r"Line 2 of .*a\.jsonl has half of a character"),
        ("a.jsonl", '"\\ude00"', "Line 1 .*half of a character"),
        ("a.jsonl", '{"text": "a"}\n\n{"text": null}', "Line 3 .* null"),
        ("a.jsonl", '{"text": "a"}\n{"body": "b"}', "Line 2 .* no field 'text'"),
        ("a.jsonl", '{"text": "a"}\n{"text": "b', "Line 2 .* not one JSON record"),
    ],
)
def test_an_ambiguous_text_file_names_the_cause(tmp_path, name, content, message):
    with pytest.raises(ValueError, match=message):
        texts_in(tmp_path / name, content)


def test_features_skip_the_extractor_wherever_samples_are_taken(kind):
    first, second = kind.data()
    never, others = mock.Mock(side_effect=AssertionError), second if kind.is_paired else Features(second)
    options = {"feature": never} | ({"train": Features(TRAIN)} if kind is COPIES else {})
    assert kind.fed(Features(first), others, **options).compute() == kind.expected(first, second)
    assert kind.expected(Features(first), others, **options) == kind.expected(first, second)


def test_gilbo_takes_its_samples_from_a_source(tmp_path):
    samples, latents = PAIRED.data()
    np.save(tmp_path / "samples.npy", samples)
    assert PAIRED.expected(tmp_path / "samples.npy", latents) == PAIRED.expected(samples, latents)


@pytest.mark.parametrize(
    "rows",
    [ROWS.bfloat16(), torch.arange(50) + 2**60, ROWS.view(50, 2, 3), pd.DataFrame({"é": [1.7e9 + 0.1], "b": [1]})],
)
def test_saving_loses_nothing_and_needs_no_pickle(tmp_path, rows):
    Features(rows).save(tmp_path / "new/a.npz")
    restored = Features.load(tmp_path / "new/a.npz")
    assert (restored.rows.tolist(), restored.as_rows().layout) == (
        Features(rows).rows.tolist(),
        Features(rows).as_rows().layout,
    )
    with np.load(tmp_path / "new/a.npz", allow_pickle=False) as archive:
        assert all(archive[name].dtype != object for name in archive)


def test_features_format_1_opens():
    features = Features.load(ROOT / "tests/data/features_v1.npz")
    assert features.rows.equal(torch.arange(24.0).view(6, 4))
    assert (
        str(features.extractor)
        == "TextFeatures('openai-community/gpt2', max_length=128, pooling='lasttoken') with weights 01234567"
    )


def test_a_newer_or_foreign_file_is_refused(tmp_path):
    np.savez(tmp_path / "newer.npz", frontier_features_version=3)
    np.savez(tmp_path / "foreign.npz", rows=ROWS)
    for name, message in (("newer.npz", "version 3.*Upgrade"), ("foreign.npz", r"Features\.extract")):
        with pytest.raises(ValueError, match=message):
            Features.load(tmp_path / name)


def test_a_save_that_is_cut_short_leaves_the_old_file_whole(tmp_path):
    def interrupted(file, **_):
        file.write(b"PK")
        raise KeyboardInterrupt

    Features(ROWS).save(tmp_path / "a.npz")
    with mock.patch.object(np, "savez", interrupted), pytest.raises(KeyboardInterrupt):
        Features(-ROWS).save(tmp_path / "a.npz")
    assert [file.name for file in tmp_path.iterdir()] == ["a.npz"]
    assert Features.load(tmp_path / "a.npz").rows.equal(ROWS)


def test_rows_of_two_extractors_or_settings_are_never_compared(tmp_path):
    texts, folders = ["a b c"[: i % 6] for i in range(20)], [tmp_path / name for name in ("gpt2", "bert", "moved")]
    first, other, moved = (text_model("bert" if folder.name == "bert" else "gpt2", folder) for folder in folders)
    Features.extract(texts, TextFeatures(first)).save(tmp_path / "a.npz")
    reference = Features.load(tmp_path / "a.npz")
    assert FI.fed(reference, texts, feature=TextFeatures(moved)).compute() == 0
    for extractor, names in (
        (TextFeatures(other), "gpt2.*bert"),
        (TextFeatures(first, max_length=2), "length=8.*length=2"),
    ):
        holding = FrontierIntegral()
        holding.update(reference[:15], real=True)
        with pytest.raises(ValueError, match=names):
            FI.expected(reference, texts, feature=extractor)
        with pytest.raises(ValueError, match=names):
            loaded(FrontierIntegral(extractor), saved(holding)).update(texts, real=False)
