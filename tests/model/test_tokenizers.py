"""Tokenizers with language codes, sentinels, spaces of their own or no offsets."""

import json
import string

import pytest
import sentencepiece
import tiny
import torch
import transformers as tf

from eros import ErosError
from eros.data.vocabulary import Vocabulary
from eros.generation.cards import usage
from eros.model.loader import load_model

PIECES = [(piece, 0.0) for piece in ("<s>", "<pad>", "</s>", "<unk>")]
PIECES += [(letter, -5.0) for letter in "▁." + string.ascii_letters]
SHAPE = {"d_model": 16, "init_std": 0.4, "max_position_embeddings": 256}
for side in ("encoder", "decoder"):
    SHAPE |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
DOCUMENT = tiny.pairs(1)[0]["document"]


def save(folder, kind, tokenizer, **generation):
    torch.manual_seed(0)
    model = tf.AutoModelForSeq2SeqLM.from_config(tf.AutoConfig.for_model(kind, vocab_size=len(tokenizer), **SHAPE))
    model.generation_config.update(max_new_tokens=8, **generation)
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def nllb(**options):
    vocab = {piece: number for number, (piece, _) in enumerate(PIECES)}
    return tf.NllbTokenizer(vocab=vocab, merges=[], src_lang="eng_Latn", tgt_lang="deu_Latn", **options)


def decoder_start(folder):
    model = load_model(folder)
    return model.vocabulary.tokenizer.convert_ids_to_tokens(model.opening)


@pytest.mark.parametrize(
    ("kind", "tokenizer", "expected"),
    [
        ("mbart", lambda: tf.MBart50Tokenizer(vocab=PIECES, src_lang="en_XX", tgt_lang="de_DE"), ["</s>", "de_DE"]),
        ("mbart", lambda: tf.MBartTokenizer(vocab=PIECES, src_lang="en_XX", tgt_lang="de_DE"), ["de_DE"]),
        ("m2m_100", nllb, ["</s>", "deu_Latn"]),
        ("m2m_100", lambda: nllb(legacy_behaviour=True), ["</s>", "deu_Latn"]),
    ],
)
def test_the_decoder_starts_with_the_target_language_in_training_and_when_saved(
    sft, extractor, tmp_path, kind, tokenizer, expected
):
    tokenizer = tokenizer()
    start = save(tmp_path / "start", kind, tokenizer)
    assert decoder_start(start) == expected
    sft(model=start, copy_head="none", max_steps=1, max_target_length=8).train()
    assert decoder_start(tmp_path / "sft") == expected
    plain = tf.AutoModelForSeq2SeqLM.from_pretrained(tmp_path / "sft")
    [ids] = plain.generate(**tokenizer(DOCUMENT, return_tensors="pt")).tolist()
    assert tokenizer.convert_ids_to_tokens(ids[: len(expected)]) == expected


def test_without_a_target_language_the_models_own_code_stays_or_else_the_sources_is_taken(tmp_path, caplog):
    tokenizer = tf.MBart50Tokenizer(vocab=PIECES, src_lang="de_DE")
    french = {"decoder_start_token_id": 2, "forced_bos_token_id": tokenizer.convert_tokens_to_ids("fr_XX")}
    assert decoder_start(save(tmp_path / "a", "mbart", tokenizer, **french)) == ["</s>", "fr_XX"]
    assert "tgt_lang" not in caplog.text
    assert decoder_start(save(tmp_path / "b", "mbart", tokenizer)) == ["</s>", "de_DE"]
    assert "no tgt_lang, so summaries are in de_DE" in caplog.text


def test_an_unknown_target_language_is_refused(tmp_path):
    with pytest.raises(ErosError, match="tgt_lang"):
        load_model(save(tmp_path, "mbart", tf.MBart50Tokenizer(vocab=PIECES, src_lang="de_DE", tgt_lang="german")))


@pytest.mark.parametrize("sentinel", ["▁<extra_id_0>", "<extra_id_57>", "<unk_2>", "<unused9>"])
def test_a_sentinel_that_is_an_ordinary_piece_is_left_out(sentinel):
    pieces = ["<pad>", "</s>", "<unk>", sentinel, "▁a", "▁b", "."]
    tokenizer = tf.T5Tokenizer(vocab=[(piece, 0.0) for piece in pieces], extra_ids=0)
    vocabulary = Vocabulary(tokenizer, 7, 1)
    text, [copy] = vocabulary.render([3, 4, 3, 7, 3, 5, 3, 6, 1], ["Acme"])
    assert (text, text[copy.start : copy.end]) == ("a Acme b.", "Acme")
    assert 3 in vocabulary.blanks


@pytest.mark.parametrize(
    "text",
    ["青松公司在杭州开设书店。", "青松的iphone涨了3.5%，共12,000台。", "他说“青松”のほん", "a new, 5 g."],
)
def test_a_bert_tokenizer_adds_no_spaces_to_chinese(text):
    tokens = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *sorted(set(text + "a") - {" "})]
    tokens += [f"##{token}" for token in tokens[5:]]
    tokenizer = tf.BertTokenizer(vocab={token: number for number, token in enumerate(tokens)})
    vocabulary = Vocabulary(tokenizer, len(tokens), 3)
    assert vocabulary.render(vocabulary.tokenize(text)[0], [])[0] == text
    before, name, after = text.partition("青松" if "青松" in text else "new")
    actions = [*vocabulary.tokenize(before)[0], len(tokens), *vocabulary.tokenize(after)[0]]
    rendered, [copy] = vocabulary.render(actions, [name])
    assert (rendered, rendered[copy.start : copy.end]) == (text, name)
    assert all(vocabulary.word_starts[token] for token in vocabulary.tokenize(name)[0][:1])


def test_spaces_that_a_tokenizer_keeps_stay_in_chinese():
    tokenizer = tiny.tokenizer("bart")
    vocabulary = Vocabulary(tokenizer, len(tokenizer), 2)
    assert vocabulary.render(vocabulary.tokenize("青松 公司 3. 5 %")[0], [])[0] == "青松 公司 3. 5 %"


def marian(folder):
    options = {"vocab_size": 40, "hard_vocab_limit": False, "minloglevel": 2}
    sentencepiece.SentencePieceTrainer.train(sentence_iterator=iter([DOCUMENT]), model_prefix=folder / "sp", **options)
    (folder / "vocab.json").write_text(json.dumps({piece: number for number, (piece, _) in enumerate(PIECES)}))
    return tf.MarianTokenizer(str(folder / "sp.model"), str(folder / "sp.model"), str(folder / "vocab.json"))


@pytest.mark.filterwarnings("ignore:Recommended")
@pytest.mark.parametrize(("kind", "tokenizer"), [("marian", marian), ("bart", lambda folder: tf.ByT5Tokenizer())])
def test_a_tokenizer_without_offsets_is_refused_with_models_that_work(tmp_path, kind, tokenizer):
    config = tf.AutoConfig.for_model(kind, vocab_size=400, pad_token_id=1, decoder_start_token_id=1, **SHAPE)
    tf.AutoModelForSeq2SeqLM.from_config(config).save_pretrained(tmp_path / "model")
    tokenizer(tmp_path).save_pretrained(tmp_path / "model")
    with pytest.raises(ErosError, match=r"Tokenizer gives no character offsets.*Use another model"):
        load_model(tmp_path / "model")


def test_the_code_in_a_card_leaves_out_sentinels_too(tmp_path):
    tokenizer = tf.T5Tokenizer(vocab=[*PIECES[1:], ("▁<extra_id_0>", 0.0)], extra_ids=0)
    allowed = tokenizer.convert_tokens_to_ids(["▁<extra_id_0>", "a"])
    others = [token for token in range(len(tokenizer)) if token not in allowed]
    generation = {"forced_bos_token_id": allowed[0], "forced_eos_token_id": None, "no_repeat_ngram_size": 3}
    save(tmp_path, "bart", tokenizer, suppress_tokens=others, **generation)
    code = usage(load_model(tmp_path), needs_eros=False).split("```")[1].removeprefix("python")
    exec(code.replace("FOLDER_OR_NAME", str(tmp_path)), names := {"document": DOCUMENT})
    assert "<extra_id_0>" in tokenizer.decode(names["ids"][0]) and set(names["summary"]) == {"a"}
