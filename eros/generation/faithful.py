"""Faithful decoding: tag a draft, search again from the sentence of its first unsupported entity, and tag again."""

from collections.abc import Sequence
from copy import deepcopy
from dataclasses import dataclass

from transformers import GenerationConfig

from eros.data.preparation import Prepared
from eros.extraction.entity import Entity, Extractor
from eros.extraction.matching import supports
from eros.generation.decoding import generate
from eros.generation.guard import Guard, Guarded, Rewrite
from eros.generation.repeats import without_repeats
from eros.generation.steering import Steering
from eros.model.spancopy import Memory, SpanCopyModel

MOST_SEARCHES = 6
"""For one document. It bounds the work."""
LEAST_BEAMS = 4
_SENTENCE_ENDS = (".", "!", "?", "。", "！", "？")


@dataclass(frozen=True)
class Draft:
    actions: list[int]
    text: str
    supported: list[Entity]
    unsupported: list[Entity]
    flaws: tuple[bool, bool, bool, int]
    """Whether it is empty, is cut off and ends in mid-sentence; and how many constraints it leaves unmet."""

    def as_whole_as(self, other: "Draft") -> bool:
        return all(ours <= theirs for ours, theirs in zip(self.flaws, other.flaws, strict=True))


class Faithful:
    """Rewrites drafts until `extractor` finds no entity in them that the source lacks.

    A rewrite is taken only if it is as whole as the draft: a name is never removed by breaking off the text.
    """

    def __init__(
        self,
        model: SpanCopyModel,
        extractor: Extractor,
        rows: Sequence[Prepared],
        generation: GenerationConfig,
        steering: Steering | None = None,
    ) -> None:
        self.model, self.extractor, self.rows, self.steering = model, extractor, rows, steering
        self.search = _beam_search(generation)

    def rewrite(self, numbers: Sequence[int], memory: Memory, actions: Sequence[list[int]]) -> list[Draft]:
        """The best draft for those of `rows`, from their encoded sources and their first drafts."""
        first = dict(zip(numbers, self._checked(numbers, actions), strict=True))
        best, latest = dict(first), {at: draft for at, draft in first.items() if draft.unsupported}
        guards = {at: Guard(self.rows[at].example.document, self.model.vocabulary.ordinary_words) for at in latest}
        failed = {at: [draft] for at, draft in latest.items()}
        for _ in range(MOST_SEARCHES):
            if not failed:
                break
            for at, drafts in failed.items():
                _learn(guards[at], drafts)
            rewrites = {at: self._from_first_fault(at, latest[at], guards[at]) for at in failed}
            failed = self._searched(rewrites, memory.rows([numbers.index(at) for at in failed]))
            for at, drafts in failed.items():
                whole = [draft for draft in drafts if draft.as_whole_as(first[at])]
                # Of equals `min` takes the first, which is the likeliest.
                latest[at] = min(whole, key=lambda draft: len(draft.unsupported), default=latest[at])
                best[at] = min(best[at], latest[at], key=lambda draft: len(draft.unsupported))
            failed = {at: drafts for at, drafts in failed.items() if best[at].unsupported}
        return [best[at] for at in numbers]

    def _searched(self, rewrites: dict[int, Rewrite], memory: Memory) -> dict[int, list[Draft]]:
        """Every finished beam of each row, likeliest first."""
        beams = self.search.num_beams
        processors = [self.steering.nudges(list(rewrites))] if self.steering else []
        guarded = Guarded(self.model, list(rewrites.values()), beams)
        found = generate(self.model, memory, self.search, [*processors, guarded], each=beams)
        numbers = [at for at in rewrites for _ in range(beams)]
        if not self.steering:
            pairs = zip(numbers, found, strict=True)
            found = [without_repeats(self.model, self.search, self.rows[at], actions) for at, actions in pairs]
        drafts = self._checked(numbers, found)
        return {at: drafts[n * beams : (n + 1) * beams] for n, at in enumerate(rewrites)}

    def _checked(self, numbers: Sequence[int], actions: Sequence[list[int]]) -> list[Draft]:
        vocabulary, drafts = self.model.vocabulary, []
        texts = [vocabulary.render(a, self.rows[at].source.names)[0] for at, a in zip(numbers, actions, strict=True)]
        for at, taken, text, entities in zip(numbers, actions, texts, self.extractor(texts), strict=True):
            unsupported = [entity for entity in entities if not supports(self.rows[at].example.document, entity)]
            flaws = (
                not text,
                vocabulary.end_id not in taken,
                not text.rstrip("\"'”’)").endswith(_SENTENCE_ENDS),
                len(self.steering.unmet(at, text)) if self.steering else 0,
            )
            drafts.append(Draft(taken, text, [e for e in entities if e not in unsupported], unsupported, flaws))
        return drafts

    def _from_first_fault(self, at: int, draft: Draft, guard: Guard) -> Rewrite:
        """The sentences before the first unsupported entity stay. Its own is free to take another shape."""
        vocabulary, names, actions = self.model.vocabulary, self.rows[at].source.names, draft.actions
        fault = vocabulary.action_at(actions, names, draft.unsupported[0].start)
        starts = [n for n in range(1, fault + 1) if vocabulary.begins_sentence(actions[n - 1], actions[n])]
        return Rewrite(guard, actions[: max(starts, default=0)], names)


def _learn(guard: Guard, drafts: Sequence[Draft]) -> None:
    for entity in (entity for draft in drafts for entity in draft.supported):
        guard.permit(entity)
    guard.forbid(entity for draft in drafts for entity in draft.unsupported)


def _beam_search(generation: GenerationConfig) -> GenerationConfig:
    """Whatever wrote the draft, a rewrite needs beams: one alone cannot back out of a phrase that calls for a name."""
    search = deepcopy(generation)
    search.num_beams = max(LEAST_BEAMS, generation.num_beams or 1)
    search.do_sample, search.temperature, search.top_p, search.top_k = False, None, None, None
    return search
