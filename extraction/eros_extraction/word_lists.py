"""Lists the English negations and stop words. Each rule that needs a longer list extends one of these."""

from functools import cache

PLAIN_NEGATIONS = ("no", "not", "never", "cannot")
NEGATIONS = frozenset([*PLAIN_NEGATIONS, "nor", "without", "unless", "except", "t"])
"""These tokens negate or limit what follows them. Tokenizing "don't" leaves the "t"."""
NEGATION = "|".join([*PLAIN_NEGATIONS, r"\w+n['’]t"])
"""This regular expression matches a plain or contracted negation, in text that is not tokenized."""

ARTICLES = frozenset(["a", "an", "the"])
FUNCTION_WORDS = ARTICLES.union(
    "about and any are as at be by for from in is it its may of on or other our such that their them they this to us "
    "we which with you your".split()
)
"""This short stop list is for rules in which a word such as "only" or "before" must count."""


@cache
def stop_words() -> frozenset[str]:
    """Return the long stop list, which is spaCy's with three words that are frequent in news."""
    from spacy.lang.en.stop_words import STOP_WORDS  # spaCy takes seconds to import.

    return frozenset([*STOP_WORDS, "said", "mr", "mrs"])
