"""Examples to summaries, a group at a time, with steering and faithful decoding where they are asked for."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace

from transformers import GenerationConfig

from eros.data.casing import warn_if_lower_cased
from eros.data.entity_cache import cached_entities
from eros.data.examples import Example
from eros.data.preparation import Prepared, Truncation, prepare
from eros.extraction.entity import Extractor
from eros.extraction.errors import ErosError
from eros.extraction.privacy import has_privacy_labels
from eros.generation.constraints import Constraints, with_requested
from eros.generation.faithful import Faithful
from eros.generation.options import Decoding
from eros.generation.steering import Steering, check_wishes, with_room
from eros.generation.summary import Evidence, Summary, trace
from eros.generation.writing import Completion, in_groups, plainly, write_summaries
from eros.model.spancopy import Memory, SpanCopyModel
from eros.terminal import log, some


@dataclass(frozen=True)
class Request:
    decoding: Decoding = field(default_factory=Decoding)
    constraints: Sequence[Constraints] | None = None
    """One for each example."""
    faithful: bool = False
    judge: Extractor | None = None
    """Tags the finished summaries, in place of the extractor that finds what to copy and what to rewrite."""
    on_error: Callable[[ErosError], None] | None = None
    """Takes the error of a document that lacks an entity asked for, so that the others go on."""


def summarize(
    model: SpanCopyModel, extractor: Extractor, batch_size: int, examples: Sequence[Example], request: Request
) -> Iterator[tuple[Example, Summary]]:
    """Yield in input order."""
    generation, constraints = request.decoding.applied_to(model), request.constraints
    if constraints:
        check_wishes(model, extractor.labels, constraints)
        generation = with_room(model, generation, constraints[0].words, request.decoding.max_target_length is not None)
    warn_if_lower_cased(examples, request.judge or extractor)
    truncation, truncated = Truncation.of_documents(model.reading), []
    for group in in_groups(len(examples), batch_size):
        rows = prepare(examples[group], extractor, model.vocabulary, model.reading, model.head is not None, truncation)
        steering = _steering(model, rows, constraints[group], generation, request) if constraints else None
        for item in _write(
            model, extractor, batch_size, steering.rows if steering else rows, generation, request, steering
        ):
            item.summary._evidence = _evidence(item, model, extractor)
            truncated += [item.row.example.origin] * item.summary.truncated
            yield item.row.example, item.summary
    truncation.report()
    if truncated:
        log.warning(
            f"{len(truncated)} of {len(examples)} summaries stop unfinished at max_target_length "
            f"{generation.max_new_tokens} ({some(truncated, 2)})."
        )


def _steering(
    model: SpanCopyModel,
    rows: Sequence[Prepared],
    constraints: Sequence[Constraints],
    generation: GenerationConfig,
    request: Request,
) -> Steering:
    completed, possible = [], []
    for row, wish in zip(rows, constraints, strict=True):
        try:
            completed.append(with_requested(model, row, wish))
            possible.append(wish)
        except ErosError as error:
            if request.on_error is None:
                raise
            request.on_error(error)
    return Steering(model, completed, possible, generation)


def _write(
    model: SpanCopyModel,
    extractor: Extractor,
    batch_size: int,
    rows: Sequence[Prepared],
    generation: GenerationConfig,
    request: Request,
    steering: Steering | None,
) -> Iterator[Completion]:
    unsupported: dict[int, list[str]] = {}

    def decode(numbers: Sequence[int], memory: Memory) -> list[list[int]]:
        batch = [rows[at] for at in numbers]
        actions = steering.decode(numbers, memory) if steering else plainly(model, batch, memory, generation)
        if not request.faithful:
            return actions
        drafts = Faithful(model, extractor, rows, generation, steering).rewrite(numbers, memory, actions)
        unsupported.update({at: [e.text for e in draft.unsupported] for at, draft in zip(numbers, drafts, strict=True)})
        return [draft.actions for draft in drafts]

    for at, item in enumerate(write_summaries(model, request.judge or extractor, rows, generation, batch_size, decode)):
        summary, origin = item.summary, item.row.example.origin
        if steering:
            steering.annotate(at, item)
        if summary.unmet:
            log.warning(f"{origin}: could not steer the summary as asked for {summary.unmet}.")
        if request.faithful:
            summary.faithful = not unsupported[at]
        if summary.faithful is False:
            log.warning(f"{origin}: the summary is not faithful. Its source does not support {unsupported[at]}.")
        yield item


def _evidence(item: Completion, model: SpanCopyModel, extractor: Extractor) -> Evidence:
    example, source, picked = item.row.example, item.row.source, model.settings.picker is not None
    relevance = [(candidate.entity, score) for candidate, score in zip(source.candidates, item.relevance, strict=False)]
    privacy = cached_entities(extractor.with_pronouns(), [example.document])[0] if has_privacy_labels(extractor) else []
    copies = model.vocabulary.render(item.actions, source.names)[1]
    names = [replace(source.candidates[copy.slot].entity, start=copy.start, end=copy.end) for copy in copies]
    traced = trace(names, example.document, copies, source.candidates)
    return Evidence(example.id, example.document, source.read, picked, relevance, privacy, traced)
