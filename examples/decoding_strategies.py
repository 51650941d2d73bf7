"""Compares a small language model's decoding strategies by FI and MAUVE.

The reference is a file of human texts, one on each line, or else the model's own unrestricted samples.
"""

import argparse
from pathlib import Path

import torch
from torchmetrics import MetricCollection
from transformers import AutoModelForCausalLM, AutoTokenizer

from torchmetrics_frontier import MAUVE, FrontierIntegral
from torchmetrics_frontier.extractors import TextFeatures

MODEL = "distilbert/distilgpt2"
STRATEGIES = {
    "sampling": {},
    "nucleus 0.9": {"top_p": 0.9},
    "top-10": {"top_k": 10},
    "greedy": {"top_k": 1},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--texts", type=Path, help="human texts")
parser.add_argument("--quick", action="store_true")
options = parser.parse_args()
num_batches, length = (1, 6) if options.quick else (10, 32)

torch.manual_seed(0)
tokenizer, model = AutoTokenizer.from_pretrained(MODEL), AutoModelForCausalLM.from_pretrained(MODEL)


def generate(**strategy):
    start = torch.full((50, 1), tokenizer.bos_token_id)
    settings = {"do_sample": True, "top_k": 0, "min_new_tokens": length, "max_new_tokens": length} | strategy
    for _ in range(num_batches):
        ids = model.generate(
            start, attention_mask=torch.ones_like(start), pad_token_id=tokenizer.eos_token_id, **settings
        )
        yield tokenizer.batch_decode(ids[:, 1:])


feature = TextFeatures(MODEL, max_length=length)
metrics = MetricCollection([cls(feature, reset_real_features=False) for cls in (FrontierIntegral, MAUVE)])
for texts in [options.texts.read_text().splitlines()] if options.texts else generate():
    metrics.update(texts, real=True)
for name, strategy in STRATEGIES.items():
    metrics.reset()
    for texts in generate(**strategy):
        metrics.update(texts, real=False)
    values = metrics.compute()
    print(f"{name:12} FI {values['FrontierIntegral']:.3f}  MAUVE {values['MAUVE']:.3f}")
