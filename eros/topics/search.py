"""Scores every sentence of a document for every topic, by a sentence encoder.

N is the sentences, K the topics.
"""

import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import normalize

from eros.data.examples import Example
from eros.topics.details import details
from eros.topics.file import Topic
from eros.topics.quotes import Quote, quote_at, unwrapped
from eros_extraction.errors import ErosError
from eros_extraction.language import foreign_language
from eros_extraction.sentence_encoder import Encode, load_sentence_encoder
from eros_extraction.sentences import has_final_stop, lines_and_sentences

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
QUOTES = 3
THRESHOLD = 0.45
_MIN_WORDS = 6
_MIN_WORDS_WITH_A_STOP = 3
_LEAST_LIKENESS = 0.45
_DETAIL = 0.1
_REPEAT = 0.15
"""Among sentences on a topic, each kind of detail counts for one, and its likeness to an earlier quote against it."""
# A logistic regression, fitted for `ENCODER` as docs/results.md says. No weight is of one topic, so they serve any.
_BIAS = -0.16
_WEIGHTS = {"nearest": 0.47, "center": 6.98, "rival": -3.9, "other": -3.75, "neighbors": 6.63, "keywords": 0.87}
_USUAL_LIKENESS = 0.45
"""Stands in for a rival topic, or for sentences on none, where the file has no such."""


@dataclass
class TopicSummary:
    topic: Topic
    quotes: list[Quote]
    summary: str | None = None
    """A model's, if its claims hold against the quotes."""

    def to_dict(self) -> dict[str, Any]:
        found = {"name": self.topic.name, "found": bool(self.quotes)}
        return found | {"quotes": list(map(asdict, self.quotes)), "summary": self.summary}


def load_encoder(device: str | None) -> Encode:
    return load_sentence_encoder(ENCODER, device, "--topics")


class TopicSearch:
    def __init__(self, topics: Sequence[Topic], other: Sequence[str], encode: Encode) -> None:
        self.topics = topics
        self._encode = encode
        self._examples = [encode(topic.examples) for topic in topics]
        self._other = encode(other) if other else None
        phrases = ("|".join(r"\W+".join(map(re.escape, word.split())) for word in t.keywords) for t in topics)
        self._keywords = [re.compile(rf"(?<!\w)(?:{phrase or '(?!)'})(?!\w)", re.IGNORECASE) for phrase in phrases]

    def __call__(self, example: Example) -> list[TopicSummary]:
        """Each topic's best quotes, in the document's order."""
        if language := foreign_language(example.document, {"en"}):
            raise ErosError(f"{example.origin}: it is in {language}, and topics are found in English. Translate it.")
        spans = lines_and_sentences(unwrapped(example.document))
        texts = [example.document[start:end] for start, end in spans]
        vectors = self._encode(texts)
        scores = self._scores(texts, vectors)
        bonus = _DETAIL * torch.tensor(details(texts))
        found = []
        for topic, column in zip(self.topics, scores.T, strict=True):
            quotes: list[Quote] = []
            worth = (column + bonus).masked_fill(column < THRESHOLD, -math.inf)
            repeats = torch.zeros_like(worth)
            while len(quotes) < QUOTES and worth.isfinite().any():
                at = int((worth - _REPEAT * repeats).argmax())
                worth[at] = -math.inf
                new = quote_at(example, spans, at)
                if all((new.end <= old.start or old.end <= new.start) and new.text != old.text for old in quotes):
                    quotes.append(new)
                    repeats = repeats.maximum(vectors @ vectors[at])
            found.append(TopicSummary(topic, sorted(quotes, key=lambda quote: quote.start)))
        return found

    def _scores(self, texts: Sequence[str], vectors: Tensor) -> Tensor:
        """[N, K]: how likely each is to stand in a passage on the topic. A heading or a question gets 0."""
        usual = torch.full((len(texts), 1), _USUAL_LIKENESS)
        nearest = torch.stack([(vectors @ examples.T).amax(1) for examples in self._examples], dim=1)
        other = usual if self._other is None else (vectors @ self._other.T).amax(1, keepdim=True)
        first, second = torch.cat([nearest, usual], 1)[:, : max(2, len(self.topics))].topk(2).values.split(1, dim=1)
        rival = torch.where(nearest == first, second, first)
        lead = nearest - torch.maximum(rival, other)
        padded = torch.cat([lead[:1], lead, lead[-1:]])
        hits = [[len({word.lower() for word in words.findall(text)}) for words in self._keywords] for text in texts]
        features = {
            "nearest": nearest,
            "center": vectors @ normalize(torch.stack([examples.mean(0) for examples in self._examples])).T,
            "rival": rival,
            "other": other,
            "neighbors": (padded[:-2] + padded[2:]) / 2,
            "keywords": torch.tensor(hits).clamp(max=2),
        }
        logits = sum((weight * features[name] for name, weight in _WEIGHTS.items()), torch.tensor(_BIAS))
        # With few rivals, the regression alone finds a topic in any text of its field.
        is_like = (nearest >= _LEAST_LIKENESS) | (features["keywords"] > 0)
        return logits.sigmoid() * torch.tensor(list(map(_says_something, texts)))[:, None] * is_like


def _says_something(text: str) -> bool:
    fewest = _MIN_WORDS_WITH_A_STOP if has_final_stop(text) and not text.istitle() else _MIN_WORDS
    return len(text.split()) >= fewest and not text.endswith("?")
