"""Every encoder-decoder of text that transformers has gives its own logits and text in eros, or is refused by name."""

import pytest
import tiny
import torch
from transformers import (
    CONFIG_MAPPING,
    TOKENIZER_MAPPING,
    AutoConfig,
    AutoModelForSeq2SeqLM,
    PegasusTokenizer,
    TokenizersBackend,
)

from eros import ErosError, Summarizer
from eros.data.batches import PAD
from eros.data.vocabulary import Vocabulary
from eros.generation.processors.blanks import NoRepeatBlankLogitsProcessor
from eros.model.loader import load_model

WORDS = tiny.tokenizer("t5")
IDS = {"vocab_size": len(WORDS), "pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2, "decoder_start_token_id": 2}
BART = {"d_model": 16, "init_std": 0.4, "forced_eos_token_id": None}
for side in ("encoder", "decoder"):
    BART |= {f"{side}_layers": 2, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 16}
T5 = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_decoder_layers": 2, "num_heads": 2}
GEMMA = IDS | {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2}
GEMMA |= {"num_key_value_heads": 1, "head_dim": 8, "sliding_window": 4, "initializer_range": 0.4}
BERT = {"model_type": "bert", "vocab_size": len(WORDS), "hidden_size": 16, "num_hidden_layers": 1}
BERT |= {"num_attention_heads": 2, "intermediate_size": 16}
SCALED = BART | {"scale_embedding": True}
RUN = {
    **dict.fromkeys(["bart", "blenderbot", "m2m_100", "mbart", "pegasus"], SCALED),  # NLLB's type is m2m_100.
    "mvp": BART,
    **dict.fromkeys(["t5", "mt5", "umt5"], T5),
    "led": BART | {"attention_window": 4},
    "longt5": T5 | {"encoder_attention_type": "transient-global", "local_radius": 2, "global_block_size": 4},
    "pegasus_x": BART | {"block_size": 4, "num_global_tokens": 2},
    "bigbird_pegasus": BART | {"attention_type": "original_full"},
    "t5gemma": {"encoder": GEMMA, "decoder": GEMMA | {"final_logit_softcapping": 3.0}},
    "nllb-moe": SCALED | {"num_experts": 2},
}
REFUSED = {
    "switch_transformers": T5 | {"num_experts": 2, "num_sparse_encoder_layers": 1, "num_sparse_decoder_layers": 1},
    "bigbird_pegasus": BART | {"block_size": 2, "num_random_blocks": 1},
    "encoder-decoder": {"encoder": BERT, "decoder": BERT | {"is_decoder": True, "add_cross_attention": True}},
    "prophetnet": {"hidden_size": 16, "num_encoder_layers": 1, "num_decoder_layers": 1},
    "fsmt": BART | {"src_vocab_size": len(WORDS), "tgt_vocab_size": len(WORDS)},
}
ROWS = [row | {"document": row["document"] * (at + 1)} for at, row in enumerate(tiny.pairs(2))]


def save(folder, kind, shape):
    torch.manual_seed(0)
    shape = {name: dict(value) if isinstance(value, dict) else value for name, value in shape.items()}
    model = AutoModelForSeq2SeqLM.from_config(AutoConfig.for_model(kind, **IDS | shape)).eval()
    model.generation_config.update(max_new_tokens=8, decoder_start_token_id=2, suppress_tokens=[0, 2])
    model.save_pretrained(folder)
    WORDS.save_pretrained(folder)
    return model


def own_inputs(kind, ids):
    ids = ids[ids != PAD][None]
    first = {"global_attention_mask": (torch.arange(ids.shape[1]) == 0).long()[None]} if kind == "led" else {}
    return {"input_ids": ids, "attention_mask": torch.ones_like(ids), **first}


@pytest.mark.parametrize("kind", RUN)
@torch.no_grad()
def test_a_family_gives_the_logits_and_the_text_of_transformers(kind, extractor, tmp_path):
    own, ours = save(tmp_path, kind, RUN[kind]), tiny.with_head(tmp_path, extractor, "none")
    sources, targets = tiny.batches(ours, ROWS)
    found = tiny.log_probs(ours, ROWS)
    for beams in (1, 2):
        texts = Summarizer(ours, extractor)([row["document"] for row in ROWS], num_beams=beams)
        for ids, text in zip(sources.ids, texts, strict=True):
            blanks = [NoRepeatBlankLogitsProcessor(ours.vocabulary)]  # A random model can write them.
            [written] = own.generate(**own_inputs(kind, ids), num_beams=beams, logits_processor=blanks).tolist()
            assert text == ours.vocabulary.render(written, [])[0]
    for ids, actions, row in zip(sources.ids, targets.actions, found, strict=True):
        actions = actions[actions != PAD]
        previous = torch.cat([torch.tensor([2]), actions[:-1]])[None]
        logits = own(**own_inputs(kind, ids), decoder_input_ids=previous).logits[0]
        assert torch.allclose(row[: len(actions)], logits.log_softmax(-1).gather(1, actions[:, None])[:, 0], atol=1e-4)


@pytest.mark.parametrize("kind", ["led", "longt5", "t5gemma"])
def test_a_family_trains_with_a_copy_head_and_reloads(kind, sft, tmp_path):
    save(tmp_path / "start", kind, RUN[kind])
    trainer = sft(model=tmp_path / "start")
    before = tiny.log_probs(trainer.model, tiny.pairs())
    trainer.train()
    after = tiny.log_probs(trainer.model, tiny.pairs())
    assert after.sum() > before.sum()
    assert torch.allclose(tiny.log_probs(load_model(tmp_path / "sft"), tiny.pairs()), after, atol=1e-5)


@pytest.mark.parametrize("kind", REFUSED)
def test_any_other_is_refused_by_name(kind, tmp_path):
    save(tmp_path, kind, REFUSED[kind])
    with pytest.raises(ErosError, match=f"cannot run {kind}"):
        load_model(tmp_path)


@pytest.mark.parametrize(
    ("kind", "window", "target"), [("led", 16384, 1024), ("longt5", 4096, None), ("t5", 512, None)]
)
def test_a_long_model_reads_as_much_at_once_as_it_was_built_to(kind, window, target, tmp_path):
    save(tmp_path, kind, RUN[kind])
    model = load_model(tmp_path)
    assert (model.reading.max_source_length, model.backbone.window) == (window, window)
    assert model.backbone.position_limit == target


def test_a_t5_takes_its_saved_prefix_and_summarization_settings(tmp_path):
    task = {"prefix": "summarize: ", "num_beams": 4, "min_length": 5, "no_repeat_ngram_size": 3, "max_length": 200}
    tiny.save_model(tmp_path / "a", "t5", generation={"num_beams": 2}, task_specific_params={"summarization": task})
    model = load_model(tmp_path / "a")
    decoding = model.generation_config
    assert (model.settings.source_prefix, decoding.num_beams, decoding.no_repeat_ngram_size) == ("summarize: ", 2, 3)
    assert (decoding.min_new_tokens, decoding.max_new_tokens) == (None, 199)
    assert load_model(tiny.save_model(tmp_path / "b", "t5", prefix="tl;dr: ")).settings.source_prefix == "tl;dr: "


def test_the_line_break_of_pegasus_is_a_space():
    pieces = ["<pad>", "</s>", "<mask_1>", "<mask_2>", "<unk>", "<n>", "▁a", "b", "."]
    words = PegasusTokenizer(vocab=[(piece, 0.0) for piece in pieces], offset=2, additional_special_tokens=[])
    assert Vocabulary(words, len(words), 1).render([6, 8, 5, 7, 8, 5, 6, 5, 1], [])[0] == "a. b. a"


@pytest.mark.parametrize("kind", sorted(RUN.keys() - {"m2m_100"}))
def test_each_family_comes_with_a_tokenizer_that_eros_takes(kind):
    assert issubclass(TOKENIZER_MAPPING.get(CONFIG_MAPPING[kind], None) or TokenizersBackend, TokenizersBackend)
