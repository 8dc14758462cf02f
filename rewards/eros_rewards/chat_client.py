"""Asks a chat model behind an OpenAI-compatible server, whether the model writes summaries or judges them."""

import json
import logging
import os
import random
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError
from dataclasses import dataclass
from queue import SimpleQueue
from threading import Thread
from typing import Any, Self

import regex

from eros_extraction.errors import ErosError, first_line
from eros_extraction.statements import answer_in

log = logging.getLogger("eros")

Messages = list[dict[str, str]]

_RETRIES = 14
"""The library obeys Retry-After, or else waits 0.5 to 8 seconds with jitter. This many waits outlast a minute."""
_MAX_FAILURES_IN_A_ROW = 5
_RECENT_REQUESTS = 150
_MIN_UNANSWERED = 10
"""The client stops when a third of the recent requests are unanswered, and at least this many."""
_WRONG_MODEL = regex.compile(r"(invalid|unknown|no such) model|model.{0,99}(not.found|not exist)|not a valid model")


@dataclass(frozen=True)
class Reply:
    """Holds a model's answer without its reasoning. `logprobs` has the server's entry for each token, if asked for."""

    text: str
    truncated: bool = False
    prompt_tokens: int = 0
    completion_tokens: int = 0
    logprobs: Sequence[dict[str, Any]] = ()

    @classmethod
    def of(cls, body: Any) -> Self | None:
        """Read the JSON body of a chat completion. Return None if the answer is missing, empty or filtered."""
        match body:
            case {"choices": [{"message": {"content": str(content)}} as choice, *_]}:
                text = answer_in(content).strip()
                ending = choice.get("finish_reason")
                tokens = [(body.get("usage") or {}).get(f"{part}_tokens") or 0 for part in ("prompt", "completion")]
                logprobs = (choice.get("logprobs") or {}).get("content") or []
                if text and ending not in ("content_filter", "error"):
                    return cls(text, ending == "length", tokens[0], tokens[1], logprobs)
        return None


class ChatClient:
    """Sends up to `concurrency` requests at a time to OPENAI_BASE_URL. Messages call the model by its `role`."""

    def __init__(self, model: str, concurrency: int, role: str) -> None:
        self.model = model
        self.concurrency = concurrency
        self.name = f"{role} llm:{model}"
        if not model:
            raise ErosError(f"{self.name} names no model. Write llm:MODEL, as the server calls it.")
        if not os.environ.get("OPENAI_BASE_URL"):  # The library would send the documents to OpenAI, whoever was meant.
            raise ErosError(f"{self.name}: set OPENAI_BASE_URL to its server, as in http://localhost:8000/v1.")
        try:
            import openai
        except ImportError as error:
            raise ErosError(f"{self.name} needs the package openai. Run `pip install openai`.") from error
        self._client = openai.OpenAI(
            api_key=os.environ.get("OPENAI_API_KEY") or "none",
            timeout=openai.Timeout(float(os.environ.get("EROS_LLM_TIMEOUT") or 120), connect=5),
            max_retries=_RETRIES,
            on_retry=self._before_retry,
        )
        self._refused_options = set[str]()
        self._has_answered = False
        self._has_warned = False
        self._failures_in_a_row = 0
        self._recent = deque[bool](maxlen=_RECENT_REQUESTS)
        self._stop: Exception | None = None

    def ask(
        self,
        conversations: Sequence[Messages],
        is_usable: Callable[[Reply], Any] = bool,
        job_size: int = 0,
        **options: Any,
    ) -> Iterator[tuple[int, Reply | None]]:
        """Yield each conversation's index and reply as the reply arrives, or None if there is no usable reply.

        Raises ErosError for a wrong key, model or address, or when many requests are unanswered. The replies to the
        requests that were already sent are yielded first. If a job takes several calls, `job_size` is its number of
        requests, so that a few unanswered ones at the start do not stop a large job.
        """
        arrived = SimpleQueue[tuple[int, Reply | str]]()

        def send(at: int) -> None:
            try:
                arrived.put((at, self._request(conversations[at], options)))
            except Exception as error:
                advice = "Check that it runs and has that model, and check OPENAI_BASE_URL and OPENAI_API_KEY."
                problem = f"{self.name}: the server failed ({first_line(error):.200})"
                self._stop = self._stop or ErosError(f"{problem}. {advice}")
                arrived.put((at, first_line(error)))

        self._stop = None
        planned = max(job_size, len(self._recent) + len(conversations))
        limit = max(_MIN_UNANSWERED, min(planned, _RECENT_REQUESTS) / 3)
        sent = received = 0
        reasons = []
        while received < (sent if self._stop else len(conversations)):
            while not self._stop and sent < min(received + self.concurrency, len(conversations)):
                Thread(target=send, args=[sent], daemon=True).start()  # A pool's threads would hold up Ctrl-C.
                sent += 1
            at, reply = arrived.get()
            received += 1
            if isinstance(reply, Reply) and not is_usable(reply):
                reply = f"it {'was cut off after' if reply.truncated else 'replied'} {reply.text!r}"
            self._recent.append(isinstance(reply, Reply))
            if isinstance(reply, str):
                reasons.append(f"{reply:.200}")
                if self._recent.count(False) >= limit or self._failures_in_a_row >= _MAX_FAILURES_IN_A_ROW:
                    count = f"{self._recent.count(False)} of the last {len(self._recent)} requests"
                    problem = f"{self.name} left {count} unanswered ({reasons[-1]})"
                    self._stop = self._stop or ErosError(f"{problem}. Check the server, or try another model.")
            yield at, reply if isinstance(reply, Reply) else None
        if self._stop:
            raise self._stop
        if reasons:
            log.warning(f"{self.name} left {len(reasons)} of {sent} requests unanswered ({reasons[0]}).")

    def _request(self, messages: Any, options: dict[str, Any]) -> Reply | str:
        """Return the reply, or the reason why this request has none. Raise an error that every request would meet."""
        from openai import APIConnectionError, APIStatusError

        options = {name: value for name, value in options.items() if name not in self._refused_options}
        try:
            completions = self._client.chat.completions.with_raw_response
            text = completions.create(model=self.model, messages=messages, **options).text
        except (APIConnectionError, CancelledError) as error:
            if not self._has_answered:
                raise ConnectionError(f"no reply from {self._client.base_url} within EROS_LLM_TIMEOUT") from error
            self._failures_in_a_row += 1
            return "the connection failed or timed out"
        except APIStatusError as error:
            message = str(error).lower()
            if refused := [name for name in options if name.replace("top_logprobs", "logprobs") in message]:
                reply = self._request(messages, {name: options[name] for name in options if name not in refused})
                if isinstance(reply, Reply) and not self._refused_options.issuperset(refused):
                    self._refused_options.update(refused)
                    log.warning(f"{self.name}: the server refuses {' and '.join(refused)}, so eros asks without.")
                return reply
            is_filtered = regex.search("content.(filter|policy)|moderation", message)
            if not is_filtered and (error.status_code in range(401, 408) or _WRONG_MODEL.search(message)):
                raise
            self._failures_in_a_row += error.status_code == 429 or error.status_code >= 500
            return first_line(error)
        self._failures_in_a_row = 0
        try:
            body = json.loads(text)
        except ValueError:
            if not self._has_answered:
                raise ValueError(f"its reply is not JSON: {text!r}") from None
            body = None
        self._has_answered = True
        return Reply.of(body) or f"its reply has no answer: {' '.join(text.split())}"

    def _before_retry(self, event: Any) -> None:
        """Cancel the retry if the client is stopping, after two timeouts, or if the server has never been reached."""
        self._has_answered |= event.reason == "http"
        if self._stop or (event.attempt > 1 and (event.reason == "timeout" or not self._has_answered)):
            raise CancelledError
        if event.attempt == 5 and not self._has_warned:
            self._has_warned = True
            log.warning(f"{self.name}: requests fail ({event.status_code or event.reason}). Retrying for a minute.")
        if event.status_code == 429 and event.server_delay and event.attempt > 2:
            time.sleep(event.attempt * random.uniform(0.7, 1))  # Short hints would use up the retries in seconds.
