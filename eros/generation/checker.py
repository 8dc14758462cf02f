"""Defines `eros.Checker`, which gives a verdict on each claim of a summary, whoever wrote the summary."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import overload

from eros.data.entity_cache import summary_entities
from eros.data.examples import Example
from eros.data.tagger_fit import warn_if_tagger_unfit
from eros.data.traced_text import Provenance
from eros.generation.summary import Summary, trace
from eros.limits import at_least, between
from eros.terminal import in_batches, log, some
from eros_extraction.errors import ErosError
from eros_extraction.loader import ExtractorLike, load_extractor
from eros_rewards.claims.entailment import load_claim_scorer
from eros_rewards.claims.scorer import UNVERIFIED, Entails, with_pages


class Checker:
    """Says whether the source supports each claim of a summary, and gives the passages.

    Args:
        checker: What `--checker` takes, or a function from passages and claims to probabilities. Default: eros's own.
        extractor: Finds the names and numbers that the source must have. Default: spaCy's English model.
        threshold: The least score of a supported claim. Default: the checker's own.
        languages: The languages that the checker and the extractor know. Text in any other is `unverified`.
        device: Default: a GPU, if there is one.
        batch_size: The number of claims that are scored together.
        use_kernels: Let transformers download and run kernels from the Hub, on a GPU.
    """

    def __init__(
        self,
        checker: str | Path | Entails | None = None,
        *,
        extractor: ExtractorLike | None = None,
        threshold: float | None = None,
        languages: Collection[str] = ("en",),
        device: str | None = None,
        batch_size: int = 16,
        use_kernels: bool = False,
    ) -> None:
        self.threshold = threshold
        self.batch_size = batch_size
        between(self, 0.0001, 1, "threshold")
        at_least(self, 1, "batch_size")
        self.extractor = load_extractor(extractor, use_kernels=use_kernels, device=device)
        self.scorer = load_claim_scorer(checker, threshold, languages, device, batch_size, use_kernels)
        self.threshold = self.scorer.scoring.threshold
        known = set(self.scorer.languages)
        if self.extractor.languages and (unknown := known - self.extractor.languages):
            advice = "Give an extractor that does."
            raise ErosError(f"languages: {self.extractor.spec} does not know {min(unknown)!r}. {advice}")

    @overload
    def __call__(self, documents: str, summaries: str) -> Summary: ...  # type: ignore[overload-overlap]
    @overload
    def __call__(self, documents: str | Iterable[str], summaries: Iterable[str]) -> list[Summary]: ...
    def __call__(self, documents: str | Iterable[str], summaries: str | Iterable[str]) -> Summary | list[Summary]:
        """Return each summary as a `Summary`, with `verdict`, `score` and `claims`.

        Args:
            documents: A text for each summary, or one for all.
            summaries: A text, or several.
        """
        texts = [summaries] if isinstance(summaries, str) else list(summaries)
        sources = [documents] * len(texts) if isinstance(documents, str) else list(documents)
        if len(sources) != len(texts):
            raise ErosError(f"there are {len(sources)} documents for {len(texts)} summaries. Give one for each.")
        examples = []
        for at, (source, text) in enumerate(zip(sources, texts, strict=True)):
            if not isinstance(source, str) or not source.strip():
                raise ErosError(f"documents[{at}] is {source!r:.40}. Pass the text of a document.")
            if not isinstance(text, str):
                raise ErosError(f"summaries[{at}] is {text!r:.40}. Pass the text of a summary.")
            examples.append(Example(at, source, f"summaries[{at}]", prediction=str(text)))
        checked = list(self.check_examples(examples))
        return checked[0] if isinstance(summaries, str) else checked

    def check_examples(self, examples: Sequence[Example], given: Sequence[Summary] | None = None) -> Iterator[Summary]:
        """Yield each example's prediction with its claims, in order. With `given`, check those summaries instead."""
        warn_if_tagger_unfit(examples, self.extractor)
        unverified = []
        for batch in in_batches(range(len(examples)), self.batch_size, "Checking"):
            texts = [str(given[at]) if given else examples[at].prediction or "" for at in batch]
            tagged = zip(batch, texts, summary_entities(self.extractor, texts), strict=True)
            rows = [(examples[at].document, text, entities) for at, text, entities in tagged]
            for at, (document, text, entities), claims in zip(batch, rows, self.scorer(rows), strict=True):
                summary = given[at] if given else Summary(text, trace(text, entities, document))
                summary.claims = with_pages(claims, examples[at].page_starts)
                summary.provenance = summary.provenance or Provenance(examples[at].id, document)
                summary.source_truncated = bool(summary.source_truncated)  # A checker reads all of a document.
                reasons = [claim.reason for claim in claims if claim.verdict == UNVERIFIED]
                if reasons or not claims:
                    unverified.append(f"{examples[at].origin}: {reasons[0] if claims else 'it claims nothing'}")
                yield summary
        if unverified:
            share = f"{len(unverified)} of {len(examples)}"
            log.warning(f"{share} summaries cannot be verified in full ({some(unverified, 2)}).")
