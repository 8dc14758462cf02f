"""Defines `Summarizer`, which turns documents into summaries."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from types import SimpleNamespace
from typing import Any, overload

from transformers import GenerationConfig

from eros.data.chat import check_prompt
from eros.data.entity_cache import cached_entities
from eros.data.examples import Example
from eros.data.lost_letters import warn_of_lost_letters
from eros.data.preparation import Prepared, Truncation, prepare
from eros.data.tagger_fit import warn_if_tagger_unfit
from eros.data.traced_text import Provenance
from eros.generation import served
from eros.generation.checker import Checker
from eros.generation.ctranslate import CTranslate2Search, lacking_options
from eros.generation.faithful import FaithfulReviser
from eros.generation.loop import DecodingLoop, Reviser, in_groups
from eros.generation.options import Decoding
from eros.generation.steering import (
    Constraints,
    SteeringReviser,
    Texts,
    check_constraints,
    constraints_for,
    with_requested,
)
from eros.generation.summary import Completion, Summary, expand_copies, trace
from eros.generation.verification import DEFAULT_CANDIDATES, VerifyReviser
from eros.limits import at_least, one_of
from eros.model.loader import load_model, set_extractor, set_reading
from eros.model.lora import merge_adapter
from eros.model.spancopy import SpanCopyModel
from eros.terminal import in_batches, log, some
from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError
from eros_extraction.loader import ExtractorLike, load_extractor
from eros_extraction.pretrained import choose_device, set_kernels
from eros_extraction.privacy import has_privacy_labels
from eros_rewards.chat_client import ChatClient
from eros_rewards.claims.scorer import Entails


@dataclass(frozen=True)
class Request:
    """Holds what is asked of one call's summaries."""

    decoding: Decoding = field(default_factory=Decoding)
    constraints: Sequence[Constraints] | None = None
    """There is one entry for each example."""
    faithful: bool = False
    scoring_extractor: Extractor | None = None
    """If set, this tags the finished summaries, in place of the extractor that finds what to copy and rewrite."""
    on_error: Callable[[ErosError], None] | None = None
    """If set, this takes the error of a document that gets no summary, and the other documents go on."""
    checker: Checker | None = None
    """If set, the summaries are verified."""
    candidates: int | None = None

    def __post_init__(self) -> None:
        at_least(self, 1, "candidates")


class Summarizer:
    """Writes summaries with a model that eros trained, or with a plain one from the Hub.

    Build it with `from_pretrained`, then call it on a text or a list of texts.

    Args:
        model: The `model` of a trainer.
        extractor: Finds what can be copied, and a summary's entities.
        batch_size: The number of documents that are decoded together.
    """

    def __init__(self, model: SpanCopyModel, extractor: ExtractorLike, batch_size: int = 8) -> None:
        self.model = model
        self.extractor = load_extractor(extractor)
        self.batch_size = batch_size
        at_least(self, 1, "batch_size")
        self._checkers: dict[Any, Checker] = {}
        self._search: CTranslate2Search | None = None

    @classmethod
    def from_pretrained(
        cls,
        name: str | Path,
        *,
        revision: str | None = None,
        device: str | None = None,
        dtype: str = "float32",
        extractor: ExtractorLike | None = None,
        max_source_length: int | None = None,
        batch_size: int = 8,
        use_kernels: bool = False,
        backend: str = "transformers",
        prompt: str | None = None,
        long_documents: str | None = None,
    ) -> "Summarizer":
        """Load a model that eros trained, or a plain one.

        Args:
            name: A folder, a Hub name, or `llm:NAME` for a chat model at `OPENAI_BASE_URL`.
            revision: The branch, tag or commit of a model on the Hub.
            device: Where the model runs. Default: a GPU if there is one, but the CPU for CTranslate2.
            dtype: `float32`, `bfloat16` or `float16`.
            extractor: Finds entities. Default: the extractor that the model was trained with.
            max_source_length: The number of tokens to read of each document. Default: as in training.
            batch_size: The number of documents that are decoded together.
            use_kernels: Let transformers download and run kernels from the Hub, on a GPU.
            backend: `ctranslate2` runs a model without a copy head in int8.
            prompt: A chat model's instruction. The document goes in place of `{document}`, or else after it.
            long_documents: For a document that does not fit, `passages` reads passages from all over it, and `cut` its
                start. Default: `passages` for a model that eros did not train, unless `max_source_length` is given.
        """
        if str(name).startswith(served.SERVED):
            served.refuse_for_served(backend=backend != "transformers", dtype=dtype != "float32", revision=revision)
            served.refuse_for_served(max_source_length=max_source_length, long_documents=long_documents)
            check_prompt(prompt)
            client = ChatClient(str(name).removeprefix(served.SERVED), batch_size, "model")
            remote: Any = served.ServedModel(client, prompt, str(choose_device(device)))
            tagger = load_extractor(extractor, use_kernels=use_kernels, device=device)
            return ServedSummarizer(remote, tagger, batch_size)
        given = SimpleNamespace(long_documents=long_documents, backend=backend, dtype=dtype)
        one_of(given, "long_documents", (None, "passages", "cut"))
        one_of(given, "backend", ("transformers", "ctranslate2"))
        one_of(given, "dtype", ("float32", "bfloat16", "float16"))
        if backend == "ctranslate2" and dtype != "float32":
            raise ErosError("the ctranslate2 backend runs in int8. Leave dtype out.")
        # CTranslate2's wheel can want another cuBLAS than torch's, so it takes a GPU only when asked.
        target = choose_device(device or ("cpu" if backend == "ctranslate2" else None))
        model = load_model(name, dtype, revision=revision)
        merge_adapter(model)
        set_reading(model, max_source_length, prompt)
        if long_documents and model.settings.picker:
            raise ErosError("long_documents has no effect on a model that picks its sentences. Leave it out.")
        usual = "cut" if model.trained_by_eros or max_source_length else "passages"
        model.reads_passages = (long_documents or usual) == "passages"
        summarizer = cls(model, set_extractor(model, extractor, use_kernels, str(target)), batch_size)
        if backend == "ctranslate2":
            summarizer._search = CTranslate2Search(model, Path(name).expanduser(), target)
        else:
            set_kernels(model.to(target), use_kernels)
        return summarizer

    @overload
    def __call__(self, texts: str, **options: Any) -> Summary: ...
    @overload
    def __call__(self, texts: Iterable[str], **options: Any) -> list[Summary]: ...
    def __call__(
        self,
        texts: str | Iterable[str],
        *,
        faithful: bool = False,
        verify: bool = False,
        checker: str | Path | Entails | Checker | None = None,
        candidates: int | None = None,
        entities: Texts = (),
        exclude: Texts = (),
        focus: Texts = (),
        words: int | None = None,
        **decoding: Any,
    ) -> Summary | list[Summary]:
        """Return a summary for a text, or a list of summaries in input order. Bad input raises ErosError.

        Args:
            texts: The documents.
            faithful: Rewrite until the source supports each entity. `Summary.faithful` says whether that worked.
            verify: If a claim fails, write other candidates and return one that holds. See `Summary.verdict`.
            checker: The `Checker` for `verify`, or a name or function to build one from.
            candidates: The number of summaries that `verify` chooses among. Default: 8.
            entities: The names that must be mentioned. Give one list for all texts, or a list for each text.
            exclude: The names that must not be mentioned, given like `entities`.
            focus: The labels of the entities to copy more often, given like `entities`.
            words: The number of words to aim for.
            **decoding: `num_beams`, `max_target_length`, `min_target_length`, `length_penalty`,
                `no_repeat_ngram_size`, `encoder_repetition_penalty`, `word_repetition_penalty`, `do_sample`,
                `temperature` and `top_p`. Default: as the model was saved.
        """
        documents = [texts] if isinstance(texts, str) else texts
        examples = [Example(at, text, f"texts[{at}]") for at, text in enumerate(documents)]
        for example in examples:
            if not isinstance(example.document, str) or not example.document.strip():
                raise ErosError(f"{example.origin} is {example.document!r:.40}. Pass the text of a document.")
        constraints = constraints_for(len(examples), entities, exclude, focus, words)
        if not verify and (checker is not None or candidates is not None):
            raise ErosError("checker and candidates only act with verify. Set verify=True, or leave them out.")
        verifier = self._checker(checker) if verify else None
        request = Request(Decoding(**decoding), constraints, faithful, checker=verifier, candidates=candidates)
        summaries = [summary for _, summary in self.summarize_examples(examples, request)]
        return summaries[0] if isinstance(texts, str) else summaries

    def _checker(self, given: str | Path | Entails | Checker | None) -> Checker:
        if isinstance(given, Checker):
            return given
        if given not in self._checkers:
            self._checkers = {given: Checker(given, extractor=self.extractor, device=str(self.model.device))}
        return self._checkers[given]

    def summarize_examples(self, examples: Sequence[Example], request: Request) -> Iterator[tuple[Example, Summary]]:
        """Yield each example with its summary, in input order."""
        model = self.model
        asked = request.constraints or []
        if self._search and (asked or request.faithful):
            raise ErosError("the ctranslate2 backend cannot steer, or decode faithfully. Use verify, or leave it out.")
        generation = request.decoding.applied_to(model, asked[0].words if asked else None)
        lacking = lacking_options(generation) if self._search else {}
        for name, warning in lacking.items():
            if getattr(request.decoding, name):
                raise ErosError(f"the ctranslate2 backend has no {name}. Leave the option or the backend out.")
            log.warning(warning)
        check_constraints(model, self.extractor.labels, asked)
        warn_if_tagger_unfit(examples, request.scoring_extractor or self.extractor)
        warn_of_lost_letters(examples, model.vocabulary)
        truncation = Truncation.of_documents(model.reading)
        unfinished = []
        for group in in_groups(len(examples), self.batch_size):
            copies = model.head is not None
            rows = prepare(examples[group], self.extractor, model.vocabulary, model.reading, copies, truncation)
            for completion in self._decode(rows, asked[group], generation, request):
                self._annotate(completion)
                if completion.summary.truncated:
                    unfinished.append(completion.row.example.origin)
                yield completion.row.example, completion.summary
        truncation.report()
        if unfinished:
            log.warning(
                f"{len(unfinished)} of {len(examples)} summaries stop unfinished at max_target_length "
                f"{generation.max_new_tokens} ({some(unfinished, 2)})."
            )

    def _annotate(self, completion: Completion) -> None:
        """Record on the summary where it comes from, and warn where it falls short of the request."""
        origin = completion.row.example.origin
        summary = completion.summary
        summary.provenance = self._provenance(completion)
        summary.source_truncated = completion.row.source.tokens_cut > 0
        if summary.unmet:
            log.warning(f"{origin}: could not steer the summary as asked for {summary.unmet}.")
        if unsupported := [entity.text for entity in completion.unsupported]:
            log.warning(f"{origin}: the summary is not faithful. Its source does not support {unsupported}.")
        if summary.verdict not in (None, "supported"):
            log.warning(f"{origin}: no candidate's claims all hold. The summary is {summary.verdict}.")

    def _decode(
        self, rows: list[Prepared], asked: Sequence[Constraints], generation: GenerationConfig, request: Request
    ) -> list[Completion]:
        model = self.model
        steering = None
        revisers = list[Reviser]()
        if asked:
            rows, asked = self._with_requested(rows, asked, request)
            revisers.append(steering := SteeringReviser(model, rows, asked, generation))
        if request.faithful:
            revisers.append(FaithfulReviser(model, generation))
        if request.checker:
            count = request.candidates or DEFAULT_CANDIDATES
            revisers.append(VerifyReviser(model, generation, request.checker.scorer, count))
        completions = DecodingLoop(model, self.extractor, rows, generation, revisers, self._search).run(self.batch_size)
        if (other := request.scoring_extractor) and other is not self.extractor:
            tagged = expand_copies(model.vocabulary, other, rows, [completion.actions for completion in completions])
            for completion, retagged in zip(completions, tagged, strict=True):
                completion.summary.entities = retagged.summary.entities
        if steering:
            for at, completion in enumerate(completions):
                steering.list_requested(at, completion)
        return completions

    def _with_requested(
        self, rows: Sequence[Prepared], asked: Sequence[Constraints], request: Request
    ) -> tuple[list[Prepared], list[Constraints]]:
        pairs = []
        for row, constraints in zip(rows, asked, strict=True):
            try:
                pairs.append(with_requested(self.model, row, constraints))
            except ErosError as error:
                if request.on_error is None:
                    raise
                request.on_error(error)
        return [row for row, _ in pairs], [constraints for _, constraints in pairs]

    def _provenance(self, completion: Completion) -> Provenance:
        example = completion.row.example
        source = completion.row.source
        extractor = self.extractor
        candidates = [candidate.entity for candidate in source.candidates]
        copies = self.model.vocabulary.render(completion.actions, source.names)[1]
        names = [replace(candidates[copy.slot], start=copy.start, end=copy.end) for copy in copies]
        is_policy = has_privacy_labels(extractor)
        return Provenance(
            example.id,
            example.document,
            source.read,
            picked=self.model.settings.picker is not None or len(source.read) > 1,
            relevance=list(zip(candidates, completion.relevance, strict=False)),
            privacy_entities=cached_entities(extractor.with_pronouns(), [example.document])[0] if is_policy else [],
            copies=trace(completion.summary, names, example.document, copies, source.candidates),
        )


class ServedSummarizer(Summarizer):
    """Writes summaries with a `ServedModel`."""

    model: Any

    def summarize_examples(self, examples: Sequence[Example], request: Request) -> Iterator[tuple[Example, Summary]]:
        """Yield each example with its summary, in input order. An unanswered one is empty, or goes to `on_error`."""
        for asked in request.constraints or ():
            served.refuse_for_served(entities=asked.entities, exclude=asked.exclude, focus=asked.focus)
        served.refuse_for_served(faithful=request.faithful)
        words = request.constraints[0].words if request.constraints else None
        ask = self.model.asker(request.decoding, len(examples))
        extractor = request.scoring_extractor or self.extractor
        scorer = request.checker.scorer if request.checker else None
        rounds = request.candidates or served.DEFAULT_ROUNDS
        loop = served.ServedLoop(ask, self.model.prompt, words, extractor, scorer, rounds)
        warn_if_tagger_unfit(examples, extractor)
        for batch in in_batches(examples, self.batch_size, "Summarizing"):
            for example, summary in loop(batch):
                if summary.truncated:
                    log.warning(f"{example.origin}: the summary stops unfinished. Raise max_target_length.")
                if summary.unanswered and request.on_error:
                    request.on_error(ErosError(f"{example.origin}: {self.model.client.name} gave no summary."))
                else:
                    yield example, summary
