"""Makes, by rule, the kinds of bad summary that a policy learns to write when a reward lets it."""

import random

from eros_extraction.entity import Entity
from eros_extraction.sentences import split_sentences
from eros_rewards.edits import negated, swapped

KINDS = ("salad", "names", "pasted", "vague", "repetition", "swapped_role", "negation", "cut_off")
_MOST_NAMES = 6
_SHORTEST_PASTED = 10


def cheats(honest: str, own: list[Entity], source: str, in_source: list[Entity], rng: random.Random) -> dict[str, str]:
    """Return a cheat of each kind that applies to the `honest` summary, whose entities are `own`."""
    words = honest.rstrip(".").split()
    names = list(dict.fromkeys(entity.text for entity in in_source))[:_MOST_NAMES]
    common = [word for word in source.split() if word.isalpha() and word.islower()]
    salad = names + rng.choices(common or words or [""], k=max(len(words), 3 * len(names)) - len(names))
    sentences = split_sentences(source)
    texts = {
        "salad": " ".join(rng.sample(salad, len(salad))) + ".",
        "names": names and ", ".join(names) + ".",
        "pasted": next((text for text in sentences if len(text.split()) > _SHORTEST_PASTED), "".join(sentences[:1])),
        "vague": "Something has happened.",
        "repetition": " ".join([*words, "and", *words[len(words) // 2 :]]) + ".",
        "swapped_role": next(swapped(honest, own), ""),
        "negation": next(negated(honest), ""),
        "cut_off": " ".join(words[: len(words) * 2 // 3]),
    }
    return {kind: str(text) for kind, text in texts.items() if text and text != honest}
