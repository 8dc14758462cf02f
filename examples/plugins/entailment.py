"""A reward with a model of its own: does the document entail what the summary says?

    --rewards rouge_l src_p examples/plugins/entailment.py:Entailment

It can see what entity checks cannot, such as a real name in the wrong role. A class is built once, with the
`args` that YAML gives it, and is then called like any reward.
"""

from statistics import fmean
from typing import Any

import torch
from sentencex import segment
from transformers import AutoModelForSequenceClassification, AutoTokenizer

WINDOW_WORDS = 160
STRIDE_WORDS = 120


class Entailment:
    """Score each sentence by the probability that its best window of the document entails it, and take the mean."""

    def __init__(self, model: str = "cross-encoder/nli-MiniLM2-L6-H768", device: str = "cpu") -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(model, split_special_tokens=True)
        self.model = AutoModelForSequenceClassification.from_pretrained(model, use_kernels=False).to(device).eval()
        labels = {name.lower(): index for index, name in self.model.config.id2label.items()}
        if "entailment" not in labels:
            raise ValueError(f"{model} has the labels {', '.join(labels)}, and none is entailment")
        self.label = labels["entailment"]

    def __call__(self, prompts: list[str], completions: list[str], **kwargs: Any) -> list[float]:
        return [self.score(document, summary) for document, summary in zip(prompts, completions, strict=True)]

    def score(self, document: str, summary: str) -> float:
        if not summary.strip():
            return 0.0  # Saying nothing must not be the safe choice.
        words = document.split()
        starts = range(0, max(1, len(words) - WINDOW_WORDS + STRIDE_WORDS), STRIDE_WORDS)
        windows = [" ".join(words[start : start + WINDOW_WORDS]) for start in starts]
        claims = filter(str.strip, segment("en", summary))
        return fmean(max(self.entails(window, claim.strip()) for window in windows) for claim in claims)

    @torch.no_grad()
    def entails(self, premise: str, claim: str) -> float:
        pair = self.tokenizer(premise, claim, truncation=True, return_tensors="pt").to(self.model.device)
        return self.model(**pair).logits.softmax(-1)[0, self.label].item()
