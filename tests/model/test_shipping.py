"""A folder, loaded the usual way, gives eros's text or a clear error."""

import json
import os
import subprocess
import sys

import pytest
import tiny
import torch
from huggingface_hub import metadata_load
from peft import LoraConfig, PeftModel, get_peft_model
from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM, AutoTokenizer

from eros import ErosError, Summarizer
from eros.model.loader import load_model
from eros.model.lora import merge_adapter
from eros.model.writer import save_model

DOCUMENTS = [row["document"] for row in tiny.pairs(3)]
LOAD = """
import json, sys
from peft import AutoPeftModelForSeq2SeqLM
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer, BartForConditionalGeneration

def text(kind, folder):
    try:
        words, model = AutoTokenizer.from_pretrained(folder), kind.from_pretrained(folder)
    except (OSError, ValueError, KeyError) as error:
        return str(error)
    ids = model.generate(**words(json.loads(sys.argv[1]), return_tensors="pt", padding=True))
    return [text.strip() for text in words.decode(ids, skip_special_tokens=True)]

kinds = AutoModelForSeq2SeqLM, BartForConditionalGeneration, AutoPeftModelForSeq2SeqLM
found = {folder: [text(kind, folder) for kind in kinds] for folder in sys.argv[2:]}
print(json.dumps(found))
"""


@pytest.mark.slow
def test_each_kind_of_folder_gives_our_text_or_an_error_without_eros(sft, ppo, trained, tmp_path):
    short = {"max_steps": 1, "max_target_length": 12}
    sft("plain", copy_head="none", max_steps=60, max_target_length=12).train()
    sft("picker", tmp_path / "plain", copy_head="none", pick_ratio=1.5, **short).train()
    sft("lora", trained, use_peft=True, learning_rate=1e-4, **short).train()
    ppo("lora-ppo", tmp_path / "plain", use_peft=True, **short).train()
    folders = [*(str(tmp_path / name) for name in ("plain", "picker", "lora", "lora-ppo")), trained]
    done = subprocess.run([sys.executable, "-c", LOAD, json.dumps(DOCUMENTS), *folders], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    for folder, (auto, bart, peft) in json.loads(done.stdout).items():
        ours = Summarizer.from_pretrained(folder)(DOCUMENTS)
        assert all(ours)
        if folder.endswith("plain"):
            assert auto == bart == ours
        else:
            assert "eros export" in auto and "eros export" in bart, (auto, bart)
        assert ("eros export" if "lora" in folder[-8:] else "adapter_config.json") in peft


def test_importing_eros_changes_no_variable_and_imports_no_library():
    code = """
import os, sys
variables, modules, finders = dict(os.environ), set(sys.modules), list(sys.meta_path)
import eros
assert (variables, finders) == (dict(os.environ), sys.meta_path)
print(sorted({name.partition(".")[0] for name in set(sys.modules) - modules} - sys.stdlib_module_names))
"""
    env = {name: value for name, value in os.environ.items() if name != "THP_MEM_ALLOC_ENABLE"}
    assert subprocess.run([sys.executable, "-c", code], env=env, capture_output=True, text=True).stdout == "['eros']\n"


def test_transformers_refuses_a_model_with_a_head_and_names_the_export(trained):
    with pytest.raises(ValueError, match="eros export"):
        AutoModelForSeq2SeqLM.from_pretrained(trained)


def test_a_plain_peft_folder_is_a_model(bart, extractor, tmp_path):
    config = LoraConfig(task_type="SEQ_2_SEQ_LM", target_modules=["v_proj"], init_lora_weights=False)
    adapted = get_peft_model(AutoModelForSeq2SeqLM.from_pretrained(bart), config)
    adapted.save_pretrained(tmp_path / "adapter")
    adapted.merge_and_unload().save_pretrained(tmp_path / "merged")
    tiny.tokenizer("bart").save_pretrained(tmp_path / "merged")
    ours, merged, base = (
        tiny.log_probs(tiny.with_head(folder, extractor, "none"), tiny.pairs())
        for folder in (tmp_path / "adapter", tmp_path / "merged", bart)
    )
    assert torch.allclose(ours, merged, atol=1e-4) and not torch.allclose(ours, base, atol=1e-2)


def test_a_model_that_returns_several_sequences_trains_greedily_and_saves(sft, tmp_path):
    start = tiny.save_model(tmp_path / "start", generation={"num_beams": 3, "num_return_sequences": 3})
    sft(model=start, generation_num_beams=1, max_steps=1).train()
    assert len(Summarizer.from_pretrained(tmp_path / "sft")(DOCUMENTS)) == 3


def test_a_folder_has_no_revision(bart):
    with pytest.raises(ErosError, match="is a folder, which has no revision 'v1'"):
        load_model(bart, revision="v1")


@pytest.mark.parametrize(("named", "expected"), [("me/base", "me/base"), ("~/models/base", None), ("runs/a", None)])
def test_the_card_names_the_hub_model_behind_a_folder_and_never_a_path(sft, tmp_path, named, expected):
    start = tiny.save_model(tmp_path / "start")
    (tmp_path / "start/README.md").write_text(f"---\nbase_model: {named}\n---\n")
    sft(model=start, max_steps=1).train()
    assert metadata_load(tmp_path / "sft/README.md").get("base_model") == expected


@pytest.mark.parametrize(
    ("family", "padding", "options"),
    [
        ("bart", None, {}),
        ("t5", None, {}),  # Its table had spare rows, and shrinks.
        ("bart", 64, {}),
        ("bart", None, {"modules_to_save": ["lm_head"]}),
        ("chat", None, {"modules_to_save": ["embed_tokens", "lm_head"]}),
        ("chat", None, {"target_modules": ["embed_tokens", "lm_head"]}),
        ("chat", None, {"trainable_token_indices": [383, 384]}),
    ],
)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_an_adapter_with_added_tokens_gives_the_logits_of_peft(models, tmp_path, family, padding, options):
    is_chat = family == "chat"
    base = tiny.save_chat_model(tmp_path / "base") if is_chat else models[family]
    tokenizer = AutoTokenizer.from_pretrained(base)
    tokenizer.add_tokens(["<section>", "</section>"])
    pretrained = (AutoModelForCausalLM if is_chat else AutoModelForSeq2SeqLM).from_pretrained(base)
    pretrained.resize_token_embeddings(len(tokenizer), padding, mean_resizing=False)
    options = {"target_modules": ["v" if family == "t5" else "v_proj"], "init_lora_weights": False} | options
    adapted = get_peft_model(pretrained, LoraConfig(task_type="CAUSAL_LM" if is_chat else "SEQ_2_SEQ_LM", **options))
    adapted.save_pretrained(tmp_path / "adapter")
    tokenizer.save_pretrained(tmp_path / "adapter")
    ids = tokenizer("<section> Acme shares email. </section>", return_tensors="pt").input_ids
    inputs = {"input_ids": ids} | ({} if is_chat else {"decoder_input_ids": ids})
    model = load_model(tmp_path / "adapter")
    merge_adapter(model)
    save_model(model, tmp_path / "saved")
    for ours in (model, load_model(tmp_path / "saved")):
        assert len(tokenizer) - 1 in ours.vocabulary.tokenize("</section>")[0]
        assert torch.allclose(ours.backbone.pretrained(**inputs).logits, adapted.eval()(**inputs).logits, atol=1e-4)


def test_peft_refuses_to_put_our_adapter_on_a_base_that_it_was_not_trained_on(sft, bart, trained, tmp_path):
    sft(model=trained, use_peft=True, max_steps=1).train()
    with pytest.raises(KeyError, match="eros export"):
        PeftModel.from_pretrained(AutoModelForSeq2SeqLM.from_pretrained(bart), tmp_path / "sft")
    with pytest.raises(KeyError, match="eros export"):
        AutoModelForSeq2SeqLM.from_pretrained(bart).load_adapter(str(tmp_path / "sft"))


def test_an_adapter_on_untied_embeddings_loads_without_a_warning(sft, tmp_path, recwarn):
    start = tiny.save_model(tmp_path / "start", "t5")
    flan = AutoModelForSeq2SeqLM.from_pretrained(start)
    flan.lm_head.weight = torch.nn.Parameter(torch.randn_like(flan.lm_head.weight))
    flan.save_pretrained(start)
    sft(model=start, use_peft=True, max_steps=1).train()
    merged = Summarizer.from_pretrained(tmp_path / "sft").model.backbone.pretrained
    assert torch.equal(merged.lm_head.weight, flan.lm_head.weight)
    assert [str(warning.message) for warning in recwarn if "tie" in str(warning.message)] == []
