"""From a name such as `spacy:en_core_web_sm` to an extractor."""

from importlib import import_module

from extraction.entity import Extractor
from extraction.errors import ErosError

DEFAULT_EXTRACTOR = "spacy:en_core_web_sm"

# Imported on use: each brings in a library that takes seconds to load.
_KINDS = {
    "spacy": ("extraction.spacy_tagger", "SpacyTagger"),
    "hf": ("extraction.hf_tagger", "HuggingFaceTagger"),
}


def load_extractor(spec: str = DEFAULT_EXTRACTOR) -> Extractor:
    """Load `spacy:NAME` or `hf:NAME`, where NAME is a package, a Hub name or a folder."""
    kind, _, name = spec.partition(":")
    if kind not in _KINDS or not name:
        forms = " or ".join(f"{known}:NAME" for known in _KINDS)
        raise ErosError(f"extractor {spec!r} is unknown. Write {forms}, as in {DEFAULT_EXTRACTOR}.")
    module, tagger = _KINDS[kind]
    return getattr(import_module(module), tagger)(name)
