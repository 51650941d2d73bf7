"""Images, texts and a model for the benchmarks of extraction. None of them needs a download."""

import json
from pathlib import Path

import numpy as np
import torch
import transformers
from PIL import Image
from sklearn.datasets import load_sample_images

#: As DINOv2-small's own processor has them.
DINOV2_PIXELS = {
    "image_processor_type": "BitImageProcessor",
    "size": {"shortest_edge": 256},
    "crop_size": {"height": 224, "width": 224},
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}


def photographs(n: int, side: int, seed: int = 0) -> list[Image.Image]:
    """Random crops of scikit-learn's two photographs, with a little noise so that they compress as such."""
    rng, sources, images = np.random.default_rng(seed), load_sample_images().images, []
    noise = rng.integers(-3, 4, (side, side, 3))
    for _ in range(n):
        source, size = sources[rng.integers(2)], rng.integers(40, 400)
        top, left = rng.integers(np.array(source.shape[:2]) - size)
        crop = Image.fromarray(source[top : top + size, left : left + size]).resize((side, side))
        images.append(Image.fromarray((np.asarray(crop) + noise).clip(0, 255).astype(np.uint8)))
    return images


def as_bytes(images: list[Image.Image]) -> torch.Tensor:
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2).contiguous()


def write_folder(folder: Path, n: int, side: int, suffix: str = ".png") -> Path:
    """Writing is slower than reading, so the files repeat after the first hundred."""
    folder.mkdir()
    paths = [folder / f"{index:06}{suffix}" for index in range(n)]
    for path, image in zip(paths, photographs(min(n, 100), side), strict=False):
        image.save(path, quality=90)
    for index, path in enumerate(paths[100:]):
        path.hardlink_to(paths[index % 100])
    return folder


def texts(n: int) -> list[str]:
    """Passages of Python's own manual, with log-normal lengths of about 100 tokens."""
    from pydoc_data.topics import topics

    rng, words = np.random.default_rng(0), " ".join(topics.values()).split()
    lengths = rng.lognormal(4, 0.8, n).clip(3, 600).astype(int)
    return [" ".join(words[start : start + n]) for n in lengths for start in [rng.integers(len(words) - n)]]


def untrained_dinov2(folder: Path, layers: int = 12) -> Path:
    """It takes as long as DINOv2-small, but its rows mean little."""
    config = transformers.Dinov2Config(hidden_size=384, num_attention_heads=6, num_hidden_layers=layers)
    transformers.Dinov2Model(config).save_pretrained(folder)
    (folder / "preprocessor_config.json").write_text(json.dumps(DINOV2_PIXELS))
    return folder
