import threading
import time

import pytest
from chat_server import completion, prompt_of

from eros import ErosError
from eros_rewards.chat_client import ChatClient, Reply


def numbered(count):
    return [[{"role": "user", "content": str(at)}] for at in range(count)]


def texts(client, count, **options):
    return [reply and reply.text for _, reply in sorted(client.ask(numbered(count), **options))]


@pytest.fixture
def client(chat_server):
    return ChatClient("big", 4, "teacher")


@pytest.fixture
def waits(monkeypatch):
    """The seconds that the library would have slept."""
    monkeypatch.setattr(time, "sleep", (seconds := []).append)
    return seconds


def test_a_reply_has_its_answer_without_the_reasoning_and_its_tokens():
    assert Reply.of(completion("<think>Hm.</think>\nWe keep", "length")) == Reply("We keep", True, 10, 3, [])
    assert Reply.of({"choices": [{"message": {"content": "Yes"}}], "usage": None}) == Reply("Yes", False, 0, 0, [])


@pytest.mark.parametrize(
    "failure",
    [
        " ",
        "<think>It never ends",
        completion(None),
        completion("We", "content_filter"),
        {"choices": None},
        {"choices": []},
        {"choices": [{"message": None}]},
        (400, "The response was filtered due to the prompt triggering the content management policy"),
        (403, "Your input was flagged by moderation"),
        (400, "This model's maximum context length is 4096 tokens"),
        (500, "oops"),
    ],
)
def test_one_failing_request_is_unanswered_and_the_others_are_kept(chat_server, client, caplog, failure):
    chat_server.answer = lambda request: failure if prompt_of(request) == "1" else prompt_of(request)
    assert texts(client, 6) == ["0", None, "2", "3", "4", "5"]
    assert "teacher llm:big left 1 of 6 requests unanswered" in caplog.text


def test_replies_come_as_they_arrive_and_no_request_runs_ahead_of_the_reader(chat_server, client):
    released = threading.Event()
    chat_server.answer = lambda request: (prompt_of(request) != "0" or released.wait(20)) and "Done."
    order = []
    for at, _ in client.ask(numbered(20)):
        assert len(chat_server.requests) <= len(order) + 4
        order.append(at)
        if len(order) == 19:
            released.set()
    assert order[-1] == 0 and sorted(order) == list(range(20)) and len(chat_server.requests) == 20


@pytest.mark.parametrize("headers", [{}, {"Retry-After": 1}])
def test_it_outlasts_a_minutes_rate_limit_with_jitter(chat_server, client, waits, caplog, headers):
    chat_server.answer = lambda request: (429, "slow down", headers) if sum(waits) < 60 else "Done."
    assert texts(client, 1) == ["Done."]
    assert len(set(waits)) > 8 and caplog.text.count("requests fail (429)") == 1


def test_it_waits_as_long_as_the_server_asks(chat_server, client, waits):
    chat_server.answer = lambda request: "Done." if waits else (429, "slow down", {"Retry-After": 45})
    assert texts(client, 1) == ["Done."] and waits == [pytest.approx(45, abs=1)]


def test_a_server_that_restarts_is_waited_for(chat_server, client, waits):
    chat_server.answer = lambda request: None if 1 < len(chat_server.requests) < 8 else "Done."
    assert texts(client, 1) + texts(client, 1) == ["Done."] * 2


def test_a_request_that_hangs_times_out(chat_server, monkeypatch, waits):
    monkeypatch.setenv("EROS_LLM_TIMEOUT", "1")
    released = threading.Event()
    chat_server.answer = lambda request: (prompt_of(request) != "1" or released.wait(60)) and "Done."
    assert texts(ChatClient("big", 1, "model"), 3) == ["Done.", None, "Done."]
    released.set()


def test_a_refused_option_is_left_out_in_any_letter_case(chat_server, client, caplog):
    chat_server.answer = lambda request: (400, "Logprobs is not enabled") if "logprobs" in request else "Yes"
    for _ in range(2):
        assert texts(client, 1, logprobs=True, top_logprobs=5, top_p=0.5) == ["Yes"]
    assert [sorted(request) for request in chat_server.requests[1:]] == [["messages", "model", "top_p"]] * 2
    assert caplog.text.count("refuses logprobs") == 1


def test_an_option_that_was_not_the_cause_is_still_sent(chat_server, client):
    chat_server.answer = lambda request: (400, "Too long: lower max_tokens or shorten the messages")
    assert texts(client, 1, max_tokens=9) == [None]
    chat_server.answer = lambda request: str(request["max_tokens"])
    assert texts(client, 1, max_tokens=9) == ["9"]


@pytest.mark.parametrize(("failure", "most"), [("", 55), ((400, "content filter"), 55), ((503, "down"), 9)])
def test_it_stops_when_many_are_unanswered_and_keeps_what_was_answered(chat_server, client, failure, most):
    chat_server.answer = lambda request: "Done." if int(prompt_of(request)) < 30 else failure
    replies = []
    with pytest.raises(ErosError, match=r"teacher llm:big left \d+ of the last \d+ requests unanswered"):
        replies.extend(client.ask(numbered(1000)))
    assert sorted(at for at, reply in replies if reply) == list(range(30))
    assert len(set(map(prompt_of, chat_server.requests))) <= 30 + most


def test_a_steady_few_unanswered_do_not_stop_a_long_job(chat_server, client):
    chat_server.answer = lambda request: "" if prompt_of(request).endswith("7") else "Done."
    assert texts(client, 200).count(None) == 20


@pytest.mark.parametrize(
    "failure", [(401, "wrong key"), (404, "no such path"), (400, "Invalid model name"), b"<html>Welcome</html>", None]
)
def test_a_wrong_key_model_or_address_stops_at_once(chat_server, client, waits, failure):
    chat_server.answer = lambda request: failure
    with pytest.raises(ErosError, match=r"teacher llm:big: the server failed .* OPENAI_API_KEY"):
        texts(client, 100)
    assert len(chat_server.requests) <= 8
