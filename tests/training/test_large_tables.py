"""A GPU need not wait for the tagger."""

import pytest
import tiny

from eros.data import prepared_dataset
from eros.training import rewards


@pytest.mark.parametrize("workers", [0, 1])
def test_ppo_prepares_only_the_rows_that_it_takes_and_learns_the_same(ppo, tmp_path, monkeypatch, caplog, workers):
    options = {"rows": tiny.pairs(40), "max_steps": 2, "per_device_train_batch_size": 3, "max_source_length": 12}
    ppo("eager", **options).train()
    caplog.clear()
    taken, prepare = [], prepared_dataset.prepare
    monkeypatch.setattr(rewards, "MOST_PREPARED_AHEAD", 4)
    monkeypatch.setattr(prepared_dataset, "prepare", lambda rows, *rest: taken.extend(rows) or prepare(rows, *rest))
    ppo("lazy", dataset_num_proc=workers, **options).train()
    assert len(taken) == (2 if workers else 2 + 2 * 3) and tiny.same_weights(tmp_path / "eager", tmp_path / "lazy")
    assert "6 of 6 documents are cut" in caplog.text


def test_workers_prepare_the_rows_that_one_process_does(sft, tmp_path, monkeypatch):
    alone = sft().train_dataset
    monkeypatch.setenv("EROS_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(prepared_dataset, "_ROWS_PER_WORKER", 4)
    shared = sft(dataset_num_proc=2).train_dataset
    assert len(shared.dataset.cache_files) == 2 and list(map(repr, shared)) == list(map(repr, alone))
