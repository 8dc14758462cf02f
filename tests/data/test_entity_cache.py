import pytest

from eros.data.entity_cache import cache_path, cached_entities
from eros_extraction.loader import load_extractor


@pytest.fixture
def tagger(extractor, tmp_path, monkeypatch):
    monkeypatch.setenv("EROS_CACHE", str(tmp_path))
    tagger = load_extractor(extractor)
    tagger.seen, tag = [], tagger.tag
    tagger.tag = lambda pieces: tagger.seen.extend(pieces) or tag(pieces)
    return tagger


def test_each_text_is_tagged_once_and_is_not_stored(tagger):
    first = cached_entities(tagger, ["to Acme", "to Cobalt", "to Acme"])
    second = cached_entities(tagger, ["to Cobalt", "to Fathom"])
    assert tagger.seen == ["to Acme", "to Cobalt", "to Fathom"]
    assert first + second == tagger(["to Acme", "to Cobalt", "to Acme", "to Cobalt", "to Fathom"])
    assert b"Cobalt" not in cache_path().read_bytes()


def test_another_extractor_does_not_get_these_entities(tagger):
    cached_entities(tagger, ["to Acme"])
    tagger.fingerprint += " retrained"
    cached_entities(tagger, ["to Acme"])
    assert tagger.seen == ["to Acme", "to Acme"]


def test_a_cache_that_cannot_be_opened_is_reported_and_worked_around(tagger, caplog):
    cache_path().mkdir()
    assert cached_entities(tagger, ["to Acme"])[0][0].text == "Acme"
    assert "cannot use the entity cache" in caplog.text
