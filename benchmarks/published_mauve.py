"""From raw texts to the MAUVE of 0.7797 that Su and Xu published for GPT-2 XL with contrastive search on WikiText.

The texts are at github.com/yxuansu/Contrastive_Search_versus_Contrastive_Decoding: a JSON list of records with
`reference_text` and `generated_result`.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import torch

from torchmetrics_frontier import MAUVE
from torchmetrics_frontier.extractors import TextFeatures

LENGTH = 128


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("texts", type=Path)
    parser.add_argument("--bfloat16", action="store_true", help="faster on processors that have it")
    parser.add_argument("--save", type=Path, help="an .npz file for the features, to be named by $GPT2_FEATURES")
    options = parser.parse_args()
    records = json.loads(options.texts.read_text())
    extractor = TextFeatures("openai-community/gpt2", max_length=LENGTH)
    pairs = [(record["reference_text"], record["generated_result"]["0"]) for record in records]
    pairs = [pair for pair in pairs if all(len(extractor.tokenizer.encode(text)) >= LENGTH for text in pair)]
    with torch.autocast("cpu", enabled=options.bfloat16):
        human, model = (extractor(texts) for texts in zip(*pairs, strict=True))
    if options.save:
        np.savez(options.save, human=human.half().numpy(), model=model.half().numpy())
    values = []
    for seed in range(5):
        metric = MAUVE(seed=seed)
        metric.update(human, real=True)
        metric.update(model, real=False)
        values.append(float(metric.compute()))
    print(f"{len(pairs)} pairs; MAUVE {np.mean(values):.4f}, s.d. {np.std(values, ddof=1):.4f} over five seeds")


if __name__ == "__main__":
    main()
