import pytest
import tiny
import torch

from eros.generation import beam_search
from eros.generation.options import Decoding

ROWS = [{"document": " and ".join(tiny.NAMES[: 1 + at])} for at in range(4)]
LENGTHS = [9, 2, 14, 5]


def search(model, monkeypatch, early_stopping, drops_documents):
    """Each document's end becomes likely at its own length. Return the hypotheses, and the rows of each pass."""
    sources, _ = tiny.batches(model, ROWS, copies=model.head is not None)
    generation = Decoding(num_beams=3, max_target_length=30, no_repeat_ngram_size=2).applied_to(model)
    generation.early_stopping = early_stopping
    forward = beam_search._GenerationAdapter.forward
    passes = []

    def ending(adapter, decoder_input_ids, cache, encoder_outputs=None, attention_mask=None, **kwargs):
        output = forward(adapter, decoder_input_ids, cache)
        passes.append(len(adapter.batch.rows))
        is_due = torch.tensor(LENGTHS).repeat_interleave(3) < decoder_input_ids.shape[1]
        output.logits[:, 0, model.vocabulary.end_id] = output.logits[:, 0].amax(1) + torch.where(is_due, 0.01, -99.0)
        return output

    with monkeypatch.context() as patched:
        patched.setattr(beam_search._GenerationAdapter, "forward", ending)
        if not drops_documents:  # transformers' own rule ends the search.
            patched.delattr(beam_search._GenerationAdapter, "_beam_search_has_unfinished_sequences")
            patched.setattr(beam_search._GenerationAdapter, "ended", torch.zeros(len(ROWS), dtype=bool), raising=False)
        documents = [row["document"] for row in ROWS]
        return beam_search.generate(model, model.encode(sources), documents, generation, (), 3), passes


@pytest.mark.parametrize(("packs", "early_stopping"), [(True, True), (True, False), (False, True), (False, False)])
@pytest.mark.parametrize(
    ("family", "head"), [("bart", "mixture"), ("bart", "paper"), ("t5", "mixture"), ("pegasus", "none")]
)
def test_a_finished_document_leaves_the_batch_and_no_hypothesis_changes(
    models, extractor, monkeypatch, family, head, packs, early_stopping
):
    monkeypatch.setattr("eros.model.backbones.seq2seq.packs", lambda decoder: packs)
    model = tiny.with_head(models[family], extractor, head)
    expected, all_rows = search(model, monkeypatch, early_stopping, drops_documents=False)
    found, rows = search(model, monkeypatch, early_stopping, drops_documents=True)
    assert found == expected
    assert set(all_rows) == {12}
    assert rows[-1] == 3
