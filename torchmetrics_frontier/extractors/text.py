"""Text features by MAUVE's protocol."""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn

from torchmetrics_frontier._runtime import arguments
from torchmetrics_frontier._runtime.exceptions import needs_extra
from torchmetrics_frontier.extractors.pretrained import ModelName, load_model


class TextFeatures(nn.Module):
    """Maps texts to a language model's last hidden state at their last token, of shape (n, d).

    It takes a list of strings, a list of token id sequences, a tensor of ids, or a tokenizer's output with
    `input_ids` and `attention_mask`, padded on either side. A row does not depend on its batch's padding. Longer
    texts keep their first `max_length` tokens. An empty text is read as the model's start token alone.

    Args:
        model: The name or folder of a language model that transformers can load. Published MAUVE values use GPT-2
            large.
        max_length: The number of tokens that both sides are cut to, at most the model's context.
        pad_token_id: For ids without an attention mask, the id to leave out.
        batch_size: The most texts that pass through the model at once.
    """

    def __init__(
        self,
        model: ModelName = "openai-community/gpt2-large",
        *,
        max_length: int = 1024,
        pad_token_id: int | None = None,
        batch_size: int = 16,
    ) -> None:
        super().__init__()
        arguments.integer("max_length", max_length, 1, 2**31)
        self.batch_size = arguments.integer("batch_size", batch_size, 1, 2**31)
        self.pad_token_id = pad_token_id
        with needs_extra("models"):
            from transformers import AutoTokenizer
        self.model, _ = load_model(model)
        self.tokenizer: Any = AutoTokenizer.from_pretrained(model, truncation_side="right")
        context = getattr(self.model.config, "max_position_embeddings", max_length)
        self.max_length = min(max_length, context, self.tokenizer.model_max_length)
        starts = self.tokenizer.bos_token_id, self.tokenizer.cls_token_id, self.tokenizer.eos_token_id, 0
        self.start_token = next(token for token in starts if token is not None)

    def forward(self, texts: Any) -> Tensor:
        sequences = [ids[: self.max_length] or [self.start_token] for ids in self._token_ids(texts)]
        vocabulary = self.model.get_input_embeddings().num_embeddings
        if any(min(ids) < 0 or max(ids) >= vocabulary for ids in sequences):
            raise ValueError(f"Token ids must be from 0 to {vocabulary - 1}. Use the ids of this model's tokenizer.")
        # Texts of similar length share a batch, which saves padding.
        order = torch.tensor([len(ids) for ids in sequences]).argsort(stable=True)
        rows = torch.cat([self._embed([sequences[i] for i in batch]) for batch in order.split(self.batch_size)])
        return rows[order.argsort()]

    def _token_ids(self, texts: Any) -> list[list[int]]:
        if isinstance(texts, str):
            raise TypeError("`texts` must be a list of strings, got one string.")
        masks = None
        if isinstance(texts, Mapping):
            texts, masks = texts["input_ids"], texts.get("attention_mask")
        if all(isinstance(text, str) for text in texts):
            return list(self.tokenizer(list(map(str, texts)), truncation=True, max_length=self.max_length)["input_ids"])
        sequences = []
        for index, text in enumerate(texts):
            ids = None if isinstance(text, str) or text is None else torch.as_tensor(text)
            if ids is None or ids.ndim != 1 or (len(ids) and ids.is_floating_point()):
                raise TypeError(f"Texts must be all strings or all sequences of token ids, got {text!r} at {index}.")
            if masks is not None:
                ids = ids[torch.as_tensor(masks[index], dtype=torch.bool)]
            elif self.pad_token_id is not None:
                ids = ids[ids != self.pad_token_id]
            sequences.append(ids.tolist())
        return sequences

    def _embed(self, sequences: list[list[int]]) -> Tensor:
        device, longest = self.model.device, max(map(len, sequences))
        ids = torch.tensor([ids + ids[-1:] * (longest - len(ids)) for ids in sequences], device=device)
        lengths = torch.tensor([len(ids) for ids in sequences], device=device)
        mask = torch.arange(longest, device=device) < lengths[:, None]
        hidden: Tensor = self.model(input_ids=ids, attention_mask=mask.long()).last_hidden_state
        return hidden[torch.arange(len(ids), device=device), lengths - 1].float()
