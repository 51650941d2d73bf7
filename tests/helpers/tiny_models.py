"""Tiny random models, saved as the hub's are."""

import json

import tokenizers
import torch
import transformers as hf
from sklearn.datasets import load_sample_image

PHOTO = torch.tensor(load_sample_image("china.jpg")).permute(2, 0, 1)
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}
PATCHES = TINY | {"image_size": 32, "patch_size": 8}
SQUARE = {"size": {"height": 32, "width": 32}}
CROPPED = {"size": {"shortest_edge": 64}, "crop_size": {"height": 64, "width": 64}}
#: The class of the saved model, its configuration, its processor's type and that one's settings.
VISION = {
    "vit": ("ViTForImageClassification", PATCHES, "ViT", SQUARE),
    "vit_mae": ("ViTMAEModel", PATCHES, "ViT", SQUARE),
    "ijepa": ("IJepaForImageClassification", PATCHES, "ViT", SQUARE),
    "convnext": (
        "ConvNextForImageClassification",
        {"hidden_sizes": [8] * 4, "depths": [1] * 4},
        "ConvNext",
        {"size": {"shortest_edge": 64}},
    ),
    "efficientnet": (
        "EfficientNetForImageClassification",
        {"width_coefficient": 0.1, "depth_coefficient": 0.1, "hidden_dim": 128, "initializer_range": 0.4},
        "EfficientNet",
        {"size": {"height": 64, "width": 64}},
    ),
    "levit": (
        "LevitForImageClassification",
        {"image_size": 64, "hidden_sizes": [16, 32, 48], "depths": [1] * 3, "initializer_range": 0.2},
        "Levit",
        CROPPED,
    ),
    "mobilevit": (
        "MobileViTForImageClassification",
        {"image_size": 64, "hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7, "initializer_range": 0.4},
        "MobileViT",
        CROPPED,
    ),
    "segformer": (
        "SegformerForImageClassification",
        {"hidden_sizes": [40] * 4, "depths": [1] * 4},
        "Segformer",
        SQUARE,
    ),
    "clip": (
        "CLIPModel",
        {"vision_config": PATCHES | {"image_size": 64}, "text_config": TINY | {"vocab_size": 8}},
        "CLIP",
        CROPPED,
    ),
    "videomae": ("VideoMAEModel", PATCHES, "ViT", SQUARE),
}
VOCABULARY = ["<s>", "[CLS]", "[SEP]", "\n", "a", "b", "c", ".", ".\n"]


def saved(name, config, folder):
    with torch.random.fork_rng():
        torch.manual_seed(0)
        cls = getattr(hf, name)
        cls(cls.config_class(**config)).save_pretrained(folder)
    return folder


def vision_model(name, folder):
    cls, config, processor, settings = VISION[name]
    settings = settings | {"image_processor_type": f"{processor}ImageProcessor"}
    (folder / "preprocessor_config.json").write_text(json.dumps(settings))
    return saved(cls, config, folder)


def text_model(name, folder, steps=("Transformer", "Pooling", "Normalize"), pooling=None):
    """Each character but the space is a token. All but GPT-2 put special tokens around a text."""
    vocabulary = {token: index for index, token in enumerate(VOCABULARY)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, "<s>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.Split(tokenizers.Regex(r"\.\n|[^ ]"), "removed", invert=True)
    if name != "gpt2":
        tokenizer.post_processor = tokenizers.processors.BertProcessing(("[SEP]", 2), ("[CLS]", 1))
    size = {"vocab_size": len(VOCABULARY), "tokenizer_class": "PreTrainedTokenizerFast"}
    if name == "gpt2":
        saved("GPT2Model", size | {"n_positions": 8, "n_embd": 16, "n_layer": 1, "n_head": 2}, folder)
    elif name == "t5":
        saved("T5Model", size | {"d_model": 16, "d_ff": 16, "num_layers": 1, "num_heads": 2}, folder)
    else:
        saved("BertModel", size | TINY | {"max_position_embeddings": 8}, folder)
    hf.PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>").save_pretrained(folder)
    if name == "sentences":
        modules = [{"type": f"sentence_transformers.models.{step}", "path": step} for step in steps]
        (folder / "modules.json").write_text(json.dumps(modules))
        (folder / "Pooling").mkdir()
        (folder / "Pooling/config.json").write_text(json.dumps(pooling or {"pooling_mode_mean_tokens": True}))
    return folder
