"""What a GPU would wait for: the host, and the tagger."""

import sqlite3

import pytest
import tiny
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from eros.data import lazy_rows, shard_cache
from eros.data.entity_cache import cache_path, cached_entities
from eros.data.tagging_ahead import TaggingAhead
from eros.extraction.loading import load_extractor
from eros.generation.sampler import sample_rollouts


class Synchronizations(TorchDispatchMode):
    """The operations whose result the host must have, or whose result's shape it must."""

    count = 0

    def __torch_dispatch__(self, function, types, arguments=(), options=None):
        name = function.overloadpacket.__name__
        by_mask = name == "index" and any(index is not None and index.dtype == torch.bool for index in arguments[1])
        self.count += by_mask or name in ("_local_scalar_dense", "nonzero", "equal", "_unique2", "masked_select")
        return function(*arguments, **options or {})


@pytest.mark.parametrize("family", ["bart", "t5"])
def test_as_on_a_gpu_a_sampled_token_waits_once_in_eight_and_is_the_same(models, extractor, monkeypatch, family):
    model = tiny.with_head(models[family], extractor)
    sources, _ = tiny.batches(model, [*tiny.pairs(1), {"document": "to Acme", "summary": "a"}])
    noise = torch.rand(4, 48, generator=torch.Generator().manual_seed(0))

    def sample(steps):
        with Synchronizations() as seen:
            return sample_rollouts(model, sources, torch.tensor([0, 0, 1, 1]), noise[:, :steps], 1.0, None), seen.count

    (actions, log_probs, _), _ = sample(48)
    monkeypatch.setattr("eros.generation.active_batch.runs_ahead", lambda device: True)
    monkeypatch.setattr("eros.model.backbones.seq2seq.packs", lambda part: False)
    (same, near, _), many = sample(48)
    assert torch.equal(same, actions) and torch.allclose(near, log_probs, atol=1e-4) and actions.shape[1] == 48
    assert 0 < many - sample(16)[1] <= 32 / 4


def test_ppo_prepares_only_the_rows_that_it_takes_and_learns_the_same(ppo, tmp_path, monkeypatch, caplog):
    options = {"rows": tiny.pairs(40), "max_steps": 2, "per_device_train_batch_size": 3, "max_source_length": 12}
    ppo("eager", **options).train()
    caplog.clear()
    taken, prepare = [], lazy_rows.prepare
    monkeypatch.setattr(shard_cache, "ROWS_PER_SHARD", 4)
    monkeypatch.setattr(lazy_rows, "prepare", lambda rows, *a, **k: taken.extend(rows) or prepare(rows, *a, **k))
    ppo("lazy", **options).train()
    assert len(taken) == 2 + 2 * 3 and tiny.same_weights(tmp_path / "eager", tmp_path / "lazy")
    assert "8 of 8 documents are cut" in caplog.text


def test_a_worker_fills_the_cache_that_this_process_reads(tmp_path, monkeypatch):
    monkeypatch.setenv("EROS_CACHE", str(tmp_path))
    (tmp_path / "terms.txt").write_text("Acme")
    tagger = load_extractor(f"terms:{tmp_path / 'terms.txt'}")
    with TaggingAhead(tagger, 1) as ahead:
        ahead.start(["to Acme", "to all"])
        ahead.finish()
    assert sqlite3.connect(cache_path()).execute("SELECT count(*) FROM spans").fetchone() == (2,)
    monkeypatch.setattr(tagger, "tag", None)
    assert [len(found) for found in cached_entities(tagger, ["to Acme", "to all"])] == [1, 0]
