"""Finds entities with a user's function, which takes a list of texts and returns a list of spans for each."""

import operator
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError
from eros_extraction.plugins import describe_failure

DEFAULT_LABEL = "ENTITY"


class FunctionTagger(Extractor):
    """Wraps the function, whose optional attributes `labels` and `fingerprint` mean what they do on an `Extractor`."""

    _takes_full_texts = True

    def __init__(self, function: Callable[[list[str]], Any], spec: str | None = None) -> None:
        self.function = function
        self.labels = set(getattr(function, "labels", ()))
        self.spec = spec or f"python:{getattr(function, '__name__', type(function).__name__)}"
        if hasattr(function, "fingerprint"):
            self.fingerprint = f"{self.spec} {function.fingerprint}"

    def tag(self, pieces: list[str]) -> Iterator[list[tuple[int, int, str]]]:
        try:
            found = [list(spans) for spans in self.function(list(pieces))] if pieces else []
        except Exception as error:
            raise ErosError(
                f"extractor {self.spec} {describe_failure(error)}. It must take a list of texts, and return a list of "
                "spans for each."
            ) from error
        if len(found) != len(pieces):
            raise ErosError(
                f"extractor {self.spec} returned {len(found)} lists for {len(pieces)} texts. Return one for each."
            )
        for text, spans in zip(pieces, found, strict=True):
            yield [self._checked(span, text) for span in spans]

    def _checked(self, span: Any, text: str) -> tuple[int, int, str]:
        try:
            start, end, label = _fields(span)
            if 0 <= operator.index(start) < operator.index(end) <= len(text) and isinstance(label, str):
                return int(start), int(end), label
        except (KeyError, TypeError, ValueError):
            pass
        raise ErosError(
            f"extractor {self.spec} returned the span {span!r:.80} for {text!r:.40}, of {len(text)} characters. "
            "Return (start, end, label), counting characters from 0."
        )


def _fields(span: Any) -> tuple[Any, ...]:
    if isinstance(span, Mapping):
        return span["start"], span["end"], span.get("label", DEFAULT_LABEL)
    if hasattr(span, "start_char"):  # spaCy's `start` counts tokens.
        return span.start_char, span.end_char, span.label_ or DEFAULT_LABEL
    if hasattr(span, "label"):
        return span.start, span.end, span.label
    return (*span, DEFAULT_LABEL) if len(span) == 2 else tuple(span)
