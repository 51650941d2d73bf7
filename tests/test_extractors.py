"""The extractors on tiny random models from a folder, and on pretrained ones where marked."""

import sys

import pytest
import tokenizers
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_image
from transformers.models.auto.image_processing_auto import AutoImageProcessor

from benchmarks.image_corruptions import corruption_scores
from torchmetrics_frontier.extractors import ImageFeatures, TextFeatures

TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
PHOTO = torch.tensor(load_sample_image("china.jpg")).permute(2, 0, 1)


@pytest.fixture(scope="module")
def vision_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("vision")
    config = transformers.ViTConfig(image_size=32, patch_size=8, **TINY)
    transformers.ViTForImageClassification(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text('{"image_processor_type": "ViTImageProcessor", "size": 32}')
    return folder


@pytest.fixture(scope="module")
def text_folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("text")
    config = transformers.GPT2Config(vocab_size=4, n_positions=8, n_embd=16, n_layer=1, n_head=2)
    transformers.GPT2Model(config).save_pretrained(folder)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({"<s>": 0, "a": 1, "b": 2, "c": 3}, "<s>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>").save_pretrained(folder)
    (folder / "config.json").write_text(config.to_json_string())
    return folder


def assert_follows_its_processor(name):
    extractor, processor = ImageFeatures(name), AutoImageProcessor.from_pretrained(name)
    for image in (PHOTO, PHOTO[:, :301, :123], PHOTO[:, 200:228, 200:228]):
        pixels = processor(Image.fromarray(image.permute(1, 2, 0).numpy()), return_tensors="pt")["pixel_values"]
        assert (extractor._preprocess(image[None] / 255) - pixels).abs().mean() < 0.002
        assert torch.cosine_similarity(extractor(image[None]), extractor._embed(pixels)) > 0.999


def test_images_are_prepared_as_the_models_processor_does(vision_folder):
    assert_follows_its_processor(vision_folder)


@pytest.mark.hub
@pytest.mark.parametrize("name", ["facebook/dinov2-small", "microsoft/resnet-50"])
def test_images_are_prepared_as_pretrained_processors_do(name):
    assert_follows_its_processor(name)


def test_all_forms_of_an_image_give_its_row(vision_folder):
    extractor, grey = ImageFeatures(vision_folder, batch_size=2), PHOTO[:, :40, :50]
    expected = extractor.model(extractor._preprocess(grey[:, None] / 255)).last_hidden_state[:, 0]
    for images in (
        grey,
        grey[:, None],
        grey[:, None].expand(-1, 3, -1, -1),
        grey.double() / 255,
        grey.numpy(),
        list(grey),
    ):
        torch.testing.assert_close(extractor(images), expected, atol=1e-4, rtol=0)
    signed = ImageFeatures(vision_folder, value_range=(-1, 1))
    torch.testing.assert_close(signed(grey / 127.5 - 1), expected, atol=1e-4, rtol=0)


def test_images_plainly_outside_the_range_are_refused(vision_folder):
    extractor, images = ImageFeatures(vision_folder), PHOTO[None] / 255
    for wrong in (images * 255, images * 2 - 1):
        with pytest.raises(ValueError, match="value_range"):
            extractor(wrong)
    with pytest.raises(ValueError, match="shape"):
        extractor(images.permute(0, 2, 3, 1))
    torch.testing.assert_close(extractor(images * 1.1), extractor((images * 1.1).clamp(0, 1)))
    assert extractor(torch.cat([images, images + torch.inf])).isnan().all(1).tolist() == [False, True]


def test_a_texts_row_is_its_last_hidden_state_whatever_the_padding(text_folder):
    extractor, ids = TextFeatures(text_folder, batch_size=2), [[1, 2, 3], [3], [2, 1]]
    expected = torch.cat([extractor.model(torch.tensor([row])).last_hidden_state[:, -1] for row in ids])
    left = torch.tensor([[1, 2, 3], [0, 0, 3], [0, 2, 1]])
    for texts in (["a b c", "c", "b a"], ids, {"input_ids": left, "attention_mask": left > 0}):
        torch.testing.assert_close(extractor(texts), expected)
    torch.testing.assert_close(TextFeatures(text_folder, pad_token_id=0)(left), expected)


def test_empty_and_over_long_texts(text_folder):
    extractor = TextFeatures(text_folder)
    torch.testing.assert_close(extractor(["", "a b " * 50]), extractor([[0], [1, 2] * 4]))
    torch.testing.assert_close(TextFeatures(text_folder, max_length=2)([[1, 2, 3]]), extractor(["a b"]))
    for wrong in ("a b", [[9]], [[0.5]], ["a", None]):
        with pytest.raises((TypeError, ValueError), match=r"strings|ids"):
            extractor(wrong)


@pytest.mark.hub
def test_pretrained_text_rows_do_not_depend_on_their_batch():
    extractor, texts = TextFeatures("distilbert/distilgpt2"), ["Short.", "", "A rather longer sentence. " * 300]
    torch.testing.assert_close(extractor(texts), torch.cat([extractor([text]) for text in texts]), atol=1e-3, rtol=1e-4)


@pytest.mark.hub
def test_dinov2_sees_blur_noise_and_dropped_classes(fashion_mnist):
    scores = corruption_scores(n=100, levels=[3])
    clean = scores.pop("none")[0]
    assert all(values[0] > clean + 0.1 for values in scores.values())


@pytest.mark.parametrize("extractor", [ImageFeatures, TextFeatures])
def test_a_missing_extra_gives_the_install_command(monkeypatch, extractor):
    for name in ("transformers", "transformers.models.auto.image_processing_auto"):
        monkeypatch.setitem(sys.modules, name, None)
    with pytest.raises(ModuleNotFoundError, match=r'pip install "\.\[models\]"'):
        extractor()
