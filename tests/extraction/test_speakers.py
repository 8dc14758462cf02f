import pytest

from eros_extraction.loader import load_extractor
from eros_extraction.speakers import with_ordinary_names, with_speakers


def speakers(text):
    return [text[start:end] for start, end, _ in with_speakers(text, [])]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("#Person1#: Hi.\n#Person2#: Hello.", ["#Person1#", "#Person2#"]),
        ("#Person2# is #Person1#'s daughter.", ["#Person2#", "#Person1#"]),
        ("SPEAKER_00 thanks Speaker 2 and Speaker B.", ["SPEAKER_00", "Speaker 2", "Speaker B"]),
        ("Doctor: Any pain?\r\nPatient: No.\r\nDoctor: Good.", ["Doctor", "Patient", "Doctor"]),
        ("[00:01] Ann Lee: Hi\n[00:02] Bo: Hi\n[00:09] Ann Lee: Bye", ["Ann Lee", "Bo", "Ann Lee"]),
        ("Name: Acme\nAddress: Leeds\nPhone: 123", []),
        ("Note: one.\nWe sell it.\nWarning: two.\nWe keep it.\nWe use it.\nNote: three.", []),
        ("The Speaker Bercow ranks #1 and #2.", []),
    ],
)
def test_speakers_are_found_by_their_form_or_by_their_turns(text, expected):
    assert speakers(text) == expected


def test_the_default_extractor_calls_a_speaker_a_person():
    [found] = load_extractor()(["#Person1# pays #Person2# in London, and #Person2#'s son thanks #Person1#."])
    speaker, other = ("#Person1#", "PERSON"), ("#Person2#", "PERSON")
    assert [(e.text, e.label) for e in found] == [speaker, other, ("London", "GPE"), other, speaker]


def test_a_numbered_speaker_gets_one_unused_name_in_every_text_and_no_offset_moves():
    texts = "#Person2#: Hi, Alex.\n#Person1#: Hi.", "#Person2#'s friend greets Sam."
    named = with_ordinary_names(*texts)
    assert [" ".join(text.split()) for text in named] == [
        "Taylor: Hi, Alex. Jordan: Hi.",
        "Taylor's friend greets Sam.",
    ]
    assert list(map(len, named)) == list(map(len, texts))
