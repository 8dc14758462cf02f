"""What Windows and a Mac's GPU do otherwise, played on Linux."""

import sys
from pathlib import Path, PureWindowsPath
from types import SimpleNamespace

import pytest
import tiny
import torch

from eros import ErosError, process
from eros.data.batches import moved
from eros_rewards.claims import entailment


def test_a_hub_name_keeps_its_slash(monkeypatch):
    class WindowsPath(PureWindowsPath):
        def expanduser(self):
            return self

    monkeypatch.setattr(entailment, "Path", WindowsPath)
    with pytest.raises(ErosError):
        asked = []
        monkeypatch.setattr(entailment.AutoConfig, "from_pretrained", lambda name: asked.append(name) or int("x"))
        entailment.load_entailment_model("nli:owner/name")
    assert asked == ["owner/name"]


def test_a_run_ends_well_where_a_held_file_cannot_be_deleted(sft, monkeypatch):
    unlink = Path.unlink

    def refusing(path, missing_ok=False):
        if path.suffix == ".lock":
            raise PermissionError(32, "The process cannot access the file because it is being used")
        unlink(path, missing_ok)

    monkeypatch.setattr(Path, "unlink", refusing)
    assert sft(max_steps=1).train().global_step == 1


def test_a_dry_run_needs_no_resource_module(monkeypatch):
    monkeypatch.setitem(sys.modules, "resource", None)
    monkeypatch.setattr(process, "sys", SimpleNamespace(platform="win32"))
    monkeypatch.setattr("psutil.Process.memory_info", lambda _: SimpleNamespace(peak_wset=2**31))
    assert process.peak_memory() == 2**31


@pytest.mark.parametrize(("device", "waits"), [("cuda", False), ("mps", True), ("cpu", True)])
def test_only_a_copy_to_cuda_is_not_waited_for(device, waits):
    assert moved(SimpleNamespace(to=lambda device, non_blocking: non_blocking), device) is not waits


def test_scoring_needs_no_operation_that_a_mac_lacks(trained, monkeypatch):
    from eros.model.loader import load_model

    model = load_model(trained)
    expected = tiny.log_probs(model, tiny.pairs())
    monkeypatch.setattr("eros.model.backbones.seq2seq.packs", lambda part: False)
    monkeypatch.setattr(torch.Tensor, "nonzero_static", None)
    assert torch.allclose(tiny.log_probs(model, tiny.pairs()), expected, atol=1e-4)
