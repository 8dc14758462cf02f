import html
import random
import sqlite3

import fuzz
import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from eros import ErosError, SFTConfig
from eros.data import alignment
from eros.data.entity_cache import cache_path, cached_entities
from eros.training.launch import parse_config
from eros_extraction.loader import load_extractor

WORDS = st.lists(st.text("ab&<>é€\"'", min_size=1), min_size=1, max_size=8)
WRAPPERS = ["<p>{}", "<li>{}", "<div>{}</div>", "<td>{}</td> ", "<b>{} ", "<h2>{}</h2>", "<pre>{}</pre>", "{}<br>"]


@pytest.mark.parametrize(("kind", "data"), fuzz.SAMPLES, ids=lambda value: value if isinstance(value, str) else "")
def test_a_damaged_file_gives_text_without_our_marks_or_an_error(kind, data):
    found = [fuzz.read(kind, fuzz.damaged(data, random.Random(seed))) for seed in range(150)]
    assert any(found) and all(text.strip() and "\0" not in text for texts in found for text in texts)


@given(WORDS, st.randoms(), st.sampled_from(["utf-8", "utf-8-sig", "utf-16"]))
def test_no_nesting_of_plain_tags_loses_or_joins_a_word(words, rng, encoding):
    page = "".join(rng.choice(WRAPPERS).format(html.escape(word)) + " " for word in words)
    assert fuzz.read("html", page.encode(encoding))[0].split() == words


def test_yaml_keeps_a_text_as_it_is_written_and_reads_an_exponent_as_a_number(tmp_path):
    (tmp_path / "a.yaml").write_text(
        "eval_strategy: no\nid_column: 007\nlr_scheduler_kwargs: {min_lr: 1e-6}\nuse_cpu: yes"
    )
    args = parse_config(SFTConfig, ["--config", str(tmp_path / "a.yaml")])
    assert (args.eval_strategy, args.id_column, args.lr_scheduler_kwargs) == ("no", "007", {"min_lr": 1e-6})
    (tmp_path / "a.yaml").write_text("seed: " + "[" * 1000)
    with pytest.raises(ErosError, match="broken YAML"):
        parse_config(SFTConfig, ["--config", str(tmp_path / "a.yaml")])


@pytest.mark.parametrize("part", ["file", "row"])
def test_a_damaged_entity_cache_is_rebuilt(extractor, tmp_path, monkeypatch, part):
    monkeypatch.setenv("EROS_CACHE", str(tmp_path))
    tagger = load_extractor(extractor)
    expected = cached_entities(tagger, ["to Acme"])
    if part == "file":
        cache_path().write_bytes(b"x" * 5000)
    else:
        with sqlite3.connect(cache_path()) as store:
            store.execute("UPDATE spans SET spans = '[[3,'")
    assert cached_entities(tagger, ["to Acme"]) == expected != [[]]
    assert sqlite3.connect(cache_path()).execute("SELECT spans FROM spans").fetchall() == [('[[3, 7, "ORG"]]',)]


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_a_long_document_gives_in_pieces_the_tokens_that_it_would_whole(models, extractor, family):
    words, text = tiny.with_head(models[family], extractor).vocabulary, "to Acme,  every day. " * 12_000
    ids, spans = words.tokenize(text)
    assert alignment._first_tokens(words, text, len(ids)) == (ids, spans, len(ids))
    first, _, total = alignment._first_tokens(words, text, 10)
    assert len(first) < total == len(ids)


@pytest.mark.parametrize(("family", "between"), [("bart", "\n"), ("t5", ". ")])
def test_the_lines_of_a_reference_are_not_run_together(models, extractor, family, between):
    model = tiny.with_head(models[family], extractor, "none")
    _, targets = tiny.batches(model, [{"document": "a", "summary": "Acme shares email\nCobalt collects photos."}])
    assert (
        model.vocabulary.render(targets.actions[0].tolist(), [])[0]
        == f"Acme shares email{between}Cobalt collects photos."
    )
