"""Documents longer than the model's limit."""

import random
from itertools import pairwise

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st

from eros import ErosError, Summarizer
from eros.data.alignment import align_source
from eros.data.windows import Reading
from eros.model.loader import load_model, set_reading
from eros_extraction.loader import load_extractor

FILLER = "this policy says that it collects your email every day. "


@pytest.fixture(scope="module", params=tiny.FAMILIES)
def windows(request, models, extractor):
    vocabulary, tag = load_model(models[request.param]).vocabulary, load_extractor(extractor)

    def run(document, window, length=10_000):
        source = align_source(vocabulary, document, tag([document])[0], Reading(length, window))
        edges = [sum(source.windows[:at]) for at in range(len(source.windows) + 1)]
        return vocabulary, source, [source.ids[start:end].tolist() for start, end in pairwise(edges)]

    return run


def test_windows_end_with_sentences(windows):
    vocabulary, _, parts = windows(FILLER * 9 + "to Acme.", window=40)
    assert len(parts) > 2
    assert all(vocabulary.text_of(part).rstrip().endswith(".") for part in parts)


@given(
    st.lists(st.sampled_from(["email", "day.", "Borealis Labs to", "Acme,", "x" * 30]), min_size=1, max_size=40),
    st.integers(12, 40),
)
def test_windows_hold_every_token_once_and_split_no_name(windows, words, window):
    document = " ".join(words)
    vocabulary, source, parts = windows(document, window)
    opening = vocabulary.source_opening
    assert all(
        len(part) <= window and part[: len(opening)] == opening and part[-1] == vocabulary.end_id for part in parts
    )
    assert [token for part in parts for token in part[len(opening) : -1]] == vocabulary.tokenize(document)[0]
    assert sum(vocabulary.text_of(part).count("Borealis Labs") for part in parts) == document.count("Borealis Labs")
    for candidate in source.candidates:
        spelled = vocabulary.text_of(source.ids[candidate.positions].tolist())
        assert spelled.split() == candidate.entity.text.split() * document.count(candidate.entity.text)


def test_a_cut_beyond_the_first_window_is_counted(windows):
    vocabulary, source, _ = windows(FILLER * 20 + "to Acme.", window=40, length=100)
    read = 100 - len(vocabulary.source_opening) - 1
    assert source.tokens_cut == len(vocabulary.tokenize(FILLER * 20 + "to Acme.")[0]) - read
    assert (source.names, source.mentions_cut) == ([], 1)


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_short_source_scores_as_without_windows_even_beside_a_long_one(models, extractor, family):
    model, [short] = tiny.with_head(models[family], extractor), tiny.pairs(1)
    before = tiny.log_probs(model, [short])
    set_reading(model, 4000)
    long = short | {"document": FILLER * 120 + short["document"]}
    assert len(tiny.prepared(model, [long])[0].source.windows) > 2
    assert torch.equal(tiny.log_probs(model, [short]), before)
    assert torch.allclose(
        tiny.log_probs(model, [long, short]), torch.cat([tiny.log_probs(model, [long]), before]), atol=1e-4
    )


@pytest.mark.parametrize("freeze_encoder", [False, True])
def test_learns_to_copy_a_name_that_only_the_last_window_holds(sft, ppo, tmp_path, caplog, freeze_encoder):
    rng = random.Random(0)
    names = [tiny.invented_name(rng) for _ in range(40)]
    rows = [{"document": FILLER * 14 + f"it sends it to {name}.", "summary": f"shares with {name}."} for name in names]
    # Freezing the encoder freezes the output embeddings too, so they must be large enough to be sure with.
    start = tiny.save_model(tmp_path / "start", max_position_embeddings=64, init_std=0.3)
    sft(model=start, rows=rows[:32], max_source_length=300, max_steps=80, freeze_encoder=freeze_encoder).train()
    ppo(model=tmp_path / "sft", rows=rows[:32], max_steps=1, temperature=0.1, learning_rate=1e-5).train()
    assert tiny.read_steps(tmp_path / "ppo/metrics.jsonl")[0]["rewards/rouge_l"] > 0.9
    summaries = Summarizer.from_pretrained(tmp_path / "ppo")([row["document"] for row in rows[32:]])
    # A model this small cannot always tell where a new name's tokens end, so what follows is left open.
    assert all(summary.startswith(f"shares with {name}") for summary, name in zip(summaries, names[32:], strict=True))
    assert "are cut" not in caplog.text

    longer = FILLER * 60 + rows[-1]["document"]
    assert names[-1] not in Summarizer.from_pretrained(tmp_path / "ppo")(longer)
    assert "1 of 1 documents are cut at max_source_length 300" in caplog.text
    assert names[-1] in Summarizer.from_pretrained(tmp_path / "ppo", max_source_length=2000)(longer, num_beams=2)


def test_the_reading_length_has_a_stated_limit(trained):
    with pytest.raises(ErosError, match=r"max_source_length is 32769.*32768 or less"):
        Summarizer.from_pretrained(trained, max_source_length=32_769)
