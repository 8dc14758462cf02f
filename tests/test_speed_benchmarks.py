"""The speed benchmarks run, and count the work that they claim to. Nothing here depends on a time."""

import pytest
import tiny

from benchmarks.speed import ppo, ppo_eros, summarize
from benchmarks.speed.__main__ import main
from eros import ErosError


def test_both_sides_of_the_benchmark_of_summarizing_write_the_same_text(tmp_path):
    stock = tiny.save_model(tmp_path / "bart", generation={"max_length": 40}, init_std=1.0)
    tiny.write_jsonl(rows := tmp_path / "rows.jsonl", tiny.pairs(8))
    assert summarize.policy(rows, str(stock))["same_text"] == summarize.POLICIES


def test_a_timed_ppo_step_writes_every_sample_at_full_length(bart):
    job = ppo.SETTINGS | {"model": str(bart), "rows": tiny.pairs(4), "group": 2, "freeze_encoder": True}
    step = ppo_eros.time_step(job | {"source_tokens": 32, "new_tokens": 8})
    assert step["actions"] == 4 * 2 * 7  # The forced <s> is no action.


@pytest.mark.parametrize(
    ("name", "message"), [("fastest", "no benchmark fastest"), ("sft", "train.jsonl: there is no")]
)
def test_a_wrong_name_or_folder_is_refused_before_anything_runs(name, message, tmp_path, monkeypatch):
    monkeypatch.setattr("sys.argv", ["speed", "--data", str(tmp_path), name])
    with pytest.raises(ErosError, match=message):
        main()
