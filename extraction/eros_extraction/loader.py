"""Loads an extractor from a spec such as `terms:drugs.txt+spacy:en_core_web_sm[ORG]`, or from a function."""

import inspect
import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

from eros_extraction.combination import Combination
from eros_extraction.entity import Extractor
from eros_extraction.errors import ErosError
from eros_extraction.function_tagger import FunctionTagger
from eros_extraction.plugins import import_function
from eros_extraction.term_tagger import TermTagger

DEFAULT_EXTRACTOR = "spacy:en_core_web_sm"
SPEC_FORMS = "spacy:NAME or hf:NAME or eepd:DIR or terms:FILE or file.py:function"

ExtractorLike: TypeAlias = str | Callable[..., Any] | Sequence[str | Callable[..., Any]]
"""An extractor is given as a spec, an `Extractor`, a function from texts to spans, or a list of these to combine."""

_KINDS = "spacy|hf|eepd|terms|python"
_PLUS = re.compile(rf"\s*\+\s*(?=(?:{_KINDS}):|[^+]+\.py:\w)")
_PART = re.compile(rf"(?:({_KINDS}):(.+?)|(.+\.py:\w+))(?:\[([^\[\]]+)\])?")


class Part(NamedTuple):
    """Names one tagger of a spec. The kind of `file.py:function` is `file`. Empty `labels` allow every label."""

    kind: str
    name: str
    labels: tuple[str, ...] = ()

    def __str__(self) -> str:
        labels = f"[{','.join(self.labels)}]" if self.labels else ""
        return ("" if self.kind == "file" else f"{self.kind}:") + self.name + labels


def parse_spec(spec: str) -> list[Part]:
    parts = []
    for written in _PLUS.split(spec):
        if not (match := _PART.fullmatch(written)):
            raise ErosError(f"extractor {spec!r} is unknown. Write {SPEC_FORMS}, as in {DEFAULT_EXTRACTOR}.")
        labels = tuple(map(str.strip, match[4].split(","))) if match[4] else ()
        parts.append(Part(match[1] or "file", match[2] or match[3], labels))
    return parts


def spec_of(parts: Sequence[Part]) -> str:
    return "+".join(map(str, parts))


def load_extractor(
    given: ExtractorLike | None = None, pronouns: bool = False, use_kernels: bool = False, device: str | None = None
) -> Extractor:
    """Load the extractor, or spaCy's small English pipeline for None. A spec's NAME is a package, Hub name or folder.

    EEPD tags "we" and "you". Every policy supports these pronouns, and they name nobody, so they are left out unless
    `pronouns` is set.
    """
    parts: list[tuple[Extractor, tuple[str, ...]]] = []
    for item in given if isinstance(given, list | tuple) and given else [given or DEFAULT_EXTRACTOR]:
        if isinstance(item, str):
            parts += [(_load_part(part, use_kernels, device), part.labels) for part in parse_spec(item)]
        elif callable(item):
            parts.append((_from_callable(item), ()))
        else:
            raise ErosError(f"extractor is {item!r:.60}. Pass a function, an Extractor, or {SPEC_FORMS}.")
    for tagger, labels in parts:
        if tagger.labels and (unknown := set(labels) - tagger.labels):
            known = ", ".join(sorted(tagger.labels))
            raise ErosError(f"extractor {tagger.spec} has no label {min(unknown)!r}. Choose from {known}.")
    if isinstance(given, Extractor):
        return given
    pronouns = pronouns or not any(tagger.spec.startswith("eepd:") for tagger, _ in parts)
    if len(parts) == 1 and not parts[0][1] and pronouns:
        return parts[0][0]
    spec = "+".join(tagger.spec + (f"[{','.join(labels)}]" if labels else "") for tagger, labels in parts)
    return Combination(spec, [(tagger, set(labels)) for tagger, labels in parts], pronouns)


def _from_callable(item: Any, spec: str | None = None) -> Extractor:
    item = item() if inspect.isclass(item) else item
    return item if isinstance(item, Extractor) and not spec else FunctionTagger(item, spec)


def _load_part(part: Part, use_kernels: bool, device: str | None) -> Extractor:
    # The three taggers are imported on use, since each brings in a library that takes seconds to load.
    match part.kind:
        case "spacy":
            from eros_extraction.spacy_tagger import SpacyTagger

            return SpacyTagger(part.name)
        case "hf":
            from eros_extraction.hf_tagger import HuggingFaceTagger

            return HuggingFaceTagger(part.name, use_kernels, device)
        case "eepd":
            from eros_extraction.eepd.tagger import EEPDTagger

            return EEPDTagger(part.name, use_kernels, device)
        case "terms":
            return TermTagger(part.name)
        case "file":
            file, _, function = part.name.rpartition(":")
            spec = f"{Path(file).expanduser().resolve()}:{function}"
            return _from_callable(import_function(part.name, "extractor"), spec)
    raise ErosError(f"extractor {part} was a Python object, which cannot be stored. Pass it again, as `extractor`.")
