import pytest

from eros import ErosError, Summarizer
from eros.data.passages import choose_passages


def section(word, count):
    return " ".join([f"The {word} of {word}s is {word}ing and so on in all {word}ed cases."] * 4 * count)


def test_a_late_subject_is_read_before_an_early_one_again():
    document = " ".join([section("cook", 12), section("sell", 3), "We keep:", "all of it.", section("cook", 5)])
    words = lambda text: len(text.split())  # noqa: E731
    chosen = choose_passages(document, 160, words)
    assert chosen[0][0] == 0 and chosen == sorted(chosen) and len(chosen) == 3
    assert sum("sell" in document[start:end] for start, end in chosen) >= 1
    at = document.index("We keep:")
    needed = [document[start:end] for start, end in choose_passages(document, 160, words, [(at, at + 2)])]
    assert any("We keep: all of it." in text for text in needed) and sum(map(words, needed)) <= 160


EARLY, LATE = (
    " ".join([text] * 8) for text in ("Acme collects your email every day.", "Gannet sends it to Fathom every day.")
)
LONG = " ".join([EARLY] * 12 + [LATE] * 3)


def read(model, text=LONG, **options):
    summary = Summarizer.from_pretrained(model, **options)(text, max_target_length=4)
    return " ".join(text[start:end] for start, end in summary.provenance.read)


def test_only_an_untrained_model_reads_passages_unasked_and_says_so(bart, trained, extractor, caplog):
    assert "Gannet" in read(bart, extractor=extractor) and "1 of 1 documents are read in chosen passages" in caplog.text
    assert read(bart, EARLY, extractor=extractor) == EARLY
    assert "Gannet" not in read(trained) + read(bart, extractor=extractor, long_documents="cut")
    assert "Gannet" in read(trained, long_documents="passages")
    with pytest.raises(ErosError, match="Set it to one of passages, cut"):
        read(trained, long_documents="all")


def test_an_entity_that_is_asked_for_is_read_wherever_it_stands(trained):
    summarizer = Summarizer.from_pretrained(trained, long_documents="passages")
    assert "Halcyon" in summarizer(f"{LONG} {EARLY} to Halcyon. {EARLY}", entities=["Halcyon"])
