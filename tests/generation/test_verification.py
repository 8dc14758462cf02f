import json

import pytest
import tiny

from eros import ErosError, Summarizer
from eros_extraction.loader import load_extractor
from eros_rewards.claims import scorer

DOCUMENT = "this policy says that Acme collects your email and sends it to Cobalt every day."
TRUE, FALSE = "Acme collects your email.", "Acme deletes old photos."


@pytest.fixture
def verified(bart, extractor, monkeypatch):
    """What comes of a model whose draft and candidates are these texts."""

    def summarize(draft, *others, **options):
        model, calls = tiny.with_head(bart, extractor, "none"), []

        def generate(*arguments, sources):
            calls.append(count := arguments[-1])
            texts = [draft] if len(calls) == 1 else [*others, *[draft] * count][:count]
            return [[*model.vocabulary.tokenize(text)[0], model.vocabulary.end_id] for text in texts]

        monkeypatch.setattr("eros.generation.loop.generate", generate)
        summary = Summarizer(model, load_extractor(extractor))(DOCUMENT, verify=True, checker=tiny.by_words, **options)
        summarize.calls = calls
        return str(summary), summary.verdict

    return summarize


def test_a_draft_that_holds_is_kept_and_nothing_more_is_written(verified):
    assert (verified(TRUE, "Acme sends it to Cobalt."), verified.calls) == ((TRUE, "supported"), [1])


def test_the_likeliest_candidate_that_holds_wins(verified):
    assert verified(FALSE, "Acme sells old photos.", TRUE, "Acme sends it to Cobalt.", candidates=3) == (
        TRUE,
        "supported",
    )
    assert verified.calls == [1, 3]


@pytest.mark.parametrize("cheat", ["", "Acme.", "Acme collects your"])
def test_an_empty_tiny_or_unfinished_candidate_does_not_win(verified, cheat):
    assert verified(FALSE, cheat, TRUE) == (TRUE, "supported")
    assert verified(FALSE, cheat) == (FALSE, "unsupported")


@pytest.mark.parametrize(
    "draft", [f"{TRUE} {FALSE}", f"{FALSE} {TRUE}", "Acme deletes. This policy says that. " + TRUE]
)
def test_a_failing_sentence_is_dropped_with_what_refers_back_to_it(verified, draft):
    assert verified(draft) == (TRUE, "supported")


def test_each_candidate_is_scored_once(verified, monkeypatch):
    scored, ask = [], scorer.questions
    monkeypatch.setattr(scorer, "questions", lambda rows, *more: scored.extend(r[1] for r in rows) or ask(rows, *more))
    other = "Acme sells old photos."
    assert verified(FALSE, other, f"{TRUE} {FALSE}", candidates=2) == (TRUE, "supported")
    assert scored == [FALSE, other, f"{TRUE} {FALSE}", TRUE]


def test_no_candidate_may_break_a_constraint(verified):
    assert verified(FALSE, TRUE, "Acme sends it to Cobalt.", exclude="email") == (
        "Acme sends it to Cobalt.",
        "supported",
    )


@pytest.mark.parametrize("options", [{}, {"do_sample": True}, {"faithful": True, "entities": "Dunmore"}], ids=str)
@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_any_model_writes_other_candidates_and_keeps_to_the_other_checks(models, extractor, family, options):
    model, seen = tiny.with_head(models[family], extractor), []
    documents = [row["document"] + " it is for Dunmore." for row in tiny.pairs(3)]
    # Other tokens, written at random, pass for a language that the checker does not know.
    english = model.opening + model.vocabulary.tokenize(" " + documents[0])[0]
    model.generation_config.suppress_tokens = sorted(set(range(model.vocabulary.size)) - set(english))
    summarizer = Summarizer(model, extractor)

    def rejects_at_first(passages, claims):
        seen.append(claims)
        return [float(len(seen) > 1)] * len(claims)

    summaries = summarizer(documents, verify=True, checker=rejects_at_first, max_target_length=6, **options)
    for summary in summaries:
        assert [summary[claim.start : claim.end] for claim in summary.claims] == [
            claim.text for claim in summary.claims
        ]
        if "faithful" in options:
            assert "Dunmore" in summary and summary.faithful == all(entity.supported for entity in summary.entities)
    assert len(seen) > 1
    if "faithful" not in options:  # With it, all of a random model's other candidates may be ruled out.
        assert max(summary.score for summary in summaries) > 0


def test_the_command_prints_the_best_and_fails_if_none_holds(eros, trained, tmp_path):
    rows = tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs(2))
    for label, status, verdict in (("entailment", 0, "supported"), ("neutral", 1, "unsupported")):
        flags = ["--model", trained, "--verify", "--checker", tiny.save_nli(tmp_path / label, favoring=label), "--json"]
        result = eros("summarize", rows, *flags, "--candidates", 2)
        assert (result.status, [json.loads(line)["verdict"] for line in result.out.splitlines()]) == (
            status,
            [verdict] * 2,
        )
        assert ("no summary was found whose claims all hold" in result.err) == bool(status)
        assert json.loads(eros("evaluate", rows, *flags).out)["supported_summaries"] == 100 - 100 * status
    assert "--verify checks claims" in eros("summarize", rows, "--model", trained, "--faithful").err
    with pytest.raises(ErosError, match="only act with verify"):
        Summarizer.from_pretrained(trained)(DOCUMENT, candidates=2)
