"""Text features from a pretrained language model."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor
lazy from transformers import AutoTokenizer

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.devices import CPU
from torchmetrics_frontier._runtime.exceptions import require_extra
from torchmetrics_frontier.extractors.base import Extractor, Precision
from torchmetrics_frontier.extractors.pooling import Pooling
from torchmetrics_frontier.extractors.pretrained import ModelName, built_on_the_cpu, describe, load_model, refusal
from torchmetrics_frontier.extractors.tokens import TokenReader

DEFAULT_TEXT_MODEL = "openai-community/gpt2-large"
#: Tokens in a batch, with its padding: enough to keep the device busy, and few enough for texts of like length.
_CPU_TOKENS, _ACCELERATOR_TOKENS = 2**11, 2**14
_PADDING = -1
_PROBE = "The river rose overnight, and by morning the lower fields were gone.", "def f(x): return 42"


class TextFeatures(Extractor):
    """Maps texts to a language model's last hidden state at their last token, of shape (n, d), as MAUVE does.

    A sentence-transformers model gives its own embedding instead, and an encoder-decoder the states of its encoder.

    It takes a list of strings, a list of token id sequences, a tensor of ids, or a tokenizer's output with
    `input_ids` and `attention_mask`, padded on either side. A row does not depend on its batch's padding. White space
    at the end is not part of a text, and longer texts keep their first `max_length` tokens. An empty text counts, and
    is read as the model's special tokens alone.

    Args:
        model: The name or folder of a language model that transformers can load. Published MAUVE values use GPT-2
            large.
        max_length: The number of tokens that both sides are cut to, at most the model's context.
        pad_token_id: For ids without an attention mask, the id to leave out.
        batch_size: The most texts that pass through the model at once. By default a batch is bounded by its tokens.
        precision: "auto" is "float16" on CUDA and "float32" elsewhere. A model or a text for which float16 gives
            wrong rows is run in float32.
        compile: Whether to run the model through `torch.compile`.

    Raises:
        ValueError: If the model has no features of its own for a text alone, or an id is not in its vocabulary.
        TypeError: If the texts are not all strings or all sequences of ids.
    """

    def __init__(
        self,
        model: ModelName = DEFAULT_TEXT_MODEL,
        *,
        max_length: int = 1024,
        pad_token_id: int | None = None,
        batch_size: int | None = None,
        precision: Precision = "auto",
        compile: bool = False,
    ) -> None:
        super().__init__(batch_size, precision, compile)
        arguments.integer("max_length", max_length, 1, 2**31)
        require_extra("models", "transformers")
        with built_on_the_cpu(self):
            whole, absent = load_model(model)
            self.model = whole.get_encoder() if whole.config.is_encoder_decoder else whole
            if self.model.main_input_name != "input_ids" or hasattr(whole.config, "vision_config"):
                raise refusal(model, f"{type(whole).__name__} is not a model of text alone")
            # Nothing is generated, and the cache would be far larger than the states.
            self.model.config.use_cache = False
            self.tokenizer: Any = AutoTokenizer.from_pretrained(model)
            self._pooling = Pooling.of(model, whole.config.architectures or ())
            context = getattr(self.model.config, "max_position_embeddings", max_length)
            self.max_length: int = min(max_length, context, self.tokenizer.model_max_length, self._pooling.max_length)
            settings = {"max_length": self.max_length, "pooling": self._pooling.mode}
            self._description = describe("TextFeatures", model, whole, absent, **settings)
        self._reader = TokenReader(self.tokenizer, self.max_length, pad_token_id, self._pooling.lowers_case)

    @property
    def pad_token_id(self) -> int | None:
        return self._reader.pad_token_id

    def _extract(self, samples: Any) -> Tensor:
        sequences = self._reader(samples)
        vocabulary = self.model.get_input_embeddings().num_embeddings
        if any(min(ids) < 0 or max(ids) >= vocabulary for ids in sequences):
            raise ValueError(f"Token ids must be from 0 to {vocabulary - 1}. Use the ids of this model's tokenizer.")
        # Texts of similar length share a batch, which saves padding.
        order = np.argsort([-len(ids) for ids in sequences], kind="stable")
        rows = torch.cat([self._run(self._padded(batch)) for batch in self._batches([sequences[i] for i in order])])
        return rows[torch.from_numpy(order.argsort())]

    def _batches(self, longest_first: list[list[int]]) -> Iterator[list[list[int]]]:
        tokens, start = _CPU_TOKENS if self.model.device == CPU else _ACCELERATOR_TOKENS, 0
        while start < len(longest_first):
            size = min(max(1, tokens // len(longest_first[start])), self.batch_size or tokens)
            yield longest_first[start : start + size]
            start += size

    def _padded(self, sequences: list[list[int]]) -> Tensor:
        longest = max(map(len, sequences))
        return torch.tensor([ids + [_PADDING] * (longest - len(ids)) for ids in sequences], device=self.model.device)

    def _probe(self) -> Tensor:
        return self._padded(self._reader(_PROBE))

    def _embed(self, inputs: Tensor) -> Tensor:
        mask = inputs != _PADDING
        ids = torch.where(mask, inputs, inputs[:, :1])
        return self._pooling(self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state, mask)
