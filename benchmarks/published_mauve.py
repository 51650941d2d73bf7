"""From raw texts to the MAUVE of 0.7797 that Su and Xu published for GPT-2 XL with contrastive search on WikiText.

The texts are at github.com/yxuansu/Contrastive_Search_versus_Contrastive_Decoding: a JSON list of records with
`reference_text` and `generated_result`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

from torchmetrics_frontier.extractors import TextFeatures
from torchmetrics_frontier.functional import mauve

LENGTH = 128


def extractor_in(precision: str) -> TextFeatures:
    return TextFeatures("openai-community/gpt2", max_length=LENGTH, precision=precision)


def texts_in(path: Path, extractor: TextFeatures) -> tuple[list[str], list[str]]:
    """By people and by the model, where both are long enough."""
    pairs = [(record["reference_text"], record["generated_result"]["0"]) for record in json.loads(path.read_text())]
    pairs = [pair for pair in pairs if all(len(extractor.tokenizer.encode(text)) >= LENGTH for text in pair)]
    return [human for human, _ in pairs], [model for _, model in pairs]


def print_mauve(human: torch.Tensor, model: torch.Tensor) -> None:
    values = [float(mauve(human, model, seed=seed)) for seed in range(5)]
    print(f"{len(human)} pairs; MAUVE {np.mean(values):.4f}, s.d. {np.std(values, ddof=1):.4f} over five seeds")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--save", type=Path, help="an .npz file for the features, to be named by $GPT2_FEATURES")
    options, extractor = parser.parse_args(), extractor_in("float32")
    human, model = map(extractor, texts_in(options.texts, extractor))
    if options.save:
        np.savez(options.save, human=human.half().numpy(), model=model.half().numpy())
    print_mauve(human, model)


if __name__ == "__main__":
    main()
