"""Reads cells that hold conversations: a request with its reply, or a pair of them for DPO."""

from collections.abc import Iterator
from typing import Any, NamedTuple

from eros.data.columns import CHAT_NAMES, Columns, plain
from eros.data.tables import Placed, Row, Table, load_cell
from eros_extraction.errors import ErosError

_REPLYING_ROLES = ("assistant", "gpt", "model", "bot")
_TURN_KEYS = (("role", "content"), ("from", "value"))
"""The keys of a turn in TRL's format, and in ShareGPT's."""


class Conversation(NamedTuple):
    """Holds the contents of a conversation's turns, without the system's."""

    request: list[Any]
    """The turns before the last reply."""
    reply: list[Any]
    """The last turn if the assistant wrote it, and otherwise nothing."""


def read_conversation(cell: Any) -> Conversation | None:
    """Return the conversation in a cell that holds a list of turns or one turn. Return None for any other cell."""
    loaded = load_cell(cell)
    turns = [loaded] if isinstance(loaded, dict) else loaded
    if not isinstance(turns, list):
        return None
    for role, content in _TURN_KEYS:
        if all(isinstance(turn, dict) and role in turn and content in turn for turn in turns):
            turns = [turn for turn in turns if turn[role] != "system"]
            contents = [_joined_parts(turn[content]) for turn in turns]
            if turns and turns[-1][role] in _REPLYING_ROLES:
                return Conversation(contents[:-1], contents[-1:])
            return Conversation(contents, [])
    return None


def _joined_parts(content: Any) -> Any:
    in_parts = isinstance(content, list) and all(isinstance(part, dict) and "text" in part for part in content)
    return "\n\n".join(str(part["text"]) for part in content) if in_parts else content


def flatten_pairs(table: Table, columns: Columns, chosen: str, rejected: str) -> Table:
    """Return the table with each pair of conversations cut down to its two last replies.

    The turns that the two share become the document, unless the table has a column of documents other than `prompt`.
    Raises ErosError if the conversations differ before their last replies.
    """
    names = [Columns(summary=name).match("summary", table.header) for name in (chosen, rejected)]
    if None in names:
        return table
    document = columns.match("document", table.header) or "document"
    takes_shared_turns = document not in table.header or (plain(document) == "prompt" and not columns.document)

    def rows() -> Iterator[Placed]:
        for place, given in table.rows:
            row = dict(given)
            shared = _cut_to_replies(row, list(map(str, names)), f"{table.source}, {place}")
            if shared and takes_shared_turns:
                row[document] = _with_prompt(row.get(document), shared)
            yield place, row

    return Table(table.source, rows)


def _cut_to_replies(row: Row, pair_columns: list[str], origin: str) -> list[Any]:
    """Replace the pair's conversations in `row` by their last replies, and return the turns before those."""
    requests = []
    for name in pair_columns:
        if (conversation := read_conversation(row.get(name))) is None:
            continue
        if conversation.request and not conversation.reply:
            raise ErosError(f"{origin}: the conversation in {name!r} does not end with the assistant's reply. Add it.")
        row[name] = conversation.reply[0] if conversation.reply else None
        if conversation.request:
            requests.append(conversation.request)
    if requests and requests[0] != requests[-1]:
        raise ErosError(
            f"{origin}: the conversations in {' and '.join(map(repr, pair_columns))} differ before their last replies, "
            "so they are about different documents. Give both the same turns."
        )
    # Some data sets repeat the chosen conversation in `messages`. Its reply must not become a part of the document.
    replies = [row.get(name) for name in pair_columns]
    for name, cell in row.items():
        repeated = read_conversation(cell) if plain(name) in CHAT_NAMES else None
        if repeated and repeated.reply and repeated.reply[0] in replies:
            row[name] = repeated.request
    return requests[0] if requests else []


def _with_prompt(prompt: Any, turns: list[Any]) -> list[Any]:
    """Put before `turns` each part of the prompt that they do not repeat."""
    conversation = read_conversation(prompt)
    parts = conversation.request + conversation.reply if conversation else [prompt]
    new_parts = [part for part in parts if part and not any(str(part).strip() in str(turn) for turn in turns)]
    return new_parts + turns
