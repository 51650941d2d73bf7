"""Images in memory and in folders."""

import numpy as np
import torch
from PIL import Image


def random_pixels(n, seed=0):
    return np.random.default_rng(seed).integers(256 - 40 * seed, size=(n, 8, 8, 3), dtype=np.uint8)


def write_images(folder, n, seed=0):
    folder.mkdir(parents=True)
    for index, pixels in enumerate(random_pixels(n, seed)):
        Image.fromarray(pixels).save(folder / f"{index:05}.png")
    return folder


def as_unit(pixels):
    return torch.from_numpy(pixels).permute(0, 3, 1, 2) / 255
