"""Defines the built-in rewards, each of which applies ROUGE or a check to a batch."""

from collections.abc import Callable, Collection
from dataclasses import dataclass
from functools import lru_cache, partial
from itertools import chain
from statistics import fmean
from typing import Any
from weakref import WeakValueDictionary

from eros_extraction.entity import Entity
from eros_extraction.sentences import split_sentences
from eros_extraction.support import distinct, supports
from eros_rewards.checks.content_words import fact_recall, facts_of, grounded_words, keyword_recall, reference_facts
from eros_rewards.checks.degeneration import disfluency, find_hedge, prose_score, repeated_names
from eros_rewards.checks.density import USUAL_MAX_DENSITY, density
from eros_rewards.checks.entities import supported_share
from eros_rewards.claims.questions import Row
from eros_rewards.claims.scorer import SUPPORTED, Claim, Entails, is_unanswered
from eros_rewards.credit import Credited
from eros_rewards.rouge import rouge, tokens

Entities = list[list[Entity]]
Scores = list[float | None]
BatchScorer = Callable[[tuple[Row, ...]], list[list[Claim]]]

_default_scorers = WeakValueDictionary[str, BatchScorer]()
"""The claim rewards share the default checker through this, and with it the claims of the last batch."""


def rouge_l(completions: list[str], references: list[str], **kwargs: Any) -> Scores:
    """Return each summary's ROUGE-L F1 against its reference."""
    return [rouge("rougeL", *pair) for pair in zip(completions, references, strict=True)]


def conciseness_score(length: int, target: int) -> float:
    """Return 1 − |length − target| / max(length, target)."""
    return 1 - abs(length - target) / max(length, target, 1)


def conciseness(target_words: int | None = None) -> Callable[..., Scores]:
    """Build a reward for a length close to the reference's, or to `target_words`, which needs no reference."""
    if target_words is not None and target_words < 1:
        raise ValueError("target_words must be at least 1")

    def to_reference(completions: list[str], references: list[str], **kwargs: Any) -> Scores:
        pairs = zip(completions, references, strict=True)
        return [conciseness_score(len(tokens(summary)), len(tokens(reference))) for summary, reference in pairs]

    def to_target(completions: list[str], **kwargs: Any) -> Scores:
        return [conciseness_score(len(tokens(summary)), target_words or 0) for summary in completions]

    return to_reference if target_words is None else to_target


def entity(
    prompts: list[str],
    completions: list[str],
    references: list[str],
    source_entities: Entities,
    reference_entities: Entities,
    completion_entities: Entities,
    beta: float = 0.2,
    supported_only: bool = True,
    **kwargs: Any,
) -> Scores:
    """Return the recall of the reference's entities, less β for each other entity.

    With `supported_only`, a reference entity that the source lacks is neither wanted nor correct. Without that option,
    this is the EROS authors' reward.
    """
    scores: Scores = []
    for row, summary in enumerate(completions):
        truth = [references[row], prompts[row]] if supported_only else [references[row]]
        wanted = [e for e in distinct(reference_entities[row]) if all(supports(text, e) for text in truth)]
        correct = sum(supports(summary, e) for e in wanted)
        incorrect = sum(not all(supports(text, e) for text in truth) for e in distinct(completion_entities[row]))
        earned = correct * prose_score(summary, completion_entities[row], source_entities[row])
        scores.append((earned - beta * incorrect) / max(1, len(wanted)))
    return scores


def src_p(
    prompts: list[str], completions: list[str], source_entities: Entities, completion_entities: Entities, **kwargs: Any
) -> Scores:
    """Return the share of the summary's entities that the source supports, or 0. Penalize the others at their ends."""
    scores: Scores = []
    for source, summary, in_source, mentions in zip(
        prompts, completions, source_entities, completion_entities, strict=True
    ):
        unique = distinct(mentions)
        scale = prose_score(summary, mentions, in_source)
        penalties = [(wrong.end, -scale / len(unique)) for wrong in unique if not supports(source, wrong)]
        scores.append(Credited((supported_share(unique, source) or 0.0) * scale, penalties))
    return scores


def repetition(completions: list[str], completion_entities: Entities, **kwargs: Any) -> Scores:
    """Return minus the share of mentions that repeat a name in a sentence. To src_p, "Acme beat Acme" is flawless."""
    scores: Scores = []
    for summary, mentions in zip(completions, completion_entities, strict=True):
        penalties = [(again.end, -1 / len(mentions)) for again in repeated_names(summary, mentions)]
        scores.append(Credited(0.0 - len(penalties) / max(1, len(mentions)), penalties))
    return scores


@dataclass
class MeanClaimScore:
    """Pays the mean score of a summary's claims, 0 if it has none, and None if the checker left one unanswered.

    The options are those of `eros.Checker`.
    """

    checker: str | Entails | None = None
    languages: Collection[str] = ("en",)
    device: str | None = None

    def __post_init__(self) -> None:
        from eros_rewards.claims.entailment import load_claim_scorer  # The other rewards need no torch.

        shared = _default_scorers if self.checker is None else dict[str, BatchScorer]()
        key = f"{self.languages} {self.device}"
        load = partial(load_claim_scorer, self.checker, None, self.languages, self.device, quick=True)
        self.scorer = shared[key] = shared.get(key) or lru_cache(1)(load())

    def __call__(
        self, prompts: list[str], completions: list[str], completion_entities: Entities, **kwargs: Any
    ) -> list[Credited | None]:
        return [
            None if is_unanswered(claims) else _credited(self.combine(claims) if claims else 0.0, claims)
            for claims in self.claims(prompts, completions, completion_entities)
        ]

    def claims(self, documents: list[str], summaries: list[str], entities: Entities) -> list[list[Claim]]:
        return self.scorer(tuple(zip(documents, summaries, map(tuple, entities), strict=True)))

    def combine(self, claims: list[Claim]) -> float:
        return fmean(claim.score for claim in claims)


@dataclass
class WeakestClaimScore(MeanClaimScore):
    """Pays the weakest claim's score, so that true sentences cannot make up for a false one.

    A checker is calibrated on that score. The product of the scores would cut a summary down to one sentence.
    With `hard`, the reward is 1 if every claim is supported, and otherwise 0.
    """

    hard: bool = False

    def combine(self, claims: list[Claim]) -> float:
        return min(claim.verdict == SUPPORTED if self.hard else claim.score for claim in claims)


class FullClaimScore(WeakestClaimScore):
    """Pays the product of `all_claims` and `conciseness`, whose sum would pay for padding with a false sentence."""

    def __call__(  # type: ignore[override]
        self, prompts: list[str], completions: list[str], references: list[str], completion_entities: Entities, **_: Any
    ) -> list[Credited | None]:
        truth = super().__call__(prompts, completions, completion_entities)
        rows = zip(truth, conciseness()(completions, references), strict=True)
        return [None if value is None else value.scaled(factor or 0.0) for value, factor in rows]


@dataclass
class SupportedFacts(MeanClaimScore):
    """Pays each claim for the reference's facts that it adds, times its score, and penalizes a claim that is in doubt.

    A claim with a score of 0 costs `penalty`, divided by the reference's number of sentences. So does a hedge, which
    would otherwise be the safe way out of any hard document.
    """

    penalty: float = 1.5

    def __call__(  # type: ignore[override]
        self, prompts: list[str], completions: list[str], references: list[str], completion_entities: Entities, **_: Any
    ) -> list[Credited | None]:
        rows = zip(self.claims(prompts, completions, completion_entities), references, prompts, strict=True)
        return [None if is_unanswered(claims) else self._value(claims, *texts) for claims, *texts in rows]

    def _value(self, claims: list[Claim], reference: str, source: str) -> Credited:
        wanted = reference_facts(reference, source)
        sentences = max(1, len(split_sentences(reference)))
        unsaid = set(wanted)
        recall = 0.0
        penalties = []
        for claim in claims:
            if hedge := find_hedge(claim.text, source):
                penalties.append((claim.start + hedge[1], -self.penalty / sentences))
                continue
            added = unsaid.intersection(facts_of(claim.text))
            unsaid -= added
            share = len(added) / max(1, len(wanted))
            recall += share
            penalties += _at_fault(claim, (1 - claim.score) * (share + self.penalty / sentences))
        return Credited(recall + sum(part for _, part in penalties), penalties)


def _credited(value: float, claims: list[Claim]) -> Credited:
    """Split the penalty 1 − `value` among the claims in proportion to 1 − score, then among their words at fault."""
    doubt = sum(1 - claim.score for claim in claims) or 1.0
    parts = (_at_fault(claim, (1 - value) * (1 - claim.score) / doubt) for claim in claims)
    return Credited(value, list(chain.from_iterable(parts)))


def _at_fault(claim: Claim, penalty: float) -> list[tuple[int, float]]:
    """Share a penalty among the claim's words at fault, or else put it at the claim's end."""
    ends = [words.end for words in claim.spans] or [claim.end]
    return [(end, -penalty / len(ends)) for end in ends]


def facts(prompts: list[str], completions: list[str], references: list[str], **kwargs: Any) -> Scores:
    """Return the recall of the reference's content words that the source has too. A negated word is another word."""
    return [fact_recall(*row) for row in zip(completions, references, prompts, strict=True)]


def grounding(
    prompts: list[str], completions: list[str], references: list[str | None] | None = None, **kwargs: Any
) -> Scores:
    """Return the share of the summary's content words that are grounded, and penalize the others where they start.

    The denominator is at least the reference's number of facts, or a summary of two words would earn the full reward.
    """
    scores: Scores = []
    for source, summary, reference in zip(prompts, completions, references or [None] * len(prompts), strict=True):
        words = grounded_words(summary, source, reference or "")
        total = max(1, len(words), len(reference_facts(reference or "", source)))
        penalties = [(start + 1, -1 / total) for (start, _), is_grounded in words if not is_grounded]
        scores.append(Credited((len(words) - len(penalties)) / total, penalties))
    return scores


def coverage(target: float = 0.3) -> Callable[..., Scores]:
    """Build a reward that rises to 1 as the summary has the share `target` of its source's keywords."""
    if not 0 < target <= 1:
        raise ValueError("target must be above 0, and at most 1")

    def reward(prompts: list[str], completions: list[str], **kwargs: Any) -> Scores:
        recalls = (keyword_recall(*pair) for pair in zip(completions, prompts, strict=True))
        return [None if recall is None else min(1.0, recall / target) for recall in recalls]

    return reward


@dataclass
class DensityGuard:
    """Penalizes pasted text, which the claim rewards accept: 0 up to `max_density`, falling to −1 at twice that."""

    max_density: float | None = None
    """None stands for the usual limit, until the limit is fitted to a table's references."""

    def __post_init__(self) -> None:
        if self.max_density is not None and not self.max_density > 0:
            raise ValueError("max_density must be above 0")

    def __call__(self, prompts: list[str], completions: list[str], **kwargs: Any) -> Scores:
        found = (density(*pair) or 0.0 for pair in zip(completions, prompts, strict=True))
        return [max(-1.0, min(0.0, 1 - value / (self.max_density or USUAL_MAX_DENSITY))) for value in found]


def fluency(completions: list[str], references: list[str | None] | None = None, **kwargs: Any) -> Scores:
    """Return 0 for finished prose, and down to −1 for text that is cut off, repeats itself or is a heap of words.

    A fault is penalized only as far as it exceeds the same fault in the reference.
    """
    rows = zip(completions, references or [None] * len(completions), strict=True)
    return [0.0 - disfluency(*row) for row in rows]


def word_order(
    model: str = "distilbert/distilgpt2", min_gain: float = 1.5, device: str | None = None
) -> Callable[..., Scores]:
    """Build a reward of 0 for prose, and −1 for words that a language model finds no likelier forwards than back."""
    from eros_rewards.checks.word_order import WordOrder  # The other rewards need no torch.

    if not min_gain > 0:
        raise ValueError("min_gain must be above 0")
    order = WordOrder(model, device)

    def reward(completions: list[str], **kwargs: Any) -> Scores:
        return [max(-1.0, min(0.0, order.gain(summary) / min_gain - 1)) for summary in completions]

    return reward


BUILTIN: dict[str, Callable[..., Any]] = {
    "rouge_l": rouge_l,
    "conciseness": conciseness,
    "entity": entity,
    "src_p": src_p,
    "repetition": repetition,
    "claims": MeanClaimScore,
    "all_claims": WeakestClaimScore,
    "full_claims": FullClaimScore,
    "supported_facts": SupportedFacts,
    "facts": facts,
    "grounding": grounding,
    "coverage": coverage,
    "density": DensityGuard,
    "fluency": fluency,
    "word_order": word_order,
}
