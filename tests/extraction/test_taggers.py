import pytest
import tiny
import torch
from transformers import BertConfig, BertForTokenClassification, BertModel, BertTokenizer

from eros import ErosError
from eros_extraction.entity import MARGIN_CHARS, PIECE_CHARS
from eros_extraction.loader import load_extractor


def spans(extractor, text):
    [found] = extractor([text])
    assert all(text[entity.start : entity.end] == entity.text for entity in found)
    return [entity.text for entity in found]


def test_the_default_extractor_finds_names():
    [found] = load_extractor()(["Google opened an office in Paris."])
    assert [(e.text, e.label, e.start) for e in found] == [("Google", "ORG", 0), ("Paris", "GPE", 27)]


def test_spans_equal_the_text_after_emoji_accents_and_double_spaces(extractor):
    text = "Acme 👩‍👩‍👧 pays  Cobalt and cafe\u0301   Borealis Labs"
    assert spans(load_extractor(extractor), text) == ["Acme", "Cobalt", "Borealis Labs"]


def test_a_huge_text_is_tagged_in_bounded_pieces(extractor, monkeypatch):
    tagger, sizes = load_extractor(extractor), []
    tag = tagger.tag
    monkeypatch.setattr(tagger, "tag", lambda pieces: sizes.extend(map(len, pieces)) or tag(pieces))
    assert spans(tagger, "something " * 120_000 + "from Acme today") == ["Acme"]
    assert max(sizes) <= PIECE_CHARS + 3 * MARGIN_CHARS


@pytest.mark.parametrize("shift", range(-14, 3, 2))
def test_a_name_across_the_end_of_a_piece_is_found_once(extractor, shift):
    text = "a " * ((PIECE_CHARS + shift) // 2) + "Borealis Labs" + " a" * 500
    assert spans(load_extractor(extractor), text) == ["Borealis Labs"]


def test_extractors_combine_and_are_limited_to_labels(extractor, tmp_path):
    first = tiny.save_extractor(tmp_path / "a+b", {"EARLY": "^[A-B]", "THING": "^email"})
    text = "Acme and Borealis Labs send email to Cobalt"
    assert spans(load_extractor(f"{first}+{extractor}"), text) == ["Acme", "Borealis", "email", "Cobalt"]
    assert spans(load_extractor(f"{first}[THING] + {extractor}"), text) == ["Acme", "Borealis Labs", "email", "Cobalt"]
    assert load_extractor(f"{first}[THING]").fingerprint != load_extractor(f"{first}[EARLY]").fingerprint
    with pytest.raises(ErosError, match=r"no label 'thing'. Choose from EARLY, THING"):
        load_extractor(f"{first}[thing]")


def bert(folder, kind):
    words = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", "Ac", "##me", "word"]
    BertTokenizer(vocab={word: at for at, word in enumerate(words)}, do_lower_case=False).save_pretrained(folder)
    shape = {"hidden_size": 4, "num_hidden_layers": 0, "num_attention_heads": 1, "max_position_embeddings": 34}
    return kind(BertConfig(vocab_size=len(words), id2label={0: "O", 1: "B-ORG"}, **shape))


@torch.no_grad()
def test_a_hugging_face_tagger_reads_beyond_its_window(tmp_path):
    model = bert(tmp_path, BertForTokenClassification)
    embeddings = model.bert.embeddings
    for table in (embeddings.word_embeddings, embeddings.position_embeddings, embeddings.token_type_embeddings):
        table.weight.zero_()
    embeddings.word_embeddings.weight[:, 0] = 1
    embeddings.word_embeddings.weight[5, 1] = 9  # "Ac" alone begins an entity.
    model.classifier.weight.copy_(torch.eye(2, 4))
    model.save_pretrained(tmp_path)
    assert spans(load_extractor(f"hf:{tmp_path}"), "Acme 🙂 " + "word " * 200 + "[SEP]  Acme") == ["Acme", "Acme"]


def test_a_model_without_a_tagging_head_is_refused(tmp_path):
    bert(tmp_path, BertModel).save_pretrained(tmp_path)
    with pytest.raises(ErosError, match="no tagging head"):
        load_extractor(f"hf:{tmp_path}")


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("en_core_web_sm", "Write spacy:NAME or hf:NAME"),
        ("spacy:xx_none", "spacy download xx_none"),
        ("hf:/none", "cannot load"),
    ],
)
def test_an_extractor_that_cannot_load_is_an_error_and_never_a_switch(spec, message):
    with pytest.raises(ErosError, match=message):
        load_extractor(spec)
