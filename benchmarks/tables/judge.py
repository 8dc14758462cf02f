"""Judge summaries with an NLI model that takes no part in training or decoding."""

from functools import cache
from typing import Any

import torch
from transformers import pipeline

from eros_extraction.pretrained import fastest_dtype
from eros_extraction.sentences import split_sentences
from eros_rewards.rouge import stems

MODEL = "facebook/bart-large-mnli"
THRESHOLD = 0.5
WINDOW_WORDS = 300


def windows(document: str) -> list[str]:
    words = document.split()
    return [" ".join(words[start : start + WINDOW_WORDS]) for start in range(0, len(words), WINDOW_WORDS)]


def verdicts(document: str, summary: str) -> list[bool]:
    """Return whether some window of the document entails each sentence. An empty summary fails."""
    return [_is_entailed(document, sentence) for sentence in split_sentences(summary)] or [False]


@cache
def _is_entailed(document: str, sentence: str) -> bool:
    words = set(stems(sentence))
    likeliest_first = sorted(windows(document), key=lambda window: -len(words.intersection(stems(window))))
    return any(_entailment(window, sentence) > THRESHOLD for window in likeliest_first)


def _entailment(premise: str, hypothesis: str) -> float:
    labels = _classifier(MODEL)({"text": premise, "text_pair": hypothesis}, top_k=None, truncation=True)
    return next(label["score"] for label in labels if label["label"] == "entailment")


@cache
def _classifier(name: str) -> Any:
    return pipeline("text-classification", name, device="cpu", dtype=fastest_dtype(torch.device("cpu")))
