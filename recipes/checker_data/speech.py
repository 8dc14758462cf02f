"""Turn a speaker's statement about themselves into reported speech, about the right speaker or the wrong one."""

from spacy.tokens import Span, Token

from recipes.checker_data.edits import Edit, edited

_THIRD_PERSON = {"am": " is", "'m": " is", "are": " is", "'re": " is", "have": " has", "'ve": " has", "do": " does"}
_THIRD_PERSON |= {"'ll": " will", "'d": " would", "were": " was"}
_ROLES = {"i": 0, "me": 0, "my": 0, "you": 1, "your": 1}


def reported(sentence: Span, speaker: str, listener: str) -> str | None:
    """Replace "I" and "you" with names. Return None unless the sentence is a statement whose subject is the speaker."""
    subjects = [token for token in sentence.root.children if token.dep_ in ("nsubj", "nsubjpass")]
    if not subjects or subjects[0].left_edge.lower_ not in ("i", "my") or not sentence.text.endswith((".", "!")):
        return None
    edits = list[Edit]()
    named = set[int]()
    first = subjects[0].left_edge
    if sentence.root.i < first.i or any(token.lower_ in ("we", "our", "us", "myself") for token in sentence):
        return None
    for token in sentence.doc[first.i : sentence.end]:
        start = token.idx - first.idx
        if (role := _ROLES.get(token.lower_)) is not None:
            name = (speaker, listener)[role]
            owns = token.lower_ in ("my", "your")
            again = role in named and len(named) == 1 and owns
            edits.append((start, start + len(token), "their" if again else name + "'s" * owns))
            named.add(role)
        elif new := _agreeing(token):
            edits.append((start, start + len(token), new.lstrip() if token.nbor(-1).whitespace_ else new))
    return edited(sentence.doc[first.i : sentence.end].text, edits).rstrip("!.") + "."


def _agreeing(token: Token) -> str | None:
    verb = token.head if token.dep_ in ("aux", "auxpass") else token
    if not any(child.dep_.startswith("nsubj") and child.lower_ in ("i", "you") for child in verb.children):
        return None
    word = token.lower_.replace("’", "'")
    if token.tag_ in ("VBP", "MD", "VBD") and word in _THIRD_PERSON:
        return _THIRD_PERSON[word]
    if token.tag_ != "VBP":
        return None
    if word.endswith("y") and word[-2] not in "aeiou":
        return word[:-1] + "ies"
    return word + ("es" if word.endswith(("s", "sh", "ch", "x", "o")) else "s")
