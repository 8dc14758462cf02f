import math

import pytest
import tiny
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch import tensor

from eros_extraction.eepd.losses import binary_loss, class_weights, contrastive_loss, label_loss
from eros_extraction.eepd.model import EEPDSettings, SpanHead
from eros_extraction.eepd.sentences import SentenceReader, words_by_sentence


def test_the_label_and_binary_losses_by_hand():
    classes = tensor([0, 2])
    assert label_loss(tensor([[2.0, 1, 1], [1, 1, 2]]).log(), classes).item() == pytest.approx(2 * math.log(2))
    assert binary_loss(tensor([3.0, 3.0]).log(), classes).item() == pytest.approx(math.log(4) + math.log(4 / 3))


def test_class_weights_favor_a_rare_label_and_leave_the_mean_entity_at_one():
    assert class_weights(tensor([4.0, 1]), 0).tolist() == [1, 1, 1]
    weights = class_weights(tensor([4.0, 1]), 0.5)
    assert weights.tolist() == pytest.approx([1, 5 / 6, 5 / 3])
    assert label_loss(torch.zeros(2, 3), tensor([0, 2]), weights).item() == pytest.approx(8 / 3 * math.log(3))


def test_the_contrastive_loss_by_hand():
    vectors, classes = tensor([[2.0, 0], [5, 0], [0, 1], [9, 9]]), tensor([1, 1, 2, 0])
    # Each of the first two has cosine 1 with its like and 0 with the third, which has no like. The last is no entity.
    assert contrastive_loss(vectors, classes, temperature=1).item() == pytest.approx(2 * math.log(1 + 1 / math.e))
    assert (
        contrastive_loss(vectors, tensor([0, 0, 0, 0])).item() == contrastive_loss(vectors, tensor([0, 1, 0, 0])) == 0
    )


def test_every_span_up_to_the_longest_is_scored_once():
    tokens = tensor([[[1, 1], [2, 3], [4, 4]], [[1, 1], [-1, -1], [-1, -1]]])
    spans = SpanHead(8, EEPDSettings(["a"], max_span_words=2, binary_head=True))(torch.randn(2, 6, 8), tokens)
    assert spans.places.tolist() == [[0, 0, 0], [0, 0, 1], [0, 1, 0], [0, 1, 1], [0, 2, 0], [1, 0, 0]]


def sentences(text, max_words=100):
    return [" ".join(text[start:end] for start, end in words) for words in words_by_sentence(text, max_words)]


def test_raw_and_tokenized_text_give_the_same_words():
    expected = ["We keep a user ' s e-mail ( e.g . Iron.io ) .", "Why ?"]
    assert sentences("We keep a user's e-mail (e.g. Iron.io). Why?") == expected
    assert sentences("We keep a user 's e-mail ( e.g . Iron.io ) . Why ?") == expected


def test_a_blank_line_ends_a_sentence_and_a_long_one_is_split_after_a_comma():
    assert sentences("Title\n\nsome wrapped\ntext") == ["Title", "some wrapped text"]
    assert sentences("a b c , d e f g", max_words=6) == ["a b c ,", "d e f g"]


@pytest.fixture(scope="module")
def reader():
    return SentenceReader(tiny.tokenizer("bart"), positions=32)


@given(st.text(st.characters(exclude_categories=["Cs", "Cc"]) | st.sampled_from(" .\nA"), max_size=200))
def test_any_text_is_read_whole_within_the_encoders_positions(reader, text):
    read = list(reader(text))
    assert "".join(text[start:end] for sentence in read for start, end in sentence.words) == "".join(text.split())
    assert all(len(sentence.ids) <= 30 for sentence in read)
