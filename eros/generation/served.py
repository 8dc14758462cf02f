"""Has a chat model behind a server write summaries, and asks again when a claim fails."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from eros.data.chat import DEFAULT_PROMPT, with_document
from eros.data.entity_cache import cached_entities, summary_entities
from eros.data.examples import Example
from eros.data.traced_text import Provenance
from eros.generation.options import Decoding
from eros.generation.summary import Summary, trace
from eros.terminal import log
from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError
from eros_extraction.privacy import has_privacy_labels
from eros_extraction.statements import preamble_length
from eros_rewards.chat_client import ChatClient, Messages, Reply
from eros_rewards.claims.scorer import SUPPORTED, UNSUPPORTED, Claim, ClaimScorer, with_pages

SERVED = "llm:"
DEFAULT_ROUNDS = 4
LOCAL_DECODING = tuple(
    name for name in vars(Decoding()) if name not in ("max_target_length", "do_sample", "temperature", "top_p")
)
LOCAL_OPTIONS = (*LOCAL_DECODING, "revision", "max_source_length", "long_documents", "backend", "dtype", "faithful")
_SMALLEST_CONTEXT = 500

Ask = Callable[[Sequence[Example], Sequence[Messages]], Iterable[tuple[int, Reply | None]]]
"""This takes examples and a conversation for each, and yields indices and replies as `ChatClient.ask` does."""


def refuse_for_served(**options: Any) -> None:
    """Raise ErosError if any of the options is set, since a server's API has no place for them."""
    if given := [name for name, value in options.items() if value]:
        raise ErosError(f"{given[0]} cannot act on a model behind a server. Leave it out.")


@dataclass(frozen=True)
class ServedModel:
    """Stands where a `Summarizer` has its model. Only a checker runs on `device`."""

    client: ChatClient
    prompt: str | None
    device: str
    target_limit = None

    def asker(self, decoding: Decoding, job_size: int) -> Ask:
        """Return a function that asks with the decoding options. Without `do_sample`, the server decodes greedily."""
        local = {name: getattr(decoding, name) for name in LOCAL_DECODING}
        refuse_for_served(**local | {"num_beams": decoding.num_beams not in (None, 1)})
        decoding.refuse_idle_sampling(decoding.do_sample)
        limits = {"max_tokens": decoding.max_target_length, "top_p": decoding.top_p}
        options: dict[str, Any] = {name: value for name, value in limits.items() if value}
        options["temperature"] = (decoding.temperature or 1) if decoding.do_sample else 0
        return lambda _, chats: self.client.ask(chats, job_size=job_size, **options)


def first_request(document: str, prompt: str | None = None, words: int | None = None) -> Messages:
    """Build the messages that ask for a summary of the whole document."""
    length = f"\n\nWrite about {words} words." if words else ""
    return [{"role": "user", "content": with_document(prompt or DEFAULT_PROMPT, document) + length}]


def second_request(messages: Messages, summary: str, failing_claims: Sequence[Claim]) -> Messages:
    """Continue a conversation with the model's summary, and a request to correct the claims that failed."""
    lines = ["The text does not support these claims of your summary:"]
    for claim in failing_claims:
        wrong = ", ".join(f'"{words.text}"' for words in claim.spans if words.text != claim.text)
        lines.append(f"- {claim.text} (Check these words: {wrong}.)" if wrong else f"- {claim.text}")
    lines.append("Write the summary again, as first asked. Say only what the text says, and write only the summary.")
    return [*messages, {"role": "assistant", "content": str(summary)}, {"role": "user", "content": "\n".join(lines)}]


@dataclass(frozen=True)
class ServedLoop:
    """Asks for summaries. With a `scorer`, it asks again while a claim fails, `rounds` times in all."""

    ask: Ask
    prompt: str | None
    words: int | None
    extractor: Extractor
    scorer: ClaimScorer | None
    rounds: int

    def __call__(self, examples: Sequence[Example]) -> Iterator[tuple[Example, Summary]]:
        """Yield each example with its best summary, in order. If the client stops, yield the answered ones first."""
        pending = {at: first_request(example.document, self.prompt, self.words) for at, example in enumerate(examples)}
        candidates = {at: list[Summary]() for at in pending}
        stop = None
        for _ in range(self.rounds):
            asked = pending
            pending = {}
            rows = list(asked)
            replies = dict[int, Reply]()
            try:
                for number, reply in self.ask([examples[at] for at in rows], list(asked.values())):
                    if reply:
                        replies[rows[number]] = reply
            except ErosError as error:
                stop = error
            summaries = self._summaries([examples[at] for at in replies], list(replies.values()))
            for at, summary in zip(replies, summaries, strict=True):
                candidates[at].append(summary)
                if not stop and (failing := [claim for claim in summary.claims or () if claim.verdict == UNSUPPORTED]):
                    pending[at] = second_request(asked[at], summary, failing)
        for example, found in zip(examples, candidates.values(), strict=True):
            best = max(found, key=_quality, default=Summary(""))
            best.unanswered = not found
            if found or not stop:
                yield example, best
        if stop:
            raise stop

    def _summaries(self, examples: Sequence[Example], replies: Sequence[Reply]) -> list[Summary]:
        """Drop each reply's preamble, trace its entities to its document, and check its claims if there is a scorer."""
        texts = [reply.text[preamble_length(reply.text) :].strip() for reply in replies]
        rows = list(zip([e.document for e in examples], texts, summary_entities(self.extractor, texts), strict=True))
        checked = self.scorer(rows) if self.scorer else None
        tagger = self.extractor.with_pronouns() if has_privacy_labels(self.extractor) else None
        summaries = []
        for at, (example, reply, (document, text, entities)) in enumerate(zip(examples, replies, rows, strict=True)):
            summary = Summary(text, trace(text, entities, document), reply.truncated)
            summary.claims = with_pages(checked[at], example.page_starts) if checked else None
            practices = cached_entities(tagger, [document])[0] if tagger else []
            summary.provenance = Provenance(example.id, document, [(0, len(document))], privacy_entities=practices)
            # Some servers cut a long prompt without an error. A word is at least one token.
            summary.source_truncated = _SMALLEST_CONTEXT < reply.prompt_tokens < len(document.split())
            if summary.source_truncated:
                log.warning(f"{example.origin}: the server read only {reply.prompt_tokens} tokens. Raise its context.")
            summaries.append(summary)
        return summaries


def _quality(summary: Summary) -> tuple[bool, bool, float]:
    return not summary.truncated, summary.verdict == SUPPORTED, summary.score or 0.0
