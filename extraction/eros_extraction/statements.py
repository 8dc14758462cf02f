"""Finds what a summary asserts. Its preamble, sign-off, markup and the headings that name a topic assert nothing."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cache, lru_cache
from typing import Any

import regex

from eros_extraction.entity import Entity
from eros_extraction.language import foreign_language
from eros_extraction.markup import HEADING, PARAGRAPH, TABLE_HEADER, Block, blocks, marks
from eros_extraction.sentences import Span, has_final_stop, line_spans, stripped, units
from eros_extraction.separators import normalize_separators
from eros_extraction.values import find_values
from eros_extraction.word_lists import NEGATION

_FLAGS = regex.IGNORECASE | regex.VERBOSE
_SUMMARY = r"(?:summary|recap|overview|rundown|breakdown|points|takeaways|highlights|tl;?dr)"
THINKING = ("<think>", "[THINK]", "<|channel|>analysis")
THOUGHT = regex.compile(r".*(?:</think>|\[/THINK\]|<\|channel\|>final<\|message\|>)|analysis.*assistantfinal", regex.S)
_PREAMBLE = regex.compile(
    rf"""(?:(?:sure|certainly|of\ course|okay|absolutely)(?:\ thing)?(?:[!.]$|,\ *(?=here)))?
    (?P<introduction>
        (?:here(?:['’]s|\ is|\ are)|below\ (?:is|are)|the\ following\ (?:is|are))\ (?:\S+\ ){{0,5}}?
        (?:{_SUMMARY}|summari[sz]ed)\b(?:(?P<clause>\b(?:how|why|that|which|who)\b)|[^:])*(?::|$)
      | summary(?:\ *:|$)
    )?""",
    _FLAGS,
)
_LABEL = regex.compile(
    rf"""(?:(?:in\ |key\ |main\ |brief\ |short\ )?{_SUMMARY}|bottom\ line|conclusion|note|answer|action\ items?)\ *:
    | (?:key\ |main\ )?{_SUMMARY}$""",
    _FLAGS,
)
_SIGN_OFF = regex.compile(
    r"""(?:if\ you\b.{0,120}?,\ )?(?:please\ |just\ )?(?:let\ me\ know|feel\ free\ to\ (?:ask|let\ me\ know))\b
    | (?:i\ )?hope\ (?:this|that)\ (?:summary\ )?(?:helps|is\ helpful|was\ helpful)
    | (?:would\ you\ like|do\ you\ want|is\ there\ anything|shall\ i)\b.*\?$""",
    _FLAGS,
)
_NO_ANSWER = regex.compile(
    r"""(?:n/a|not\ applicable|no\ (?:summary|answer)(?:\ (?:is\ )?(?:available|provided))?
        |i\ (?:do\ not|don['’]t)\ know(?:\ the\ answer)?|i(?:['’]m|\ am)\ (?:sorry|not\ sure))\W*$
    | as\ an\ ai\b
    | (?:(?:(?:i['’]m\ |i\ am\ )?sorry|i\ apologi[sz]e|unfortunately),?\ (?:but\ )?)?
      (?:i\ (?:cannot|can\ not|can['’]t|won['’]t|will\ not)|(?:i['’]m\ |i\ am\ )?(?:unable|not\ able)\ to)
      \ (?:summari[sz]e|answer|help|assist|provide|comply|fulfill?|do\ (?:that|this))\b
    | i\ (?:do\ not|don['’]t)\ have\ (?:enough|sufficient|access)""",
    _FLAGS,
)
_TEXT = (
    r"(?:policy|notice|statement|text|document|article|passages?|source|conversation|contract|agreement|paper|report)"
)
_ABSENCE = regex.compile(
    rf"""(?:however,\ )?(?:(?:the|this)\ (?:\w+\ ){{0,2}}{_TEXT}\ (?:
            (?:(?:does|do)(?:\ not|n['’]t)|never)\ (?:explicitly\ )?(?:mention|discuss|address|specify)s?
          | says\ nothing\ (?:about|of|on) | makes\ no\ mention\ of | is\ silent\ on)
        | there\ is\ no\ mention\ of)
    \ (?P<topic>(?:(?!\b(?:but|although|though|however)\b)[^;])+?)(?:\ in\ the\ {_TEXT})?\W*$""",
    _FLAGS,
)
_RUNS_ON = regex.compile(
    rf"\b(?:{NEGATION}|can|may|must|will|should|to|with|for|by|from|of|is|are|includes?|including):$"
)
_CELL_BORDER = regex.compile(r"(?<!\\)\|")
_WORD = regex.compile(r"[\p{L}\p{N}]")
_LONGEST_HEADING = 10
"""A heading with more words than this, or with a full stop, is an ordinary sentence."""

_SUBORDINATOR = r"(?:how|what|why|when|where|who|which|if)"
_CLAUSE = regex.compile(
    rf"""(?!{_SUBORDINATOR}\b)\S+\ (?:(?!(?:{_SUBORDINATOR}|that|we|you|they)\b)\S+\ )*?
    (?:(?:is|are|was|were|has|have|had|does|did|will|would|can|cannot|could|may(?!\ \d)|must|\w+n['’]t)\ \S
      | \w+(?:s|ed)\ (?:the|an?|your|its|their|his|her|all|no|\p{{Sc}}?\d\S*\ \S+|\d\S*%)(?!\w)
      | (?:up|down)\ \p{{Sc}}?\d).*(?<![:?])$""",
    _FLAGS,
)
"""This matches a subject and an auxiliary, or a verb and its object. "How data is used" only names a topic."""
_TOPIC = regex.compile(
    rf"""(?:\d+\W+)?(?:{_SUBORDINATOR}|before|after|\w+\ and)\b | .*[:?]$
    | .*\w\ (?:{_SUBORDINATOR}|that|we|you|they)\b
    | (?:\w+\ )?(?:information|data|(?:topic|issue|point|item|decision|question|action|step|thing|way|right)s)
      \ (?:(?:not\ )?(?:\w+ed|made|taken)$|to\b)""",
    _FLAGS,
)
"""These headings name a topic, whatever the tagger says: "Fees and charges", "Data we collect", "Topics discussed"."""


@dataclass(frozen=True)
class Statement:
    span: Span
    text: str
    """The text has no markup, and stands by itself: a bullet has its lead-in, and a table's row has its headers."""
    lead_ins: tuple[Span, ...] = ()
    """A bullet shares the lead-ins at these spans with the rest of its list."""
    is_answer: bool = True
    """A refusal or an "I don't know" is no answer."""
    absent: str | None = None
    """The statement says that the source does not mention this topic."""


@dataclass(frozen=True)
class _Context:
    """Holds a heading or a line that ends in a colon, and the number of lists that it is nested in."""

    text: str
    span: Span
    depth: int
    introduces: str | None
    """The tag of the list or table that comes right after it."""

    @property
    def is_lead_in(self) -> bool:
        return self.text.endswith(":")

    def reaches(self, block: Block) -> bool:
        """Tell whether the block is in a list below this line. A lead-in ends where another kind of list begins."""
        return len(block.within) > self.depth and (not self.is_lead_in or block.within[self.depth] == self.introduces)


class _Reader:
    def __init__(self, summary: str) -> None:
        self.summary = summary
        self.marked = {at for start, end in marks(summary) for at in range(start, end)}
        self.blanked = "".join(" " if at in self.marked else character for at, character in enumerate(summary))
        self.contexts: list[_Context] = []
        self.headers: list[str] = []

    def read(self) -> Iterator[Statement]:
        found = list(blocks(self.summary))
        for block, following in zip(found, [*found[1:], None], strict=False):
            self.contexts = [context for context in self.contexts if context.reaches(block)]
            if block.kind == TABLE_HEADER:
                self.headers = self._cells(block.span)
            elif block.kind in (PARAGRAPH, HEADING):
                yield from self._sentences(block, following)
            else:
                cells = zip(self.headers, self._cells(block.span), strict=False)
                text = "; ".join(f"{header}: {cell}" if header else cell for header, cell in cells if cell)
                if text:
                    yield self._in_context(Statement(stripped(self.summary, *block.span), f"{text}."))

    def _sentences(self, block: Block, following: Block | None) -> Iterator[Statement]:
        start, end = block.span
        next_list = following.within[block.depth] if following and len(following.within) > block.depth else None
        spans = [(start + first, start + last) for first, last in units(self.blanked[start:end])]
        for span in map(self._without_preamble, spans):
            text = self._text(span)
            is_last = span[1] == spans[-1][1]
            if not _WORD.search(text) or _SIGN_OFF.match(text):
                continue
            is_title = self._is_title(block, span, next_list is not None and len(spans) == 1)
            is_lead_in = is_last and next_list and text.endswith(":")
            if not is_lead_in and (not is_title or _makes_statement(text)):
                absence = _ABSENCE.match(text)
                absent = absence["topic"] if absence else None
                is_answer = not _NO_ANSWER.match(text)
                statement = Statement(self._with_emphasis(span), text, is_answer=is_answer, absent=absent)
                yield self._in_context(statement) if span[1] == spans[0][1] else statement
            if is_title or is_lead_in:
                self.contexts.append(_Context(text, span, block.depth, next_list))

    def _is_title(self, block: Block, span: Span, heads_list: bool) -> bool:
        """Return whether the span is a title: a short heading, a line in bold, or a few words above a list."""
        text = self._text(span)
        start, end = self._with_emphasis(span)
        if (has_final_stop(text) and not text.endswith("?")) or len(text.split()) > _LONGEST_HEADING:
            return False
        rest_of_line = self.summary[:start].rpartition("\n")[2] + self.summary[end:].partition("\n")[0]
        is_bold = not rest_of_line.strip() and regex.fullmatch(r"(\*\*|__)[^*]+(\1:?)", self.summary[start:end])
        return block.kind == HEADING or bool(is_bold) or (heads_list and len(text.split()) <= 3)

    def _in_context(self, statement: Statement) -> Statement:
        """Prefix the statement with its lead-ins, and with its headings if it is not a complete sentence."""
        text = statement.text
        for context in reversed(self.contexts):
            if context.is_lead_in:
                text = f"{context.text[:-1] if _RUNS_ON.search(context.text) else context.text} {text}"
            elif not has_final_stop(statement.text):
                text = f"{context.text}: {text}"
        lead_ins = tuple(context.span for context in self.contexts if context.is_lead_in)
        return replace(statement, text=text, lead_ins=lead_ins)

    def _without_preamble(self, span: Span) -> Span:
        start, end = span
        preamble = _PREAMBLE.match(self.blanked, start, end)
        if preamble["clause"]:  # "Here is a summary of why Acme was fined" asserts the fine.
            return preamble.start("introduction"), end
        opening = _LABEL.match(self.blanked, start, end) or preamble
        return stripped(self.blanked, opening.end(), end)

    def _with_emphasis(self, span: Span) -> Span:
        start, end = span
        while start - 1 in self.marked and self.summary[start - 1] in "*_`":
            start -= 1
        while end in self.marked and self.summary[end] in "*_`":
            end += 1
        return start, end

    def _text(self, span: Span) -> str:
        return " ".join("".join(self.summary[at] for at in range(*span) if at not in self.marked).split())

    def _cells(self, span: Span) -> list[str]:
        return [cell.strip() for cell in _CELL_BORDER.split(self._text(span).strip("|"))]


@lru_cache(maxsize=1024)
def statements(summary: str) -> list[Statement]:
    """Return the summary's statements in order. Their offsets count in `summary` as it is given."""
    return list(_Reader(normalize_separators(summary)).read())


def answer_in(reply: str) -> str:
    """Return the reply without its reasoning. The result is empty if the reasoning never ends."""
    if thought := THOUGHT.match(reply):
        return reply[thought.end() :].lstrip()
    return "" if reply.lstrip().startswith(THINKING) else reply


def preamble_length(reply: str) -> int:
    """Return the length of a reply's opening such as "Sure! Here is a summary:", or 0 if nothing follows that."""
    blanked = _Reader(reply).blanked
    length = 0
    for start, end in units(blanked):
        preamble = _PREAMBLE.match(blanked, start, end)
        if preamble[0]:
            length = len(reply) - len(reply[preamble.end() :].lstrip("*"))
        if preamble.end() < end:
            return length
    return 0


def asserted_entities(
    tag: Callable[[list[str]], Iterable[list[Entity]]], summaries: Sequence[str]
) -> list[list[Entity]]:
    """Return the entities of each summary's statements. `tag` gets one line at a time, with all else blanked out.

    Given the lines together, a tagger would make one name of "Leeds" and the next line's "Police".
    """
    texts = list(map(asserted_text, summaries))
    lines = [(at, span) for at, text in enumerate(texts) for span in line_spans(text, 0, len(text))]
    found: list[list[Entity]] = [[] for _ in summaries]
    for (at, (offset, _)), entities in zip(lines, tag([texts[at][slice(*span)] for at, span in lines]), strict=True):
        for entity in entities:
            start = offset + entity.start
            end = offset + entity.end
            found[at].append(replace(entity, text=summaries[at][start:end], start=start, end=end))
    return found


@lru_cache(maxsize=1024)
def asserted_values(summary: str) -> list[Span]:
    """Return the spans of the summary's amounts and dates, line by line, so that "April" takes no day from the next."""
    text = asserted_text(summary)
    lines = line_spans(text, 0, len(text))
    return [(start + value.start, start + value.end) for start, end in lines for value in find_values(text[start:end])]


@lru_cache(maxsize=1024)
def asserted_text(summary: str) -> str:
    """Return `summary` with a space in place of each character that asserts nothing about the source's subject."""
    spans = [span for s in statements(summary) if s.is_answer and not s.absent for span in (s.span, *s.lead_ins)]
    summary = normalize_separators(summary)
    kept = {at for span in spans for at in range(*span)} - {at for span in marks(summary) for at in range(*span)}
    return "".join(character if at in kept or character.isspace() else " " for at, character in enumerate(summary))


def _makes_statement(heading: str) -> bool:
    """Return whether the heading is a clause. In a headline, which drops its articles, a tagger must find the verb."""
    if _CLAUSE.match(heading):
        return True
    if _TOPIC.match(heading) or " " not in heading or foreign_language(heading) or not (tagger := _tagger()):
        return False
    is_title_case = not regex.search(r"\b\p{Ll}{5}", heading)  # The tagger would take each word for a name.
    words = tagger(f"{heading.capitalize() if is_title_case else heading}.")
    has_subject = words[0].tag_ not in ("VBG", "RB")  # "Getting paid" and "Never collected" have none.
    return has_subject and any(word.tag_ in ("VB", "VBD", "VBN", "VBP", "VBZ") for word in words[1:])


@cache
def _tagger() -> Any:
    """Load the part-of-speech tagger of spaCy's English model. Return None unless `eros setup` has installed it."""
    import spacy  # spaCy takes seconds to import.

    name = "en_core_web_sm"
    return spacy.load(name, enable=("tok2vec", "tagger")) if spacy.util.is_package(name) else None
