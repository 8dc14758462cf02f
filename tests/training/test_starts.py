"""Which model a run starts from, and how that model reads the table's documents."""

import pytest
import tiny

from eros import SFTConfig, SFTTrainer, Summarizer
from eros.model import speaker_tokens
from eros.model.loader import load_model
from eros.training import defaults

CHAT = "#Person1#: it collects your {}.\n#Person2#: every day.\n#Person1#: with Acme."
CHATS = [{"document": CHAT.format(thing), "summary": f"#Person2# shares {thing} with Acme."} for thing in tiny.THINGS]


def test_transcripts_start_from_another_model_unless_one_is_named(models, extractor, tmp_path, monkeypatch, caplog):
    caplog.set_level("INFO", "eros")
    monkeypatch.setattr(defaults, "TRANSCRIPT_MODEL", models["t5"])

    def resolved(model, rows):
        return SFTTrainer(model, SFTConfig(output_dir=tmp_path, extractor=extractor, use_cpu=True), rows).model

    assert resolved(models["bart"], CHATS).backbone.config.model_type == "bart"
    assert resolved(models["t5"], tiny.pairs()).settings.source_prefix == ""
    assert "transcripts" not in caplog.text
    chosen = resolved(None, CHATS)
    assert (chosen.backbone.config.model_type, chosen.settings.source_prefix) == ("t5", "Summarize this dialogue: ")
    assert chosen.generation_config.no_repeat_ngram_size == 6
    assert "The documents are transcripts" in caplog.text
    assert SFTConfig().model_name_or_path == "facebook/bart-large-cnn"


def test_a_numbered_speaker_takes_a_names_token_and_both_decode_as_written(sft, models, tmp_path, monkeypatch):
    monkeypatch.setattr(speaker_tokens, "ORDINARY_NAMES", ["Nobody", "Cobalt", "Acme"])
    names = load_model(models["t5"]).vocabulary.tokenize("Cobalt Acme")[0]
    sft(model=models["t5"], rows=CHATS, max_steps=80).train()
    vocabulary = load_model(tmp_path / "sft").vocabulary
    assert vocabulary.tokenize("#Person1# #Person2#")[0] == names
    text = "#Person1# sends Acme #Person2#'s email (#Person1#)."
    assert vocabulary.tokenizer.decode(vocabulary.tokenize(text)[0]) == text
    assert Summarizer.from_pretrained(tmp_path / "sft")(CHATS[0]["document"]).startswith("#Person2# shares")
    plain = sft("plain", model=models["t5"], rows=CHATS, name_speakers=False).model.vocabulary
    assert plain.tokenize("Cobalt Acme")[0] == names


def test_a_large_model_gets_an_adapter_on_its_decoder_unless_that_is_refused(sft, monkeypatch):
    monkeypatch.setattr(defaults, "MIN_WIDTH", 32)
    assert not sft().args.use_peft
    monkeypatch.setattr(defaults, "LARGE_MODEL", 1000)
    trained = [name for name, weights in sft().model.backbone.named_parameters() if weights.requires_grad]
    assert trained and all("lora_" in name and "decoder" in name for name in trained)
    assert sft().args.adapter_weight == 0.5
    assert not (refused := sft(use_peft=False).args).use_peft and refused.adapter_weight == 1


FILLER = "it says that every day it sends photos. " * 40
QUOTED = "this policy says that Acme collects your email and sends it to Cobalt every day."


@pytest.mark.parametrize(
    ("document", "summary", "picks", "is_cut"),
    [
        (f"{QUOTED} {FILLER}", QUOTED, False, True),
        (f"{FILLER}{QUOTED}", QUOTED, True, False),
        (f"{FILLER}{QUOTED}", "Acme collects email for Cobalt.", False, False),
    ],
)
def test_a_long_document_is_cut_only_where_its_reference_needs_no_more(sft, document, summary, picks, is_cut):
    trainer = sft(rows=[{"document": document, "summary": summary}] * 2)
    assert (bool(trainer.model.settings.picker), bool(trainer.setup.train[0].source.tokens_cut)) == (picks, is_cut)
    assert not sft(rows=[{"document": document, "summary": summary}], pick_ratio=0).model.settings.picker
