"""The one sentence splitter: Wikimedia's `sentencex`, which knows abbreviations, quotations and most scripts' stops."""

from itertools import pairwise

import regex
from sentencex import get_sentence_boundaries

Span = tuple[int, int]

_ENDING = regex.compile(r"""\p{Sentence_Terminal}["'\p{Pf}\p{Pe}]*\Z""")
_ITEM_NUMBER = regex.compile(r"\s*[\d.]+ +")
_SURROGATE = regex.compile(r"[\ud800-\udfff]")


def sentence_spans(text: str) -> list[Span]:
    """Every sentence, without the white space around it. A blank line ends one, and a single line break does not."""
    found = get_sentence_boundaries("en", _SURROGATE.sub("\ufffd", text))  # Rust's strings cannot hold a surrogate.
    numbering = {sentence["end_index"] for sentence in found if _ITEM_NUMBER.fullmatch(sentence["text"])}
    edges = sorted({0, *({sentence["start_index"] for sentence in found} - numbering), len(text)})
    spans = (stripped(text, start, end) for start, end in pairwise(edges))
    return [(start, end) for start, end in spans if start < end]


def split_sentences(text: str) -> list[str]:
    return [text[start:end] for start, end in sentence_spans(text)]


def has_final_stop(text: str) -> bool:
    """Whether it ends in a full stop or its like, in any script, apart from closing quotes and brackets."""
    return bool(_ENDING.search(text))


def stripped(text: str, start: int, end: int) -> Span:
    part = text[start:end]
    start += len(part) - len(part.lstrip())
    return start, start + len(part.strip())
