import pytest
import tiny
from hypothesis import given
from hypothesis import strategies as st

from eros.data.alignment import align_source, align_target
from eros.data.windows import Reading
from eros.model.loader import load_model
from eros_extraction.loader import load_extractor

DOCUMENT = "Acme pays Borealis Labs, then Cobalt pays Acme."


@pytest.fixture(scope="module", params=tiny.FAMILIES)
def vocabulary(request, models):
    return load_model(models[request.param]).vocabulary


@pytest.fixture(scope="module")
def align(vocabulary, extractor):
    tag = load_extractor(extractor)

    def run(reference, document=DOCUMENT, source_length=200, actions=200):
        source = align_source(vocabulary, document, tag([document])[0], Reading(source_length, 256))
        return source, align_target(vocabulary, reference, tag([reference])[0], source, actions)

    return run


def test_candidates_are_distinct_and_point_at_all_their_mentions(vocabulary, align):
    source, _ = align("")
    assert source.names == ["Acme", "Borealis Labs", "Cobalt"]
    spelled = [vocabulary.text_of(source.ids[c.positions].tolist()).strip() for c in source.candidates]
    assert spelled == ["Acme Acme", "Borealis Labs", "Cobalt"]


def test_an_exact_whole_name_is_one_label(vocabulary, align):
    _, target = align("Borealis Labs pays Acmes, ACME and Cobalt.")
    assert [action - vocabulary.size for action in target.actions if action >= vocabulary.size] == [1, 2]
    assert target.places[0] == [(0, 1)]
    assert target.relevant == [True, True, True]
    assert align("Cobalt pays.")[1].relevant == [False, False, True]


def test_a_copy_takes_in_a_space_that_is_a_token_of_its_own(vocabulary, align):
    assert vocabulary.text_of(vocabulary.tokenize(" Zyx")[0][:1]) == " "
    _, target = align("it sends Zyx", "to Zyx")
    assert target.actions == [*vocabulary.tokenize("it sends")[0], vocabulary.size, vocabulary.end_id]


PIECES = st.sampled_from(
    ["Acme", "Borealis Labs", "Cobalt", "Zyx", " ", " ", " pays ", "(", ")", '"', "'s", "-", ",", ".", "s", "/", "$"]
)


@given(st.lists(PIECES, min_size=1, max_size=10).map(lambda pieces: " ".join("".join(pieces).split())))
def test_labeling_never_changes_the_reference(vocabulary, align, reference):
    source, target = align(reference, DOCUMENT + " to Zyx")
    text, copies = vocabulary.render(target.actions, source.names)
    assert text == reference
    assert all(text[copy.start : copy.end] == source.names[copy.slot] for copy in copies)
    assert vocabulary.text_of(vocabulary.expand(target.actions, source.names)).replace(" ", "") == text.replace(" ", "")


@pytest.mark.parametrize(
    ("before", "after", "expected"),
    [
        ("", " pays", "Zoë  Ltd pays"),
        ("to", ".", "to Zoë  Ltd."),
        ("to (", ")", "to (Zoë  Ltd)"),
        ("non-", "", "non-Zoë  Ltd"),
    ],
)
def test_a_copy_is_spelled_as_in_the_source_and_spaced_by_its_context(models, before, after, expected):
    vocabulary = load_model(models["bart"]).vocabulary
    actions = [*vocabulary.tokenize(before)[0], vocabulary.size, *vocabulary.tokenize(after)[0]]
    assert vocabulary.render(actions, ["Zoë  Ltd"])[0] == expected


def test_special_tokens_in_the_text_are_ordinary_text(vocabulary, align):
    text = "a <mask> b </s> c <pad> d <s> e <unk> Acme"
    source, target = align(text, text)
    special = set(vocabulary.tokenizer.all_special_ids)
    assert not special & set(source.ids[len(vocabulary.source_opening) : -1].tolist())
    assert vocabulary.render(target.actions, source.names)[0].replace(" ", "") == text.replace(" ", "")


def test_a_name_across_the_cut_is_dropped_and_counted(vocabulary, align):
    room = len(vocabulary.tokenize("Acme pays Borealis")[0])
    source, _ = align("", source_length=room + len(vocabulary.source_opening) + 1)
    assert (source.names, source.mentions_cut) == (["Acme"], 3)
    assert source.tokens_cut == len(vocabulary.tokenize(DOCUMENT)[0]) - room
    assert source.ids[-1] == vocabulary.end_id


def test_a_cut_reference_has_no_end_token_and_counts_its_lost_names(vocabulary, align):
    _, target = align("Acme pays Cobalt.", actions=2)
    assert vocabulary.end_id not in target.actions
    assert (target.places, target.mentions_cut) == ([[(0, 1)]], 1)
