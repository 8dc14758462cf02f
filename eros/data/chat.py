"""Tokenizes the turn that asks a chat model for a summary, and finds the summary within the model's reply."""

import json
from bisect import bisect_right
from collections.abc import Sequence
from functools import cached_property

import regex
from transformers import PreTrainedTokenizerBase

from eros.data.vocabulary import Vocabulary
from eros_extraction.errors import ErosError
from eros_extraction.statements import THINKING, THOUGHT, preamble_length

DOCUMENT = "{document}"
DEFAULT_PROMPT = (
    f"{DOCUMENT}\n\nSummarize the text above in a few sentences. Say only what it says, and write only the summary."
)
TEMPLATE_OPTIONS = {"enable_thinking": False}
"""Thinking would use up `max_target_length`. A template that has no such switch ignores it."""


def check_prompt(prompt: str | None) -> None:
    if prompt is not None and (not prompt.strip() or prompt.count(DOCUMENT) > 1):
        raise ErosError(f"prompt is {prompt!r:.60}. Give an instruction, with {DOCUMENT} in it once at most.")


def with_document(prompt: str, document: str) -> str:
    """Put the document in place of `{document}`, or else after the prompt."""
    before, _, after = (prompt if DOCUMENT in prompt else f"{prompt}\n\n{DOCUMENT}").partition(DOCUMENT)
    return (before + document.strip() + after).strip()


def render(tokenizer: PreTrainedTokenizerBase, *turns: str) -> str:
    """Apply the chat template to a user's turn and an optional reply. Without a reply, add the generation prompt."""
    messages = [{"role": role, "content": text} for role, text in zip(("user", "assistant"), turns, strict=False)]
    options = {"tokenize": False, "add_generation_prompt": len(turns) == 1, **TEMPLATE_OPTIONS}
    return tokenizer.apply_chat_template(messages, **options)


def reply_opening(tokenizer: PreTrainedTokenizerBase) -> str:
    """Return what the template puts between the generation prompt and an answer, such as a channel's name."""
    asked = render(tokenizer, "a")
    answered = render(tokenizer, "a", DOCUMENT).partition(DOCUMENT)[0]
    opening = answered.removeprefix(asked) if answered.startswith(asked) else ""
    if (asked + opening).rstrip().endswith("<think>"):
        return f"{opening}</think>\n\n"
    return opening if opening.strip() else ""


def answer_at_once(tokenizer: PreTrainedTokenizerBase) -> None:
    """Add `reply_opening` to the chat template, which is saved with the model, so that every program asks alike."""
    if opening := reply_opening(tokenizer):
        added = "{% if add_generation_prompt %}{{- " + json.dumps(opening, ensure_ascii=False) + " }}{%- endif %}"
        template = tokenizer.get_chat_template()
        tokenizer.chat_template = template.removesuffix("\n") + added


def end_of_turn(tokenizer: PreTrainedTokenizerBase, ends: Sequence[int]) -> int:
    """Return the token that the template ends a reply with. A model's config may name only the end of a text."""
    after = tokenizer.encode(render(tokenizer, "a", DOCUMENT).rpartition(DOCUMENT)[2], add_special_tokens=False)
    special = {token for token, added in tokenizer.added_tokens_decoder.items() if added.special}
    return next((token for token in after if token in special or token in ends), ends[0])


class ChatVocabulary(Vocabulary):
    """Tokenizes for a chat model. `ends` lists all tokens that end a reply, with the end of the turn first."""

    def __init__(self, tokenizer: PreTrainedTokenizerBase, size: int, ends: Sequence[int]) -> None:
        super().__init__(tokenizer, size, ends[0])
        self._ends = set(ends)

    @cached_property
    def _thinks_first(self) -> bool:
        return render(self.tokenizer, "a").rstrip().endswith("<think>")

    def message(self, prompt: str, document: str) -> str:
        """Build the user's turn, in which no text of the document acts as a special token."""
        return with_document(prompt, self._escape_special_tokens(document))

    def request(self, prompt: str, document: str) -> list[int]:
        """Return all tokens before the reply, as the chat template gives them to any other program."""
        chat = render(self.tokenizer, self.message(prompt, document))
        return self.tokenizer.encode(chat, add_special_tokens=False, verbose=False)

    def _escape_special_tokens(self, text: str) -> str:
        """Put a space inside each of the template's special tokens, so that a document cannot end its own turn."""
        return self._marks.sub(lambda mark: f"{mark[0][0]} {mark[0][1:]}", text)

    def frame_length(self, prefix: str) -> int:
        return len(self.request(prefix, ""))

    def summary_in(self, actions: list[int]) -> list[int]:
        end = next((at for at, action in enumerate(actions) if action in self._ends), None)
        reply = actions[:end]
        closing = [] if end is None else [self.end_id]
        text = self._spelling(reply)
        start = thought.end() if (thought := THOUGHT.match(text)) else 0
        if not thought and not closing and (self._thinks_first or text.lstrip().startswith(THINKING)):
            return []
        start += preamble_length(text[start:])
        if not start:
            return reply + closing
        start = len(text) - len(text[start:].lstrip())
        first = bisect_right(range(1, len(reply) + 1), start, key=lambda count: len(self._spelling(reply[:count])))
        return reply[first:] + closing

    def _spelling(self, tokens: list[int]) -> str:
        return self.tokenizer.decode([token for token in tokens if token < self._known])

    @cached_property
    def _marks(self) -> regex.Pattern[str]:
        added = self.tokenizer.added_tokens_decoder.values()
        marks = [token.content for token in added if token.special or token.content.startswith("<")]
        return regex.compile(r"\L<marks>", marks=marks)
