import math

import pytest
import tiny
from chat_server import completion
from transformers import AutoModelForSequenceClassification, AutoModelForTokenClassification, AutoTokenizer

from eros import Checker, ErosError
from eros_rewards.claims import served
from eros_rewards.claims.entailment import EntailmentModel, load_entailment_model

SOURCE = "we collect your email. we never sell it."


def claim_of(body):
    return body["messages"][0]["content"].split("<claim>")[1].split("</claim>")[0].strip()


def test_a_served_judge_gives_each_claim_its_own_answer_and_reads_a_short_source_whole(chat_server, extractor):
    answers = {
        "We keep it.": "<think>No, wait.</think>\n\n**Yes**",
        "We sell it.": "No.",
        "We rent it.": "Answer: unknown",
        "We lose it.": "Nobody knows.",
    }
    chat_server.answer, source = lambda body: answers[claim_of(body)], f"{'more text here. ' * 200}{SOURCE}"
    claims = Checker("llm:big", extractor=extractor)(source, " ".join(answers)).claims
    assert [(c.verdict, c.problem, c.score) for c in claims] == [
        ("supported", None, 1),
        ("unsupported", "contradicted", 0),
        ("unsupported", "not_found", 0),
        ("unverified", None, 0),
    ]
    assert [(body["model"], source in body["messages"][0]["content"]) for body in chat_server.requests] == [
        ("big", True)
    ] * 4


@pytest.mark.parametrize(
    ("reply", "outcome"),
    [
        ("The answer is yes.", "supported"),
        ("There is no conflict, so my answer is: **Yes**", "supported"),
        ("Yes, there is no conflict.", "supported"),
        ("The source says the opposite.\n\nNo", "contradicted"),
        ("No sentence says so. Final answer: Unknown", "not_found"),
        ("I cannot answer yes or no.", "unverified"),
        ("There is no way to tell", "unverified"),
        ("", "unverified"),
    ],
)
def test_an_answer_is_read_within_a_sentence(chat_server, extractor, reply, outcome):
    chat_server.answer = lambda body: reply
    [claim] = Checker("llm:big", extractor=extractor)(SOURCE, "We keep it.").claims
    assert (claim.problem or claim.verdict) == outcome


def test_a_judge_whose_replies_cannot_be_read_stops(chat_server, extractor):
    chat_server.answer = lambda body: "Perhaps."
    with pytest.raises(ErosError, match=r"checker llm:big left 10 of the last 10 .*it replied 'Perhaps.'"):
        Checker("llm:big", extractor=extractor)(SOURCE, [f"We keep {count} files." for count in range(12)])


def test_of_a_long_source_it_gets_what_bears_on_the_claim(chat_server, extractor):
    chat_server.answer = lambda body: "Yes"
    Checker("llm:big", extractor=extractor)(f"{'More text is here. ' * 2000}We sell photos.", "We sell photos.")
    [prompt] = [body["messages"][0]["content"] for body in chat_server.requests]
    assert prompt.count("We sell photos.") == 2 and len(prompt) < served.PASSAGE_CHARS


def test_its_score_is_the_share_of_yes_where_the_server_gives_probabilities(chat_server, extractor):
    top = [{"token": t, "logprob": math.log(p)} for t, p in {"Yes": 0.5, " yes": 0.1, "No": 0.2, "The": 0.2}.items()]
    logprobs = {"content": [top[0] | {"top_logprobs": top}]}
    chat_server.answer = lambda body: completion("Yes", logprobs=logprobs)
    assert Checker("llm:big", extractor=extractor)(SOURCE, "We keep it.").score == pytest.approx(0.75)


def test_it_tries_a_busy_server_again_and_leaves_out_what_that_refuses(chat_server, extractor):
    replies = [(429, "slow down"), (400, "top_logprobs is unsupported"), (503, "busy"), "Yes", "Yes"]
    chat_server.answer, checker = lambda body: replies.pop(0), Checker("llm:big", extractor=extractor)
    assert [checker(SOURCE, text).verdict for text in ("We keep it.", "We take it.")] == ["supported"] * 2
    assert [sorted(body) for body in chat_server.requests[2:]] == [["messages", "model", "temperature"]] * 3


def test_a_server_that_fails_or_is_not_named_is_an_error(chat_server, extractor, monkeypatch):
    chat_server.answer = lambda body: (404, "there is no model big")
    with pytest.raises(ErosError, match=r"llm:big: the server failed .*no model big.* OPENAI_BASE_URL"):
        Checker("llm:big", extractor=extractor)(SOURCE, "We keep it.")
    monkeypatch.delenv("OPENAI_BASE_URL")
    with pytest.raises(ErosError, match="set OPENAI_BASE_URL"):
        Checker("llm:big", extractor=extractor)


def test_a_function_in_a_file_is_a_checker(tmp_path, extractor):
    (tmp_path / "mine.py").write_text("def judge(passages, claims):\n    return [len(c) / 100 for c in claims]")
    assert Checker(f"{tmp_path / 'mine.py'}:judge", extractor=extractor)(SOURCE, "We keep it.").score == 0.11


def test_factcg_is_asked_behind_its_prompt(tmp_path):
    tiny.save_nli(tmp_path, ("LABEL_0", "LABEL_1"))
    text = 'we pay\n\nChoose your answer: based on the paragraph above can we conclude that "Acme pays"?\n\n'
    inputs = AutoTokenizer.from_pretrained(tmp_path)(
        f"{text}OPTIONS:\n- Yes\n- No\nI think the answer is ", return_tensors="pt"
    )
    expected = AutoModelForSequenceClassification.from_pretrained(tmp_path)(**inputs).logits.softmax(1)[0, 1].item()
    assert tiny.probabilities(load_entailment_model(f"factcg:{tmp_path}"), ["we pay"], ["Acme pays"]) == pytest.approx(
        [expected]
    )


@pytest.mark.parametrize(("kind", "size"), [("minicheck", 400), ("factcg", 550)])
def test_these_read_all_of_a_document_in_their_own_chunks_and_the_best_counts(
    tmp_path, extractor, monkeypatch, kind, size
):
    tiny.save_nli(tmp_path, ("LABEL_0", "LABEL_1"))
    seen, words = [], AutoTokenizer.from_pretrained(tmp_path)
    sentences = [f"Part {at} says that we collect your email." for at in range(120)] + ["Zebras graze."]

    def judgements(self, passages, claims, batch_size):
        seen.extend(passages)
        return [0.9 if "Zebras" in passage else 0.1 for passage in passages]

    monkeypatch.setattr(EntailmentModel, "judgements", judgements)
    assert Checker(f"{kind}:{tmp_path}", extractor=extractor)(" ".join(sentences), "animals eat.").score == 0.9
    assert " ".join(seen) == " ".join(sentences)
    assert all(0.85 * size < len(words.tokenize(passage)) < 1.1 * size for passage in seen[:-1]) and len(seen) > 2


@pytest.mark.parametrize("kind", ["minicheck", "factcg"])
@pytest.mark.parametrize("labels", [("supported", "hallucinated"), ("bad", "good"), ("LABEL_0", "LABEL_1", "LABEL_2")])
def test_a_model_whose_labels_mean_something_else_is_refused(tmp_path, kind, labels):
    tiny.save_nli(tmp_path, labels)
    with pytest.raises(ErosError, match=f"its labels are {', '.join(labels).lower()}, so it is no {kind} model"):
        load_entailment_model(f"{kind}:{tmp_path}")


@pytest.mark.parametrize("kind", ["nli", "minicheck"])
def test_a_model_that_labels_tokens_is_refused(tmp_path, kind):
    tiny.save_nli(tmp_path, ("hallucinated", "supported"))
    AutoModelForTokenClassification.from_pretrained(tmp_path).save_pretrained(tmp_path)
    with pytest.raises(ErosError, match="it labels tokens"):
        load_entailment_model(f"{kind}:{tmp_path}")
