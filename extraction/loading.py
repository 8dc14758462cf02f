"""From a spec such as `eepd:runs/eepd[data,medium]+spacy:en_core_web_sm` to an extractor."""

import re
from collections.abc import Sequence
from importlib import import_module
from typing import NamedTuple

from eros.extraction.combination import Combination
from eros.extraction.entity import Extractor
from eros.extraction.errors import ErosError

DEFAULT_EXTRACTOR = "spacy:en_core_web_sm"

# Imported on use: each brings in a library that takes seconds to load.
_KINDS = {
    "spacy": ("eros.extraction.spacy_tagger", "SpacyTagger"),
    "hf": ("eros.extraction.hf_tagger", "HuggingFaceTagger"),
    "eepd": ("eros.extraction.eepd.tagger", "EEPDTagger"),
}
_PLUS = re.compile(rf"\s*\+\s*(?=(?:{'|'.join(_KINDS)}):)")
_PART = re.compile(rf"({'|'.join(_KINDS)}):(.+?)(?:\[([^\[\]]+)\])?")


class Part(NamedTuple):
    """One tagger of a spec. No `labels` means all of them."""

    kind: str
    name: str
    labels: tuple[str, ...] = ()


def parse_spec(spec: str) -> list[Part]:
    parts = []
    for written in _PLUS.split(spec):
        if not (match := _PART.fullmatch(written)):
            raise ErosError(
                f"extractor {spec!r} is unknown. Write spacy:NAME or hf:NAME or eepd:DIR, as in {DEFAULT_EXTRACTOR}."
            )
        parts.append(Part(match[1], match[2], tuple(map(str.strip, match[3].split(","))) if match[3] else ()))
    return parts


def spec_of(parts: Sequence[Part]) -> str:
    return "+".join(f"{kind}:{name}" + (f"[{','.join(labels)}]" if labels else "") for kind, name, labels in parts)


def load_extractor(spec: str = DEFAULT_EXTRACTOR, pronouns: bool = False, use_kernels: bool = False) -> Extractor:
    """A NAME is a package, a Hub name or a folder.

    EEPD's scheme tags "we" and "you". Every policy supports those, and they name nobody, so they are left out of all
    that concerns summaries unless `pronouns` is set.
    """
    parts = parse_spec(spec)
    taggers = [_tagger(kind, name, use_kernels) for kind, name, _ in parts]
    for part, tagger in zip(parts, taggers, strict=True):
        if unknown := set(part.labels) - tagger.labels:
            known = ", ".join(sorted(tagger.labels))
            raise ErosError(f"extractor {tagger.spec} has no label {min(unknown)!r}. Choose from {known}.")
    pronouns = pronouns or all(part.kind != "eepd" for part in parts)
    if len(parts) == 1 and not parts[0].labels and pronouns:
        return taggers[0]
    wanted = [(tagger, set(part.labels)) for part, tagger in zip(parts, taggers, strict=True)]
    return Combination(spec, wanted, pronouns)


def _tagger(kind: str, name: str, use_kernels: bool) -> Extractor:
    build = getattr(import_module(_KINDS[kind][0]), _KINDS[kind][1])
    return build(name, use_kernels) if kind in ("hf", "eepd") else build(name)
