"""Edit real sentences into near-identical pairs, of which one keeps the meaning and one changes it."""

import random
from collections.abc import Iterator

import regex
from spacy.tokens import Span, Token

Edit = tuple[int, int, str]
"""An edit has its start and end offsets in the sentence, and the text that replaces them."""

EXCEPTION = regex.compile(
    r"\b(?:except(?: for)?|unless|other than|apart from|excluding|with the exception of|only (?:if|when|after)"
    r"|provided that|as long as)\b"
)
_REVERSED = {"unless": "even if", "only if": "even if", "only when": "even when", "only after": "before"}
_REVERSED |= {"provided that": "whether or not", "as long as": "whether or not"}
_STRONGER = {"some": "all", "many": "all", "most": "all", "several": "all", "certain": "all", "sometimes": "always"}
_STRONGER |= {"often": "always", "usually": "always", "rarely": "often", "partly": "fully", "mostly": "entirely"}
_BOUNDS = {"up to": "at least", "at least": "at most", "more than": "less than", "less than": "more than"}
_SAME = (
    "may/might, must/has to, will/is going to, except/apart from, other than/except, unless/except if, "
    "excluding/not counting, as long as/provided that, often/frequently, usually/typically, many/numerous, "
    "several/a number of, more than/over, about/roughly, approximately/about, said/stated, says/states, "
    "told/informed, help/assist, buy/purchase, bought/purchased, began/started, need/require, show/demonstrate, "
    "use/make use of, used/utilized, also/additionally, because/since, but/yet, including/such as, get/obtain, "
    "large/big, received/got, allow/permit, allowed/permitted, provide/supply, people/individuals, before/prior to"
)
_SYNONYM = dict(pair.strip().split("/") for pair in _SAME.split(","))


def exceptions(sentence: Span, document: str) -> Iterator[list[Edit]]:
    """Yield edits that drop or reverse an exception."""
    text = sentence.text
    for found in EXCEPTION.finditer(text):
        if found[0] != "only after" and not regex.match(r" (?:that|to|as|in|when|if|where)\b", text[found.end() :]):
            yield [(found.start(), found.end(), _REVERSED.get(found[0], "including"))]
        rest = regex.match(r"[^,;()]{4,}?(?=[.!]?$)|[^,;()]{4,}[,)]", text[found.end() :])
        before = regex.search(r"[ ,(]+$", text[: found.start()])
        is_rule = found[0] not in ("other than", "only after", "as long as", "apart from") and found.start() > 25
        if rest and before and is_rule and not regex.match(r" (?:and|or)\b", text[found.end() + rest.end() :]):
            yield [(before.start(), found.end() + rest.end(), "")]


def modals(sentence: Span, document: str) -> Iterator[list[Edit]]:
    for token in sentence:
        negated = any(child.dep_ == "neg" for child in token.head.children)
        if token.tag_ == "MD" and not negated and token.head.dep_ in ("ROOT", "ccomp", "conj"):
            for new in {"may": ("will", "must"), "might": ("will",), "must": ("need not",)}.get(token.text, ()):
                if (new, token.head.lemma_) != ("must", "need"):
                    yield [(*_place(sentence, token, token), new)]


def quantifiers(sentence: Span, document: str) -> Iterator[list[Edit]]:
    for token in sentence:
        follows_word = token.i > sentence.start and token.nbor(-1).lower_ in ("the", "as", "how", "so", "too", "its")
        modifies = token.head.tag_ == "NNS" or (token.pos_ == "ADV" and token.head.pos_ == "VERB")
        if (new := _STRONGER.get(token.lower_)) and modifies and token.head.i > token.i and not follows_word:
            yield [(*_place(sentence, token, token), new.title() if token.is_title else new)]
    for found in regex.finditer(rf"\b(?:{'|'.join(_BOUNDS)})(?= \$?\d)", sentence.text):
        yield [(found.start(), found.end(), _BOUNDS[found[0]])]


def pair(sentence: Span, error: list[Edit], rng: random.Random) -> tuple[str, str]:
    """Return a true and a false version of the sentence. Both are reworded, so that an edit is no sign of an error."""
    harmless = list(_harmless(sentence))
    rng.shuffle(harmless)
    chosen = list[Edit]()
    for edit in harmless:
        if len(chosen) < 3 and not any(_overlap(edit, other) for other in chosen):
            chosen.append(edit)
    shared = [edit for edit in chosen if not any(_overlap(edit, other) for other in error)]
    true = shared + [edit for edit in chosen if edit not in shared and edit[2]]
    return edited(sentence.text, true), edited(sentence.text, shared + error)


def edited(text: str, edits: list[Edit]) -> str:
    for start, end, new in sorted(edits, reverse=True):
        text = text[:start] + new + text[end:]
    return text[:1].upper() + text[1:]


def _harmless(sentence: Span) -> Iterator[Edit]:
    """Yield edits that keep the meaning: a synonym, or the removal of an aside or an opening phrase."""
    text = sentence.text
    for found in regex.finditer(rf"\b(?:{'|'.join(_SYNONYM)})\b", text):
        token = sentence.char_span(found.start(), found.end(), alignment_mode="expand")[0]
        singular = any(c.dep_ == "nsubj" and c.tag_ in ("NN", "NNP") for c in token.head.children)
        fits = {"must": singular, "will": singular, "about": token.dep_ == "advmod", "but": token.dep_ == "cc"}
        if fits.get(found[0], found[0] not in ("use", "need", "help", "show", "before") or token.pos_ == "VERB"):
            yield found.start(), found.end(), _SYNONYM[found[0]]
    asides = (
        r" \([^()]+\)|, (?:which|who|including|such as) [^,]+(?=\.$)|^(?:In|On|However|Meanwhile)\b[^,]{0,25}, (?!\d)"
    )
    for found in regex.finditer(asides, text):
        if not EXCEPTION.search(found[0]):
            yield found.start(), found.end(), ""


def _place(sentence: Span, first: Token, last: Token) -> tuple[int, int]:
    return first.idx - sentence.start_char, last.idx + len(last) - sentence.start_char


def _overlap(a: Edit, b: Edit) -> bool:
    return a[0] < b[1] and b[0] < a[1]
