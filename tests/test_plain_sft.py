from pathlib import Path

import pytest
import tiny
import torch
from transformers import AutoModelForSeq2SeqLM, AutoTokenizer

CONFIG = Path(__file__).parents[1] / "recipes/configs/plain_sft.yaml"


def test_the_plain_config_trains_and_saves_what_transformers_alone_would(trained, eros, tmp_path):
    start = tmp_path / "start"
    assert eros("export", trained, start).status == 0
    # The reference names someone whom the source lacks, which eros's method would cut or penalize.
    row = {"document": tiny.pairs(1)[0]["document"], "summary": "Acme pays Dunmore and Google"}
    rows = tiny.write_jsonl(tmp_path / "rows.jsonl", [row])
    given = ["--train_file", rows, "--model_name_or_path", start, "--output_dir", out := tmp_path / "plain"]
    quick = ["--max_steps", 1, "--logging_steps", 1, "--use_cpu", "--bf16", "false", "--generation_num_beams", 2]
    result = eros("sft", "--config", CONFIG, *given, *quick)
    assert result.status == 0, result.err

    inputs = AutoTokenizer.from_pretrained(start)(row["document"], text_target=row["summary"], return_tensors="pt")
    with torch.no_grad():
        logits = AutoModelForSeq2SeqLM.from_pretrained(start)(**inputs).logits
    loss = torch.nn.functional.cross_entropy(logits[0, 1:], inputs["labels"][0, 1:]).item()  # BART's <s> is forced.
    assert tiny.read_steps(out / "metrics.jsonl")[0]["loss"] == pytest.approx(loss, rel=1e-3)
    saved = AutoModelForSeq2SeqLM.from_pretrained(out)
    assert type(saved).__name__ == "BartForConditionalGeneration"
    assert saved.generation_config.encoder_repetition_penalty in (None, 1.0)
    assert not getattr(saved.generation_config, "word_repetition_penalty", 0)
