"""Has a teacher write the targets of a training table, and has the checker pass or fail each of them."""

import hashlib
import sqlite3
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import closing
from dataclasses import dataclass, field, replace
from pathlib import Path

from eros.data.columns import Columns
from eros.data.examples import Example
from eros.data.tables import read_table
from eros.generation.checker import Checker
from eros.generation.served import first_request, second_request, summary_in
from eros.generation.summary import Summary
from eros_extraction.errors import ErosError, as_eros_error
from eros_rewards.chat_client import ChatClient, Messages, Reply
from eros_rewards.claims.scorer import UNSUPPORTED

LOCAL_TEACHER = "facebook/bart-large-cnn"
PROMPT = (
    "Summarize the document below. State its main point, so that a reader who has not seen the document understands "
    "it. Use the document's own wording: take the sentence or sentences that carry the point, and shorten them. "
    "Say who or what is meant, in place of an unexplained pronoun. Keep who said or did each thing, and keep any "
    "condition or doubt. Add nothing that the document does not say, even if you know it to be true."
)
FORMAT_VERSION = 1

Teacher = Callable[[Sequence[Example]], Sequence[Summary | None]]
"""A teacher returns each example's checked summary, or None where it has no answer."""


def request_id(document: str, attempt: int) -> str:
    return f"{hashlib.sha256(document.encode(errors='surrogatepass')).hexdigest()[:24]}-{attempt}"


class Answers:
    """Keeps each answer in a SQLite file as soon as it arrives, so that a stopped job pays for none twice."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.tokens = Counter(prompt_tokens=0, completion_tokens=0)
        self.texts = dict[str, str]()
        if path.exists():
            with as_eros_error(f"{path}: cannot read it", "Name another table to write.", sqlite3.Error):
                self.texts = dict(self._execute("SELECT id, text FROM answers"))

    def add(self, request: str, reply: Reply | None) -> None:
        """Store a reply, unless the reply is missing or was cut off."""
        if reply and self.texts.get(request) != reply.text:
            self.tokens.update(prompt_tokens=reply.prompt_tokens, completion_tokens=reply.completion_tokens)
            if not reply.truncated:
                self.texts[request] = reply.text
                self._execute("REPLACE INTO answers VALUES (?, ?)", request, reply.text)

    def add_batch_output(self, path: Path, examples: Sequence[Example]) -> None:
        """Store the replies of an output file of OpenAI's Batch API. Raises ErosError if one is for another job."""
        known = {request_id(example.document, attempt) for example in examples for attempt in (1, 2)}
        rows = list(read_table(path, Columns()).rows)
        for place, row in rows:
            if str(row.get("custom_id")) not in known or not {"response", "error"} & row.keys():
                advice = "Give the output of the batch that --requests wrote for these documents."
                raise ErosError(f"{path}, {place}: this is no reply to a request of this job. {advice}")
        for _, row in rows:
            response = row.get("response")
            self.add(row["custom_id"], Reply.of(response.get("body") if isinstance(response, dict) else None))

    def _execute(self, statement: str, *values: str) -> list[tuple[str, str]]:
        self.path.parent.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.path, isolation_level=None)) as database:
            if not database.execute("PRAGMA user_version").fetchone()[0]:
                database.execute("CREATE TABLE IF NOT EXISTS answers (id TEXT PRIMARY KEY, text TEXT)")
                database.execute(f"PRAGMA user_version = {FORMAT_VERSION}")
            return database.execute(statement, values).fetchall()


@dataclass
class ChatTeacher:
    """Asks for each summary, and once more if a claim of it fails. Without a client, only stored answers count."""

    answers: Answers
    client: ChatClient | None
    checker: Callable[[], Checker]
    """This loads the checker, which a job that only writes its first requests does not need."""
    prompt: str
    words: int
    job_size: int
    unanswered: dict[str, Messages] = field(default_factory=dict)
    """The requests that have no answer yet are listed by their ids."""

    def __call__(self, examples: Sequence[Example]) -> list[Summary | None]:
        first = {at: first_request(each.document, self.prompt, self.words) for at, each in enumerate(examples)}
        summaries = self._checked_answers(examples, first, attempt=1)
        second = {
            at: second_request(first[at], summary, [c for c in summary.claims or () if c.verdict == UNSUPPORTED])
            for at, summary in summaries.items()
            if summary.verdict == UNSUPPORTED
        }
        summaries |= self._checked_answers(examples, second, attempt=2)
        return [summaries.get(at) for at in range(len(examples))]

    def _checked_answers(
        self, examples: Sequence[Example], requests: dict[int, Messages], attempt: int
    ) -> dict[int, Summary]:
        """Return the summaries that answer `requests`. Both are listed by their examples' indices."""
        ids = {at: request_id(examples[at].document, attempt) for at in requests}
        texts = self.answers.texts
        missing = {ids[at]: messages for at, messages in requests.items() if ids[at] not in texts}
        sent = list(missing)
        if self.client:
            for at, reply in self.client.ask(list(missing.values()), job_size=self.job_size, temperature=0):
                self.answers.add(sent[at], reply)
        self.unanswered |= {name: messages for name, messages in missing.items() if name not in texts}
        answered = {at: replace(examples[at], prediction=summary_in(texts[ids[at]])) for at in ids if ids[at] in texts}
        checked = self.checker().check_examples(list(answered.values())) if answered else ()
        return dict(zip(answered, checked, strict=True))
