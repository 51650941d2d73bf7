"""The extractors on tiny random models from a folder, and on pretrained ones where marked."""

import json
import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest
import torch
import transformers
from PIL import Image
from torch.nn.functional import avg_pool2d
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from benchmarks import cases
from tests.helpers.kinds import FI, normal
from tests.helpers.tiny_models import PATCHES, PHOTO, saved, text_model, vision_model
from torchmetrics_frontier import Features, compare
from torchmetrics_frontier.extractors import ImageFeatures, TextFeatures
from torchmetrics_frontier.extractors.pooling import Pooling
from torchmetrics_frontier.extractors.preprocessing import UsualSteps

CROPS = [PHOTO, PHOTO[:, :301, :123], PHOTO[:, 200:228, 200:228]]
PICTURES = [Image.fromarray(image.permute(1, 2, 0).numpy()) for image in CROPS]
TEXTS = ["A text by a person.", "Short", "A rather longer sentence, which goes on. " * 80]


@pytest.fixture(scope="module")
def vision_folder(tmp_path_factory):
    return vision_model("vit", tmp_path_factory.mktemp("vision"))


@pytest.fixture(scope="module")
def text_folder(tmp_path_factory):
    return text_model("gpt2", tmp_path_factory.mktemp("text"))


def assert_close(rows, expected, tolerance=1e-4):
    torch.testing.assert_close(rows, expected, atol=tolerance, rtol=0)


def assert_same_features(rows, expected):
    """Up to the rounding of pixels, which is small next to the differences between the images."""
    assert ((rows - expected).norm(dim=1) < 0.1 * torch.pdist(expected).min()).all()


def own_pixels(name):
    return AutoImageProcessor.from_pretrained(name)(PICTURES, return_tensors="pt")["pixel_values"]


def input_of_its_classifier(name):
    model, seen = transformers.AutoModelForImageClassification.from_pretrained(name).eval(), []
    model.classifier.register_forward_pre_hook(lambda _, inputs: seen.append(inputs[0]))
    model(own_pixels(name))
    return seen[0].detach().flatten(1)


@pytest.mark.parametrize("name", ["vit", "ijepa", "convnext", "efficientnet", "levit", "mobilevit", "segformer"])
def test_features_are_those_that_the_models_own_classifier_gets(name, tmp_path):
    folder = vision_model(name, tmp_path)
    assert_same_features(ImageFeatures(folder)(CROPS), input_of_its_classifier(folder))


@pytest.mark.hub
@pytest.mark.parametrize("name", ["google/vit-base-patch16-224", "microsoft/resnet-50", "facebook/dinov2-small"])
def test_pretrained_features_are_the_models_own_and_made_on_the_device(name):
    extractor = ImageFeatures(name)
    if "dinov2" in name:
        expected = transformers.AutoModel.from_pretrained(name)(own_pixels(name)).pooler_output
    else:
        expected = input_of_its_classifier(name)
    assert_same_features(extractor(PICTURES), expected)
    assert isinstance(extractor._preprocess, UsualSteps)


def run_with(packages, code, folder):
    """Runs `code` in another process, with packages that would change how the others behave."""
    subprocess.check_call([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "-t", folder, *packages])
    subprocess.check_call([sys.executable, "-c", code], env=os.environ | {"PYTHONPATH": f"{folder}{os.pathsep}."})


@pytest.mark.hub
def test_timm_features_are_timms_own(tmp_path):
    code = """
import torch
import timm
from tests.unit.extractors.test_extractors import CROPS, PICTURES, ImageFeatures, assert_close

model = timm.create_model("hf-hub:timm/resnet18.a1_in1k", pretrained=True, num_classes=0).eval()
transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
assert_close(ImageFeatures("timm/resnet18.a1_in1k")(CROPS), model(torch.stack([*map(transform, PICTURES)])), 1e-3)
"""
    run_with(["timm", "torchvision==0.29.2"], code, tmp_path)


def test_a_masked_autoencoder_sees_all_patches_and_draws_nothing(tmp_path):
    folder, state = vision_model("vit_mae", tmp_path), torch.get_rng_state()
    rows = ImageFeatures(folder)(CROPS)
    assert state.equal(torch.get_rng_state())
    unmasked = transformers.AutoModel.from_pretrained(folder, mask_ratio=0.0)
    assert_same_features(rows, unmasked(own_pixels(folder)).last_hidden_state[:, 0])


def test_a_model_of_images_and_text_gives_its_image_embedding(tmp_path):
    folder = vision_model("clip", tmp_path)
    output = transformers.AutoModel.from_pretrained(folder)(torch.tensor([[0, 2]]), own_pixels(folder))
    assert_same_features(torch.nn.functional.normalize(ImageFeatures(folder)(CROPS)), output.image_embeds)
    with pytest.raises(ValueError, match="CLIPModel is not a model of text alone"):
        TextFeatures(folder)


def test_models_without_features_of_their_own_are_refused_by_name(tmp_path):
    with pytest.raises(ValueError, match=rf"{tmp_path.name}.*VideoMAEModel gives no features.*feature="):
        ImageFeatures(vision_model("videomae", tmp_path))
    saved("ViTModel", PATCHES, tmp_path)
    transformers.ViTConfig(**PATCHES | {"num_hidden_layers": 2}).save_pretrained(tmp_path)
    with pytest.raises(ValueError, match="lacks 16 of its weights"):
        ImageFeatures(tmp_path)


def test_all_forms_of_an_image_give_its_row(vision_folder):
    extractor, grey = ImageFeatures(vision_folder, batch_size=2), PHOTO[:2, :40, :50]
    expected = extractor(grey[:, None].expand(-1, 3, -1, -1))
    pictures = [Image.fromarray(image.numpy()) for image in grey]
    for images in (
        grey,
        grey[:, None],
        grey.double() / 255,
        grey.numpy(),
        list(grey),
        pictures,
        *([picture.convert(mode) for picture in pictures] for mode in ("RGB", "RGBA", "P", "CMYK")),
        [Image.fromarray(image.numpy().astype(np.uint16) * 257) for image in grey],
    ):
        assert_close(extractor(images), expected)


def test_lists_of_pillow_images_reach_classes_and_functions(vision_folder):
    pictures = [PICTURES[0].crop((i, i, i + 30 + i % 7, i + 30)) for i in range(40)]
    extractor = ImageFeatures(vision_folder)
    expected = FI.expected(extractor(pictures[:20]), extractor(pictures[20:]))
    assert FI.fed(pictures[:20], pictures[20:], feature=extractor).compute() == expected > 0.1
    assert FI.expected(pictures[:20], pictures[20:], feature=extractor) == expected


def test_one_image_is_not_taken_for_a_batch(vision_folder):
    extractor, image = ImageFeatures(vision_folder), PHOTO[:, :40, :50]
    for single in (image, image.permute(1, 2, 0), image[0], PICTURES[0]):
        with pytest.raises(ValueError, match="must be a batch"):
            extractor(single)
    grey = torch.cat([image, image])
    assert_close(torch.cat([extractor(grey[:5]), extractor(grey[3:])])[-3:], extractor(image[:, None]))


@pytest.mark.parametrize(
    ("value_range", "encode"),
    [
        ((-1, 1), lambda levels: levels / 127.5 - 1),
        ((0, 65535), lambda levels: (levels * 257).to(torch.uint16)),
        ((-1000, 1550), lambda levels: (levels * 10 - 1000).short()),
        ((0, 1), lambda levels: levels.byte()),
        ((-1, 1), lambda levels: levels.byte()),
        ((-1, 1), lambda levels: levels),
    ],
)
def test_a_given_range_is_honoured_and_8_bit_photographs_keep_theirs(vision_folder, value_range, encode):
    levels = PHOTO[None, :, :40, :50].long()
    assert_close(
        ImageFeatures(vision_folder, value_range=value_range)(encode(levels)), ImageFeatures(vision_folder)(levels)
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.int64, torch.bool])
def test_a_mask_with_its_range_given_is_black_and_white(vision_folder, dtype):
    extractor, mask = ImageFeatures(vision_folder, value_range=(0, 1)), PHOTO[None] > 100
    assert_close(extractor(mask.to(dtype)), extractor(mask.float()))


def test_images_plainly_outside_the_range_are_refused(vision_folder):
    extractor, images = ImageFeatures(vision_folder), PHOTO[None] / 255
    for wrong in (images * 255, images * 2 - 1, (images * 65535).to(torch.uint16)):
        with pytest.raises(ValueError, match="value_range"):
            extractor(wrong)
    with pytest.raises(ValueError, match=r"shape.*permute"):
        extractor(images.permute(0, 2, 3, 1))
    assert_close(extractor(images * 1.1), extractor((images * 1.1).clamp(0, 1)))


@pytest.mark.parametrize("name", ["vit", "mobilevit"])
def test_an_image_that_is_not_finite_gives_nan(name, tmp_path):
    images = torch.stack([PHOTO / 255, PHOTO + torch.inf])
    assert ImageFeatures(vision_model(name, tmp_path))(images).isnan().all(1).tolist() == [False, True]


def amplified(extractor, factor, ceiling=torch.inf):
    """The same function, whose first layer passes through values `factor` times as large."""
    layer = extractor.model.embeddings.patch_embeddings.projection
    for parameter in layer.parameters():
        parameter *= factor
    layer.register_forward_hook(lambda _, __, output: (output.float() / factor).clamp(-ceiling, ceiling))
    return extractor


def dtypes_in(extractor):
    layer, seen = next(m for m in extractor.model.modules() if isinstance(m, torch.nn.Conv2d)), []
    layer.register_forward_hook(lambda _, __, output: seen.append((output.dtype, len(output))), prepend=True)
    return seen


def test_float16_is_used_where_it_is_asked_for_and_the_callers_autocast_is_not(vision_folder):
    half, full = ImageFeatures(vision_folder, precision="float16"), ImageFeatures(vision_folder)
    seen, expected = dtypes_in(half), full(CROPS)
    with torch.autocast("cpu", torch.bfloat16):
        assert full(CROPS).equal(expected)
        assert_close(half(CROPS), expected, 5e-3)
    assert seen[-1] == (torch.float16, 3)
    assert half.description == full.description


@pytest.mark.parametrize(("factor", "ceiling"), [(1e6, torch.inf), (1e6, 10), (1e-7, torch.inf)])
def test_a_model_that_leaves_the_range_of_float16_gives_right_rows(vision_folder, factor, ceiling):
    """With a ceiling the overflow leaves finite rows, as an underflow does."""
    extractor = amplified(ImageFeatures(vision_folder, precision="float16"), factor, ceiling)
    assert_close(extractor(CROPS), ImageFeatures(vision_folder)(CROPS))


def test_only_the_images_that_overflow_are_run_again(vision_folder):
    extractor, images = ImageFeatures(vision_folder, precision="float16"), torch.rand(5, 3, 32, 32)
    images[3] = 1
    layer, seen = extractor.model.embeddings.patch_embeddings.projection, dtypes_in(extractor)

    def overflowing_on_white(_, inputs, output):
        factor = torch.where(inputs[0].amin((1, 2, 3), keepdim=True) > 0.9, 1e7, 1)
        return (output * factor).to(output.dtype) / factor

    layer.register_forward_hook(overflowing_on_white)
    assert_close(extractor(images), ImageFeatures(vision_folder)(images), 5e-3)
    assert seen[-2:] == [(torch.float16, 5), (torch.float32, 1)]


def test_batches_shrink_to_what_the_device_has_room_for(vision_folder):
    extractor, images, sizes = ImageFeatures(vision_folder), torch.rand(32, 3, 8, 8), []
    expected = extractor(images)

    def allocate(_, inputs):
        sizes.append(len(inputs[0]))
        if sizes[-1] > room:
            raise torch.OutOfMemoryError

    extractor.model.embeddings.register_forward_pre_hook(allocate)
    room = 5
    assert_close(extractor(images), expected)
    assert sizes == [16, 8] + [4] * 8
    room = 0
    with pytest.raises(torch.OutOfMemoryError):
        extractor(images)


@pytest.mark.parametrize("name", ["vit", "gpt2"])
def test_large_linear_layers_give_the_models_own_rows(name, tmp_path, monkeypatch):
    monkeypatch.setattr("torchmetrics_frontier._runtime.linalg._LARGE_PRODUCT", 1)
    if name == "vit":
        inputs, extractor = torch.rand(16, 3, 32, 32), ImageFeatures(vision_model(name, tmp_path))
        given, place = ((255 * inputs).round() / 127.5 - 1), 0
    else:
        inputs, extractor = torch.randint(4, 8, (64, 8)), TextFeatures(text_model(name, tmp_path))
        given, place = inputs, -1
    assert_close(extractor(inputs), transformers.AutoModel.from_pretrained(tmp_path)(given)[0][:, place])


def test_texts_are_batched_by_their_length(text_folder, monkeypatch):
    monkeypatch.setattr("torchmetrics_frontier.extractors.text._CPU_TOKENS", 16)
    extractor, texts, shapes = TextFeatures(text_folder), ["a", "b c" * 4, "c a", "a b" * 4] * 2, []
    expected = torch.cat([extractor([text]) for text in texts])
    extractor.model.wte.register_forward_pre_hook(lambda _, inputs: shapes.append(inputs[0].shape))
    assert_close(extractor(texts), expected)
    assert shapes == [(2, 8), (2, 8), (4, 2)]


def test_a_texts_row_is_its_last_hidden_state_whatever_its_form(text_folder):
    extractor, ids = TextFeatures(text_folder, batch_size=2), [[4, 5, 6], [6], [5, 4]]
    expected = torch.cat([extractor.model(torch.tensor([row])).last_hidden_state[:, -1] for row in ids])
    left = torch.tensor([[4, 5, 6], [0, 0, 6], [0, 5, 4]])
    as_mauve_text_takes_them = [torch.tensor([row]) for row in ids]
    for texts in (
        ["a b c", "c", "b a"],
        ids,
        {"input_ids": left, "attention_mask": left > 0},
        as_mauve_text_takes_them,
    ):
        assert_close(extractor(texts), expected)
    assert_close(TextFeatures(text_folder, pad_token_id=0)(left), expected)


def test_white_space_at_the_end_is_not_part_of_a_text(text_folder):
    extractor = TextFeatures(text_folder)
    expected = extractor(["a b."])
    for text in ("a b.\n", "a b. \r\n\n", [4, 5, 7, 3, 3], [4, 5, 8]):
        assert_close(extractor([text]), expected)
    assert not torch.allclose(extractor(["a\nb."]), expected)


@pytest.mark.parametrize("name", ["bert", "t5"])
def test_cut_ids_keep_their_special_tokens_as_cut_strings_do(name, tmp_path):
    extractor = TextFeatures(text_model(name, tmp_path), max_length=5)
    whole = transformers.AutoModel.from_pretrained(tmp_path)
    expected = (whole.encoder if name == "t5" else whole)(torch.tensor([[1, 4, 5, 6, 2]])).last_hidden_state[:, -1]
    for text in ("a b c a b", [1, 4, 5, 6, 4, 5, 2], [1, 4, 5, 6, 4], [4, 5, 6, 4]):
        assert_close(extractor([text]), expected)


def test_empty_and_over_long_texts(text_folder):
    extractor = TextFeatures(text_folder)
    assert_close(extractor(["", "a b " * 50]), extractor([[0], [4, 5] * 4]))
    assert_close(TextFeatures(text_folder, max_length=2)([[4, 5, 6]]), extractor(["a b"]))


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        ("a b", "one string"),
        ([[99]], "0 to 8"),
        ([[0.5]], r"\[0.5\] at 0"),
        (["a", None], "None at 1"),
        ([None], "None at 0"),
    ],
)
def test_a_wrong_text_is_named(text_folder, texts, message):
    with pytest.raises((TypeError, ValueError), match=message):
        TextFeatures(text_folder)(texts)


def test_no_cache_of_keys_and_values_is_built(text_folder):
    extractor, outputs = TextFeatures(text_folder), []
    extractor.model.register_forward_hook(lambda _, __, output: outputs.append(output))
    extractor(["a b"])
    assert outputs[0].past_key_values is None


@pytest.mark.parametrize(
    ("settings", "pool"),
    [
        ({"pooling_mode_mean_tokens": True, "pooling_mode_cls_token": False}, lambda states: states.mean(0)),
        ({"pooling_mode": "cls"}, lambda states: states[0]),
        ({"pooling_mode_max_tokens": True, "include_prompt": True}, lambda states: states.amax(0)),
    ],
)
def test_sentence_models_pool_as_they_declare(tmp_path, settings, pool):
    extractor = TextFeatures(text_model("sentences", tmp_path, pooling=settings))
    rows = [pool(extractor.model(torch.tensor([ids])).last_hidden_state[0]) for ids in ([1, 4, 2], [1, 5, 6, 4, 2])]
    assert_close(extractor(["a", "b c a"]), torch.nn.functional.normalize(torch.stack(rows)))


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"steps": ("Transformer", "Pooling", "Dense")}, "Dense"),
        ({"pooling": {"pooling_mode": "weightedmean"}}, "weightedmean"),
    ],
)
def test_sentence_models_with_other_steps_are_refused_by_name(tmp_path, options, named):
    with pytest.raises(ValueError, match=named):
        TextFeatures(text_model("sentences", tmp_path, **options))


@pytest.mark.parametrize("absent", [None, "modules.json", "Pooling/config.json", "sentence_bert_config.json"])
def test_a_partly_cached_sentence_model_is_never_pooled_in_another_way(tmp_path, monkeypatch, absent):
    repository, commit = tmp_path / "models--lab--sentences", "0" * 40
    (snapshot := repository / "snapshots" / commit).mkdir(parents=True)
    (repository / "refs").mkdir()
    (repository / "refs/main").write_text(commit)
    (snapshot / "sentence_bert_config.json").write_text('{"max_seq_length": 6}')
    expected = Pooling.of(text_model("sentences", snapshot), ["BertModel"])
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    if absent is None:
        assert Pooling.of("lab/sentences", ["BertModel"]) == expected == Pooling("mean", True, 6)
        return
    (snapshot / absent).unlink()
    with pytest.raises(ValueError, match=f"lab/sentences.*{absent}.*online"):
        Pooling.of("lab/sentences", ["BertModel"])


@pytest.mark.parametrize("change", [{"image_mean": [0.1] * 3}, {"resample": 0}, {"do_normalize": False}, "bfloat16"])
def test_the_same_weights_with_other_pixels_or_precision_are_refused(tmp_path, change):
    extractor, images = ImageFeatures(vision_model("vit", tmp_path)), torch.rand(12, 3, 16, 16)
    Features.extract(images, extractor).save(tmp_path / "saved.npz")
    if change != "bfloat16":
        settings = tmp_path / "preprocessor_config.json"
        settings.write_text(json.dumps(json.loads(settings.read_text()) | change))
    other = ImageFeatures(tmp_path).to(torch.bfloat16 if change == "bfloat16" else torch.float32)
    with pytest.raises(ValueError, match=r"processor=.*precision=.*processor=.*precision="):
        compare(tmp_path / "saved.npz", {"new": images}, feature=other)


def test_features_that_were_saved_without_their_processor_still_compare(tmp_path):
    extractor = ImageFeatures(vision_model("vit", tmp_path))
    replace(extractor.description, settings=()).require_like(extractor.description, "", "")
    with pytest.raises(ValueError, match="different extractors"):
        replace(extractor.description, settings=(), weights="0").require_like(extractor.description, "", "")


@pytest.mark.hub
def test_sentence_embeddings_are_those_of_sentence_transformers(tmp_path):
    code = """
from sentence_transformers import SentenceTransformer
from tests.unit.extractors.test_extractors import TEXTS, TextFeatures, assert_close

name = "sentence-transformers/all-MiniLM-L6-v2"
assert_close(TextFeatures(name)(TEXTS), SentenceTransformer(name, device="cpu").encode(TEXTS, convert_to_tensor=True))
"""
    run_with(["sentence-transformers"], code, tmp_path)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["openai-community/gpt2", "google-bert/bert-base-uncased", "google-t5/t5-small"])
def test_pretrained_text_rows_are_the_models_own_in_any_form_and_batch(name):
    extractor, model = TextFeatures(name, max_length=32), transformers.AutoModel.from_pretrained(name)
    tokenizer, encoder = transformers.AutoTokenizer.from_pretrained(name), model.encoder if "t5" in name else model
    cut = [tokenizer(text, truncation=True, max_length=32, return_tensors="pt")["input_ids"] for text in TEXTS]
    expected, lines = torch.cat([encoder(ids).last_hidden_state[:, -1] for ids in cut]), [f"{text}\n" for text in TEXTS]
    for texts in (TEXTS, lines, tokenizer(lines)["input_ids"], cut):
        assert_close(extractor(texts), expected, 1e-3)


@pytest.mark.hub
def test_dinov2_sees_blur_noise_and_dropped_classes(fashion_mnist):
    pixels, classes = map(torch.tensor, cases.fashion_mnist())
    images, extractor = pixels.view(-1, 1, 28, 28), ImageFeatures()
    real, clean = Features.extract(images[:100], extractor), images[30_000:30_100]
    blurred = clean.lerp(avg_pool2d(clean, 3, 1, 1), 0.75)
    noisy = (clean + 0.045 * normal(*clean.shape)).clamp(0, 1)
    fewer_classes = images[30_000:][classes[30_000:] < 4][:100]
    values = [FI.expected(real, fake, feature=extractor) for fake in (clean, blurred, noisy, fewer_classes)]
    assert min(values[1:]) > values[0] + 0.1


def test_loading_draws_no_progress_bar_into_a_file(text_folder, capfd):
    capfd.readouterr()
    TextFeatures(text_folder)
    assert capfd.readouterr() == ("", "")
    assert transformers.utils.logging.is_progress_bar_enabled()


@pytest.mark.parametrize("extractor", [ImageFeatures, TextFeatures])
def test_a_missing_extra_gives_the_install_command(monkeypatch, extractor):
    monkeypatch.setitem(sys.modules, "transformers", None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[models\]"'):
        extractor()
