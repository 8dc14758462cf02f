"""Gets a teacher's answers from a server or from batch files, and stores them so that none is paid for twice."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from eros.data.columns import Columns
from eros.data.examples import Example
from eros.data.tables import read_table
from eros_extraction.errors import ErosError, as_eros_error
from eros_rewards.chat_client import ChatClient, Messages, Reply

LOCAL_TEACHER = "facebook/bart-large-cnn"
PROMPT = (
    "Summarize the document below. Choose the sentence or sentences that best tell its main point to a reader who has "
    "not seen it, and copy them in the document's own words. Shorten a sentence only by leaving words out. Never move "
    "a fact from one sentence into another. Where a sentence is unclear alone, put the name that the document gives in "
    "place of a pronoun or a vague label. For a conversation, report in the third person what each speaker says or "
    "does. Keep who said or did each thing, and any condition or doubt. Add nothing, even if you know it to be true."
)
"""A small model that learns to merge sentences puts their facts on the wrong person, so the teacher merges none."""
FORMAT_VERSION = 1
ATTEMPTS = 2


def request_id(document: str, attempt: int) -> str:
    return f"{hashlib.sha256(document.encode(errors='surrogatepass')).hexdigest()[:24]}-{attempt}"


class Answers:
    """Keeps each answer in a SQLite file as soon as it arrives. Without a `client`, only stored answers are given."""

    def __init__(self, path: Path, flags: dict[str, str], client: ChatClient | None, job_size: int) -> None:
        """Read the stored answers. Raises ErosError if they were asked for with other values of the `flags`."""
        self.path = path
        self.flags = flags
        self.client = client
        self.job_size = job_size
        self.tokens = Counter(prompt_tokens=0, completion_tokens=0)
        self.unanswered = dict[str, Messages]()
        with as_eros_error(f"{path}: cannot read it", "Name another table to write.", sqlite3.Error):
            stored = dict(self._execute("SELECT id, text FROM answers")) if path.exists() else {}
        if changed := [flag for flag, value in flags.items() if stored.get(flag, value) != value]:
            raise ErosError(f"{path} has the answers to another {changed[0]}. Use the same one, or name another table.")
        self.replies = {name: Reply(text) for name, text in stored.items()}

    def ask(self, examples: Sequence[Example], conversations: Sequence[Messages]) -> list[tuple[int, Reply | None]]:
        """Return each conversation's index and reply. A request that gets no reply stays in `unanswered`."""
        names = [request_id(e.document, len(chat) // 2 + 1) for e, chat in zip(examples, conversations, strict=True)]
        missing = {name: chat for name, chat in zip(names, conversations, strict=True) if name not in self.replies}
        self.unanswered |= missing
        if self.client:
            sent = list(missing)
            for at, reply in self.client.ask(list(missing.values()), _is_complete, self.job_size, temperature=0):
                self._add(sent[at], reply)
        return list(enumerate(map(self.replies.get, names)))

    def add_batch_output(self, path: Path, examples: Sequence[Example]) -> None:
        """Store the replies of an output file of OpenAI's Batch API. Raises ErosError if one is for another job."""
        known = {request_id(example.document, attempt + 1) for example in examples for attempt in range(ATTEMPTS)}
        rows = list(read_table(path, Columns()).rows)
        for place, row in rows:
            if str(row.get("custom_id")) not in known or not {"response", "error"} & row.keys():
                advice = "Give the output of the batch that --requests wrote for these documents."
                raise ErosError(f"{path}, {place}: this is no reply to a request of this job. {advice}")
        for _, row in rows:
            response = row.get("response")
            self._add(row["custom_id"], Reply.of(response.get("body") if isinstance(response, dict) else None))

    def _add(self, name: str, reply: Reply | None) -> None:
        if reply and _is_complete(reply) and reply.text != self.replies.get(name, Reply("")).text:
            self._execute("REPLACE INTO answers VALUES (?, ?)", name, reply.text)
            self.tokens.update(prompt_tokens=reply.prompt_tokens, completion_tokens=reply.completion_tokens)
            self.replies[name] = reply
            self.unanswered.pop(name, None)

    def _execute(self, statement: str, *values: str) -> list[tuple[str, str]]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, isolation_level=None)) as database:
            if not database.execute("PRAGMA user_version").fetchone()[0]:
                database.execute("CREATE TABLE IF NOT EXISTS answers (id TEXT PRIMARY KEY, text TEXT)")
                database.executemany("REPLACE INTO answers VALUES (?, ?)", self.flags.items())
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            return database.execute(statement, values).fetchall()


def _is_complete(reply: Reply) -> bool:
    return not reply.truncated
