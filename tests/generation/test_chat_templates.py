"""The chat templates that TRL ships, and models of other shapes than Llama's."""

import json
from pathlib import Path

import pytest
import tiny
import torch
import trl
from transformers import AutoConfig, AutoModelForImageTextToText, AutoTokenizer

from eros import load_reward
from eros.data.chat import DOCUMENT, answer_at_once, render
from eros.model.loader import load_model

TEMPLATES = Path(trl.__file__).with_name("chat_templates")
FAMILIES = "deepseek_r1_distill gemma3 glm4moe gptoss llama3_2 mistral olmo3_think phi4 qwen3 qwen3_thinking_2507"


@pytest.mark.parametrize("name", FAMILIES.split())
def test_a_request_ends_where_the_answer_begins(chat, name):
    tokenizer = AutoTokenizer.from_pretrained(chat, chat_template=(TEMPLATES / f"{name}.jinja").read_text("utf-8"))
    before, answered = render(tokenizer, "a"), render(tokenizer, "a", DOCUMENT)
    answer_at_once(tokenizer)
    request = render(tokenizer, "a")
    answer_at_once(tokenizer)
    assert (
        request.startswith(before)
        and render(tokenizer, "a") == request
        and render(tokenizer, "a", DOCUMENT) == answered
    )
    turn = request.rpartition("a" if name != "gptoss" else "<|start|>")[2]
    assert request.rfind("<think>") <= request.rfind("</think>")
    assert name != "gptoss" or turn == "assistant<|channel|>final<|message|>"
    assert (request == before) == (name not in ("deepseek_r1_distill", "gptoss", "olmo3_think", "qwen3_thinking_2507"))


@pytest.mark.parametrize(
    "thinking", ["<think>Is it Paris?</think>\n", "Is it Paris?</think>", "analysisParis?assistantfinal"]
)
def test_a_reward_does_not_score_the_thinking(thinking):
    completions = [[{"role": "assistant", "content": text}] for text in (f"{thinking}It opened.", "<think>It opened.")]
    assert load_reward("rouge_l")(["x"] * 2, completions, summary=["It opened."] * 2) == [1, 0]


@pytest.mark.parametrize("kind", ["gemma3", "mistral3"])
def test_a_model_with_a_vision_tower_trains_its_text_alone_and_keeps_its_processor(sft, chat, kind, tmp_path):
    shape = {
        "hidden_size": 32,
        "intermediate_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "head_dim": 16,
    }
    words = AutoTokenizer.from_pretrained(chat)
    text = shape | {"vocab_size": len(words), "num_key_value_heads": 1, "max_position_embeddings": 256}
    config = AutoConfig.for_model(kind, text_config=text, vision_config=shape | {"image_size": 28, "patch_size": 14})
    AutoModelForImageTextToText.from_config(config).save_pretrained(start := tmp_path / "start")
    words.save_pretrained(start)
    (start / "preprocessor_config.json").write_text(json.dumps({"size": 28}))
    trainer = sft(model=start, use_peft=True, max_steps=2, max_target_length=12)
    trainer.train()
    trained = [name for name, weights in trainer.model.named_parameters() if weights.requires_grad]
    assert trained and all("language_model" in name for name in trained)
    assert json.loads((tmp_path / "sft/preprocessor_config.json").read_text()) == {"size": 28}


def test_longrope_is_kept_below_the_length_at_which_its_positions_change(tmp_path):
    rope = {"rope_type": "longrope", "short_factor": [1.0] * 8, "long_factor": [4.0] * 8, "rope_theta": 1e4}
    folder = tiny.save_chat_model(tmp_path, "phi3", original_max_position_embeddings=128, rope_parameters=rope)
    model = load_model(folder)
    assert model.settings.max_source_length + model.target_limit == 128


def test_lora_trains_on_a_bf16_base_and_is_merged(sft, chat, tmp_path):
    trainer = sft(model=chat, use_peft=True, dtype="bfloat16", max_steps=6, max_target_length=12)
    trainer.train()
    assert {w.dtype for w in trainer.model.parameters() if not w.requires_grad} == {torch.bfloat16}
    losses = [row["loss"] for row in tiny.read_steps(tmp_path / "sft/metrics.jsonl")]
    assert losses[-1] < losses[0] and not (tmp_path / "sft/adapter_model.safetensors").exists()
