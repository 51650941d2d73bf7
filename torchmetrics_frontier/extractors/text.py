"""Text features from a pretrained language model."""

from typing import Any

import torch
from torch import Tensor, nn

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.exceptions import needs_extra
from torchmetrics_frontier.data.layout import Description
from torchmetrics_frontier.extractors.pooling import Pooling
from torchmetrics_frontier.extractors.pretrained import ModelName, describe, load_model, refusal, with_precision
from torchmetrics_frontier.extractors.tokens import TokenReader

DEFAULT_TEXT_MODEL = "openai-community/gpt2-large"


class TextFeatures(nn.Module):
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
        batch_size: The most texts that pass through the model at once.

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
        batch_size: int = 16,
    ) -> None:
        super().__init__()
        arguments.integer("max_length", max_length, 1, 2**31)
        self.batch_size = arguments.integer("batch_size", batch_size, 1, 2**31)
        with needs_extra("models"):
            from transformers import AutoTokenizer
        whole, absent = load_model(model)
        self.model = whole.get_encoder() if whole.config.is_encoder_decoder else whole
        if self.model.main_input_name != "input_ids" or hasattr(whole.config, "vision_config"):
            raise refusal(model, f"{type(whole).__name__} is not a model of text alone")
        self.model.config.use_cache = False  # nothing is generated, and the cache would be far larger than the states
        self.tokenizer: Any = AutoTokenizer.from_pretrained(model)
        self._pooling = Pooling.of(model, whole.config.architectures or ())
        context = getattr(self.model.config, "max_position_embeddings", max_length)
        self.max_length: int = min(max_length, context, self.tokenizer.model_max_length, self._pooling.max_length)
        settings = {"max_length": self.max_length, "pooling": self._pooling.mode}
        self._description = describe("TextFeatures", model, whole, absent, **settings)
        self._reader = TokenReader(self.tokenizer, self.max_length, pad_token_id, self._pooling.lowers_case)

    @property
    def description(self) -> Description:
        return with_precision(self._description, self.model)

    @property
    def pad_token_id(self) -> int | None:
        return self._reader.pad_token_id

    def forward(self, texts: Any) -> Tensor:
        sequences = self._reader(texts)
        vocabulary = self.model.get_input_embeddings().num_embeddings
        if any(min(ids) < 0 or max(ids) >= vocabulary for ids in sequences):
            raise ValueError(f"Token ids must be from 0 to {vocabulary - 1}. Use the ids of this model's tokenizer.")
        # Texts of similar length share a batch, which saves padding.
        order = torch.tensor([len(ids) for ids in sequences]).argsort(stable=True)
        rows = torch.cat([self._embed([sequences[i] for i in batch]) for batch in order.split(self.batch_size)])
        return rows[order.argsort()]

    def _embed(self, sequences: list[list[int]]) -> Tensor:
        device, longest = self.model.device, max(map(len, sequences))
        ids = torch.tensor([ids + ids[-1:] * (longest - len(ids)) for ids in sequences], device=device)
        lengths = torch.tensor([len(ids) for ids in sequences], device=device)
        mask = torch.arange(longest, device=device) < lengths[:, None]
        return self._pooling(self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state, mask)
