import pytest
from hypothesis import given
from hypothesis import strategies as st
from rouge_score.rouge_scorer import RougeScorer

from eros_rewards.rouge import rouge

WORDS = st.sampled_from(["we", "Collected", "collecting", "data", "U.S.", "don't", "a_b", "3.5", "e-mail", "!", "\n"])
TEXTS = st.lists(WORDS, max_size=12).map(" ".join)


@given(TEXTS, TEXTS, st.sampled_from(["rouge1", "rouge2", "rougeL"]))
def test_ascii_scores_exactly_as_in_rouge_score(summary, reference, kind):
    assert (
        rouge(kind, summary, reference)
        == RougeScorer([kind], use_stemmer=True).score(reference, summary)[kind].fmeasure
    )


@given(st.lists(TEXTS, min_size=2, max_size=4), st.lists(TEXTS, min_size=2, max_size=4))
def test_lsum_of_lines_scores_exactly_as_in_rouge_score(ours, theirs):
    summary, reference = ("\n".join(f"we {line} data" for line in lines) for lines in (ours, theirs))
    expected = RougeScorer(["rougeLsum"], use_stemmer=True).score(reference, summary)["rougeLsum"].fmeasure
    assert rouge("rougeLsum", summary, reference) == expected


def test_rouge_l_by_hand():
    # The longest common subsequence is "we sell data": precision 3/4, recall 3/6.
    assert rouge("rougeL", "we never sell data", "we may sell all your data") == pytest.approx(0.6)


def test_lsum_forgives_swapped_sentences_without_newlines():
    one, other = (
        "We collect your email. Partners see nothing else.",
        "Partners see nothing else. We collect your email.",
    )
    assert rouge("rougeLsum", one, other) == 1
    assert rouge("rougeL", one, other) == 0.5


@pytest.mark.parametrize(
    ("text", "unrelated"),
    [
        ("हम आपका डेटा रखते हैं", "कल बारिश होगी"),
        ("Мы храним ваши данные", "Завтра будет дождь"),
        ("我们保存你的数据", "明天会下雨"),
        ("Müller", "Möller"),
    ],
)
def test_other_scripts_are_scored(text, unrelated):
    for kind in ("rouge1", "rougeL", "rougeLsum"):
        assert rouge(kind, text, text) == 1
        assert rouge(kind, text, unrelated) == 0
