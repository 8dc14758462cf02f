import json

import pytest

from eros import ErosError
from eros.data.columns import Columns
from eros.data.conversations import flatten_pairs
from eros.data.examples import Examples
from eros.data.tables import table_of

DOCUMENT, GOOD, BAD = "Orvane opened a bakery in Leeds on Monday.", "It opened.", "It closed."


def chat(*contents, keys=("role", "content"), roles=("user", "assistant")):
    return [dict(zip(keys, (roles[at % 2], content), strict=True)) for at, content in enumerate(contents)]


def reply(content):
    return [{"role": "assistant", "content": content}]


def read(row):
    table = flatten_pairs(table_of([row], "rows"), Columns(), "chosen", "rejected")
    [example] = Examples(table, Columns(summary="chosen", prediction="rejected"), ["summary", "prediction"])
    return example.document, example.summary, example.prediction


PAIR = {"chosen": chat(DOCUMENT, GOOD), "rejected": chat(DOCUMENT, BAD)}
SHAREGPT = {"keys": ("from", "value"), "roles": ("human", "gpt")}
FORMS = {
    "implicit": PAIR,
    "repeated prompt": PAIR | {"prompt": DOCUMENT},
    "repeated conversational prompt": PAIR | {"prompt": chat(DOCUMENT)},
    "repeated in messages": PAIR | {"prompt": DOCUMENT, "messages": PAIR["chosen"]},
    "explicit": {"prompt": chat(DOCUMENT), "chosen": reply(GOOD), "rejected": reply(BAD), "messages": PAIR["chosen"]},
    "from CSV": {name: json.dumps(cell) for name, cell in PAIR.items()},
    "ShareGPT": {"chosen": chat(DOCUMENT, GOOD, **SHAREGPT), "rejected": chat(DOCUMENT, BAD, **SHAREGPT)},
    "single turns": {"conversations": chat(DOCUMENT), "chosen": reply(GOOD)[0], "rejected": reply(BAD)[0]},
    "own column": {"article": DOCUMENT, "chosen": chat("Sum it up.", GOOD), "rejected": chat("Sum it up.", BAD)},
}


@pytest.mark.parametrize("form", FORMS)
def test_each_form_of_a_pair_gives_the_document_and_the_last_replies(form):
    assert read(FORMS[form]) == (DOCUMENT, GOOD, BAD)


def test_all_shared_turns_are_the_document_after_a_prompt_that_they_lack():
    row = {"prompt": DOCUMENT, "chosen": chat("Hi.", "Yes?", "Go.", GOOD), "rejected": chat("Hi.", "Yes?", "Go.", BAD)}
    assert read(row) == (f"{DOCUMENT}\n\nHi.\n\nYes?\n\nGo.", GOOD, BAD)


@pytest.mark.parametrize(
    ("rejected", "message"),
    [(chat("Another.", BAD), "row 1: .* differ before their last replies"), (chat(DOCUMENT), "row 1: .* does not end")],
)
def test_conversations_that_are_no_pair_are_refused(rejected, message):
    with pytest.raises(ErosError, match=message):
        read(PAIR | {"rejected": rejected})
