"""Scores every span of a sentence, up to a length, over a pretrained encoder.

B is the sentences, S tokens, W words, L the longest span in words, N all the spans of a batch, C the labels.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence
from transformers import PreTrainedModel, PreTrainedTokenizerBase

from eros_extraction.eepd.sentences import Sentence, SentenceReader

NONE = 0
"""A span that is no entity has this class. Label number k is class k + 1."""

_SHARE_OF_ENTITIES = 0.005


@dataclass
class EEPDSettings:
    labels: list[str]
    max_span_words: int
    binary_head: bool
    """If the "is it an entity" head was trained, that head counts toward a span's confidence."""
    width: int = 256
    threshold: float = 0.5


class SentenceBatch(NamedTuple):
    ids: Tensor
    """[B, S], padded with −1."""
    tokens: Tensor
    """[B, W, 2]: each word's first and last token, padded with −1."""

    @classmethod
    def of(cls, sentences: Sequence[Sentence]) -> Self:
        parts = [s.ids for s in sentences], [s.tokens for s in sentences]
        return cls(*(pad_sequence(list(map(torch.tensor, rows)), True, padding_value=-1) for rows in parts))


class Spans(NamedTuple):
    places: Tensor
    """[N, 3]: the sentence, the first word, and the number of words after it."""
    vectors: Tensor
    """[N, width]"""
    label_logits: Tensor
    """[N, 1 + C]"""
    entity_logits: Tensor
    """[N]"""


class SpanHead(nn.Module):
    """Builds each span's vector from its two ends and its length, and classifies the span."""

    def __init__(self, hidden_size: int, settings: EEPDSettings) -> None:
        super().__init__()
        width = settings.width
        labels = len(settings.labels)
        # A linear layer over [first; last; length] is the sum of these three, and each word is projected only once.
        self.first = nn.Linear(hidden_size, width)
        self.last = nn.Linear(hidden_size, width)
        self.length = nn.Embedding(settings.max_span_words, width)
        self.mix = nn.Sequential(nn.LayerNorm(width), nn.GELU(), nn.Linear(width, width), nn.GELU())
        self.label = nn.Linear(width, 1 + labels)
        self.entity = nn.Linear(width, 1)
        # Nearly all spans are no entity. The biases start at that prior, or learning it would disturb the encoder.
        nn.init.normal_(self.length.weight, std=0.1)
        nn.init.constant_(self.entity.bias, math.log(_SHARE_OF_ENTITIES))
        nn.init.constant_(self.label.bias, math.log(_SHARE_OF_ENTITIES / labels))
        nn.init.zeros_(self.label.bias[NONE])

    def forward(self, states: Tensor, tokens: Tensor) -> Spans:
        """Score every span, from the encoder's states [B, S, D] and each word's first and last token [B, W, 2]."""
        first, last = (states.take_along_dim(tokens[..., end, None].clamp(min=0), dim=1) for end in (0, 1))
        starts = torch.arange(tokens.shape[1], device=states.device)
        extents = torch.arange(self.length.num_embeddings, device=states.device)
        words = (tokens[..., 0] >= 0).sum(1)
        places = (starts[:, None] + extents < words[:, None, None]).nonzero()
        row, start, extent = places.unbind(1)
        vectors = self.mix(self.first(first)[row, start] + self.last(last)[row, start + extent] + self.length(extent))
        return Spans(places, vectors.float(), self.label(vectors).float(), self.entity(vectors).float().squeeze(1))


class EEPD(nn.Module):
    def __init__(self, backbone: PreTrainedModel, tokenizer: PreTrainedTokenizerBase, settings: EEPDSettings) -> None:
        super().__init__()
        self.backbone = backbone
        self.settings = settings
        self.head = SpanHead(backbone.config.hidden_size, settings)
        positions = getattr(backbone.config, "max_position_embeddings", None)
        self.reader = SentenceReader(tokenizer, positions)

    def forward(self, batch: SentenceBatch) -> Spans:
        ids, tokens = (part.to(self.backbone.device) for part in batch)
        padded = ids.masked_fill(ids < 0, self.reader.tokenizer.pad_token_id or 0)
        return self.head(self.backbone(input_ids=padded, attention_mask=(ids >= 0).long()).last_hidden_state, tokens)

    def confidence(self, spans: Spans) -> tuple[Tensor, Tensor]:
        """Return each span's P(entity) · P(likeliest label | entity), and the number of that label. Both are [N]."""
        is_entity = 1 - spans.label_logits.softmax(1)[:, NONE]
        if self.settings.binary_head:
            is_entity = (is_entity + spans.entity_logits.sigmoid()) / 2
        share, label = spans.label_logits[:, NONE + 1 :].softmax(1).max(1)
        return is_entity * share, label
