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
from eros.topics.file import Topic
from eros.topics.quotes import Quote, details, headings, quote_at, unwrapped
from eros_extraction.errors import ErosError
from eros_extraction.language import foreign_language
from eros_extraction.sentence_encoder import Encode, load_sentence_encoder
from eros_extraction.sentences import has_final_stop, lines_and_sentences

ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
QUOTES = 3
THRESHOLD = 0.45
_MIN_WORDS = 6
_MIN_WORDS_WITH_A_STOP = 3
_MIN_SIMILARITY = 0.45
_DETAIL_BONUS = 0.1
_REPEAT_PENALTY = 0.15
"""A sentence gains `_DETAIL_BONUS` for each kind of detail, and loses this times its similarity to earlier quotes."""
# These weights of a logistic regression were fitted for `ENCODER`, as docs/results.md says. They serve any topic.
_BIAS = -0.16
_WEIGHTS = {"nearest": 0.47, "center": 6.98, "rival": -3.9, "other": -3.75, "neighbors": 6.63, "keywords": 0.87}
_MIN_NEIGHBOR_MARGIN = -0.25
"""Without this floor, a short document that changes its topic with each sentence would have no topics."""
_HEADING_WEIGHT = 3.0
"""A sentence's logit gains this times the margin by which its heading is nearer to the topic than to any other."""
_USUAL_SIMILARITY = 0.45
"""This value stands in for the similarity to a rival topic, or to the `other` examples, where the file has none."""


@dataclass
class TopicSummary:
    topic: Topic
    quotes: list[Quote]
    best: int = 0
    """This is the index of the quote that the search found first."""
    summary: str | None = None
    """A model's summary of the quotes is kept only if the quotes support its claims."""

    def to_dict(self) -> dict[str, Any]:
        quotes = list(map(asdict, self.quotes))
        return {"name": self.topic.name, "found": bool(quotes), "quotes": quotes, "summary": self.summary}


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
        """Return each topic's best quotes, in the document's order."""
        if language := foreign_language(example.document, {"en"}):
            raise ErosError(f"{example.origin}: it is in {language}, and topics are found in English. Translate it.")
        document = unwrapped(example.document)
        spans = lines_and_sentences(document)
        texts = [example.document[start:end] for start, end in spans]
        vectors = self._encode(texts)
        scores = self._scores(texts, vectors, headings(document, spans))
        bonus = _DETAIL_BONUS * torch.tensor(details(texts))
        found = []
        for topic, column in zip(self.topics, scores.T, strict=True):
            quotes: list[Quote] = []
            priority = (column + bonus).masked_fill(column < THRESHOLD, -math.inf)
            repeats = torch.zeros_like(priority)
            while len(quotes) < QUOTES and priority.isfinite().any():
                at = int((priority - _REPEAT_PENALTY * repeats).argmax())
                priority[at] = -math.inf
                new = quote_at(example, spans, at)
                if all((new.end <= old.start or old.end <= new.start) and new.text != old.text for old in quotes):
                    quotes.append(new)
                    repeats = repeats.maximum(vectors @ vectors[at])
            best = sum(quote.start < quotes[0].start for quote in quotes)
            found.append(TopicSummary(topic, sorted(quotes, key=lambda quote: quote.start), best))
        return found

    def _scores(self, texts: Sequence[str], vectors: Tensor, heading_of: Sequence[int | None]) -> Tensor:
        """Return the probability [N, K] that each sentence is on each topic. A heading or a question gets 0."""
        usual = torch.full((len(texts), 1), _USUAL_SIMILARITY)
        nearest = torch.stack([(vectors @ examples.T).amax(1) for examples in self._examples], dim=1)
        other = usual if self._other is None else (vectors @ self._other.T).amax(1, keepdim=True)
        contenders = nearest if len(self.topics) > 1 else torch.cat([nearest, usual], dim=1)
        first, second = contenders.topk(2).values.split(1, dim=1)
        rival = torch.where(nearest == first, second, first)
        margin = nearest - torch.maximum(rival, other)
        padded = torch.cat([margin[:1], margin, margin[-1:]]).clamp(min=_MIN_NEIGHBOR_MARGIN)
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
        for at, heading in enumerate(heading_of):
            if heading is not None:
                logits[at] += _HEADING_WEIGHT * margin[heading].clamp(min=0)
        # With few rivals, the regression alone finds a topic in any text of its field.
        is_similar = (nearest >= _MIN_SIMILARITY) | (features["keywords"] > 0)
        return logits.sigmoid() * torch.tensor(list(map(_says_something, texts)))[:, None] * is_similar


def _says_something(text: str) -> bool:
    fewest = _MIN_WORDS_WITH_A_STOP if has_final_stop(text) and not text.istitle() else _MIN_WORDS
    return len(text.split()) >= fewest and not text.endswith("?")
