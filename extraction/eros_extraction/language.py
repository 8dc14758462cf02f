"""Which language a text is in, so that models of English give no verdict on others."""

from collections.abc import Collection
from functools import cache

from py3langid.langid import MODEL_FILE, LanguageIdentifier

_CHARS_LOOKED_AT = 2000
_ODDS = 30
"""Names, and a sentence of three words, fit many languages a little. Another must be this much likelier."""


def foreign_language(text: str, known: Collection[str] = ("en",)) -> str | None:
    """The ISO 639 code of its language, if that is clearly none of `known`."""
    middle = max(0, (len(text) - _CHARS_LOOKED_AT) // 2)  # A page starts and ends with menus and addresses.
    ranked = _identifier().rank(text[middle : middle + _CHARS_LOOKED_AT])
    language, best = ranked[0]
    ours = max((p for code, p in ranked if code in known), default=0)
    # The identifier takes plain English for Nigerian Pidgin at times.
    return language if best > _ODDS * ours and not (language == "pcm" and "en" in known) else None


@cache
def _identifier() -> LanguageIdentifier:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
