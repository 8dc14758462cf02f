import numpy as np
import pytest
import tiny
import torch

from eros.generation import copy_ahead
from eros.generation.beam_search import generate
from eros.generation.copy_ahead import continuation
from eros.generation.options import Decoding
from eros.model.loader import load_model

DOCUMENT = " and ".join(tiny.NAMES * 2)


def test_the_guess_follows_the_longest_match_and_is_short_after_a_short_one():
    source = np.array([1, 2, 3, 4, 50, 9, 1, 2, 3, 4, 60, 61])
    assert continuation(source, [7, 9, 1, 2, 3, 4]) == [60, 61]
    assert continuation(source, [7, 1, 2, 3, 4])[:2] == [50, 9]
    assert continuation(source, [7, 4]) == [50, 9, 1]
    assert continuation(source, [7]) == continuation(source[:0], [7]) == []


def write(model, passes, looks_ahead, **options):
    [row] = tiny.prepared(model, [{"document": DOCUMENT}])
    sources, _ = tiny.batches(model, [{"document": DOCUMENT}], copies=model.head is not None)
    generation = Decoding(num_beams=1, min_target_length=20, max_target_length=20, **options).applied_to(model)
    memory = model.eval().encode(sources)
    hook = model.backbone.pretrained.get_decoder().register_forward_hook(lambda *_: passes.append(1))
    torch.manual_seed(0)
    [actions] = generate(model, memory, [DOCUMENT], generation, sources=[row.source] if looks_ahead else ())
    hook.remove()
    return actions


@pytest.mark.parametrize("do_sample", [False, True])
@pytest.mark.parametrize(
    ("family", "head"), [("bart", "mixture"), ("bart", "paper"), ("t5", "mixture"), ("pegasus", "none"), ("chat", "")]
)
def test_guesses_save_passes_and_change_no_action(models, chat, extractor, monkeypatch, family, head, do_sample):
    model = load_model(chat) if family == "chat" else tiny.with_head(models[family], extractor, head)
    plain_passes, passes, inputs = [], [], []
    decode = model.decode
    monkeypatch.setattr(model, "decode", lambda new, *more: inputs.extend(new[0].tolist()) or decode(new, *more))
    expected = write(model, plain_passes, False, do_sample=do_sample)
    known = list(inputs)
    # Each guess is right for three tokens, and then wrong.
    monkeypatch.setattr(copy_ahead, "continuation", lambda _, written: [*known[len(written) :][:3], 5, 5, 5])
    assert write(model, passes, True, do_sample=do_sample) == expected
    assert len(passes) < len(plain_passes) / 2
