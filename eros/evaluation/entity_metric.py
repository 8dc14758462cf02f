"""Offers the entity metrics in the form of the `evaluate` library."""

from collections.abc import Sequence
from typing import Any

import datasets
import evaluate

from eros.data.examples import Example
from eros.evaluation.metrics import ROUGE, Scores, aggregate
from eros.evaluation.row_scores import given_summaries, score_examples
from eros_extraction.errors import ErosError
from eros_extraction.loader import DEFAULT_EXTRACTOR, ExtractorLike, load_extractor


class EntityMetric(evaluate.Metric):
    """Computes the entity scores of `eros evaluate`, from 0 to 100.

    Call `compute(predictions=…, sources=…, references=…)`. Without `references`, only reference-free scores are given.

    Args:
        extractor: The extractor that tags the texts.
        matching: `text` looks for an entity in the other text, and `sets` compares the two tagged sets.
        **kwargs: The arguments of `evaluate.Metric`.
    """

    def __init__(self, extractor: ExtractorLike = DEFAULT_EXTRACTOR, matching: str = "text", **kwargs: Any) -> None:
        if matching not in ("text", "sets"):
            raise ErosError(f"matching is {matching!r}. Set it to text or sets.")
        self._extractor = load_extractor(extractor)
        self._matching = matching
        super().__init__(**kwargs)

    def _info(self) -> evaluate.MetricInfo:
        return evaluate.MetricInfo(
            description="Whether a summary's entities are supported by its source, and are those of its reference.",
            citation="Xiao and Carenini, 2022, arXiv:2209.03479",
            features=datasets.Features(
                {name: datasets.Value("string") for name in ("predictions", "references", "sources")}
            ),
        )

    def add(self, *, prediction: Any = None, reference: Any = None, **kwargs: Any) -> None:
        """Add one row, with its document as `source`."""
        source = kwargs.pop("source", None) or kwargs.pop("sources", None)
        self.add_batch(predictions=[prediction], references=[reference], sources=[source], **kwargs)

    def add_batch(self, *, predictions: Any = None, references: Any = None, **kwargs: Any) -> None:
        """Add several rows, with their documents as `sources`."""
        if kwargs.get("sources") is None:
            raise ErosError("sources is missing. Pass the document of each prediction.")
        references = [None] * len(predictions) if references is None else references
        # The library judges a column's type by its first value, which must not be None.
        super().add_batch(predictions=predictions, references=[text or "" for text in references], **kwargs)

    def _compute(self, predictions: Sequence[str], references: Sequence[str], sources: Sequence[str]) -> Scores:
        rows = enumerate(zip(sources, references, predictions, strict=True))
        examples = [Example(at, source, f"row {at}", reference or None, text) for at, (source, reference, text) in rows]
        summaries = given_summaries(examples, self._extractor)
        scores = aggregate(score_examples(examples, summaries, self._extractor, self._matching))
        return {name: value for name, value in scores.items() if name not in ROUGE}
