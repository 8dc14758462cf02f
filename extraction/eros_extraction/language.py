"""Identifies a text's language, so that models of English give no verdict on other languages."""

from collections.abc import Collection
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

_CHARS_LOOKED_AT = 2000
_ODDS = 30
"""A foreign language must be this many times as likely as a known one, since short texts fit many languages."""


def foreign_language(text: str, known: Collection[str] = ("en",)) -> str | None:
    """Return the ISO 639 code of the text's language if that is clearly not in `known`, and otherwise None."""
    middle = max(0, (len(text) - _CHARS_LOOKED_AT) // 2)  # A page starts and ends with menus and addresses.
    ranked = _identifier().rank(text[middle : middle + _CHARS_LOOKED_AT])
    language, best = ranked[0]
    best_known = max((p for code, p in ranked if code in known), default=0)
    # The identifier takes plain English for Nigerian Pidgin at times.
    return language if best > _ODDS * best_known and not (language == "pcm" and "en" in known) else None


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
