"""Small generative models of Fashion-MNIST, and pools of samples from their checkpoints."""

from collections.abc import Callable, Sequence
from itertools import pairwise

import numpy as np
import torch
from torch import Tensor, nn

from benchmarks import cases

#: The models train on the first images, and are compared with the others.
NUM_TRAIN = 40_000
POOL = 30_000


def perceptron(*widths: int) -> nn.Sequential:
    return nn.Sequential(*[part for pair in pairwise(widths) for part in (nn.Linear(*pair), nn.SiLU())][:-1])


def checkpoints(model: nn.Module, loss: Callable, sample: Callable, train: Tensor, steps: Sequence[int]) -> dict:
    optimizer, pools = torch.optim.Adam(model.parameters(), 1e-3, fused=True), {}
    for step in range(1, max(steps) + 1):
        optimizer.zero_grad()
        loss(train[torch.randint(len(train), (256,))]).backward()
        optimizer.step()
        if step in steps:
            with torch.no_grad():
                pools[step] = sample().numpy()
    return pools


def flow(steps: Sequence[int] = (125, 250, 500, 2000)) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Held-out images and samples of a flow-matching network, both in 32 principal components."""
    torch.manual_seed(0)
    images = torch.from_numpy(cases.fashion_mnist()[0])
    images -= images.mean(0)
    components = images @ torch.linalg.eigh(images.T @ images).eigenvectors[:, -32:]
    components /= components.std()
    velocity = perceptron(33, 256, 256, 256, 32)

    def loss(data: Tensor) -> Tensor:
        noise, time = torch.randn_like(data), torch.rand(len(data), 1)
        return (velocity(torch.cat([noise.lerp(data, time), time], 1)) - (data - noise)).square().mean()

    def sample() -> Tensor:
        rows = torch.randn(POOL, 32)
        for time in torch.arange(40) / 40:
            rows += velocity(torch.cat([rows, time.expand(POOL, 1)], 1)) / 40
        return rows

    return components[NUM_TRAIN:].numpy(), checkpoints(velocity, loss, sample, components[:NUM_TRAIN], steps)


def vae(steps: Sequence[int] = (500, 1000, 2000, 4000)) -> tuple[np.ndarray, dict[int, np.ndarray]]:
    """Held-out images and the decoder means of a VAE, as pixels."""
    torch.manual_seed(0)
    images = torch.from_numpy(cases.fashion_mnist()[0])
    encoder, decoder = perceptron(784, 256, 32), perceptron(16, 256, 784)

    def loss(data: Tensor) -> Tensor:
        mean, log_scale = encoder(data).chunk(2, 1)
        logits = decoder(mean + log_scale.exp() * torch.randn_like(mean))
        kl = ((mean.square() + (2 * log_scale).exp()) / 2 - log_scale).sum()
        return (nn.functional.binary_cross_entropy_with_logits(logits, data, reduction="sum") + kl) / len(data)

    def sample() -> Tensor:
        return decoder(torch.randn(POOL, 16)).sigmoid()

    both = nn.ModuleList([encoder, decoder])
    return images[NUM_TRAIN:].numpy(), checkpoints(both, loss, sample, images[:NUM_TRAIN], steps)


def dinov2(pixels: np.ndarray) -> np.ndarray:
    """DINOv2's features of the images at 56 × 56, which is quick enough for thousands on a CPU."""
    from transformers import AutoModel

    model = AutoModel.from_pretrained("facebook/dinov2-small").eval()
    images = nn.functional.interpolate(torch.from_numpy(pixels).view(-1, 1, 28, 28), 56, mode="bilinear")
    with torch.no_grad():
        batches = ((batch.expand(-1, 3, -1, -1) - 0.45) / 0.225 for batch in images.split(250))
        return torch.cat([model(batch).pooler_output for batch in batches]).numpy()
