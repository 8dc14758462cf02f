import math
from itertools import compress
from types import SimpleNamespace

import pytest
import tiny
import torch

from eros import ErosError
from eros.model.absent_names import AbsentNames

DOCUMENT = "this policy says that Acme collects your email."


@pytest.mark.parametrize("family", tiny.FAMILIES)
def test_a_token_is_absent_if_it_could_begin_a_name_or_number_that_its_own_row_lacks(models, extractor, family):
    model = tiny.with_head(models[family], extractor)
    rows = [{"document": text, "summary": "a"} for text in ("Acme has 2 cobalt Fathom.", "it has two Halcyon.")]
    absent = AbsentNames(model.vocabulary)(tiny.batches(model, rows)[0])

    def lacks(text):
        return absent[:, model.vocabulary.tokenize(text)[0]].any(1).tolist()

    assert [lacks(" Acme"), lacks(" Fathom"), lacks(" Halcyon")] == [[False, True], [False, True], [True, False]]
    assert [lacks("7"), lacks("$"), lacks(" shares email.")] == [[True, True], [True, True], [False, False]]
    assert lacks("2")[0] is False


@pytest.mark.parametrize("copy_head", ["mixture", "paper", "none"])
@pytest.mark.parametrize("repair", [False, True])
def test_the_term_is_that_of_each_step_of_decoding_and_spares_only_a_trained_label(sft, copy_head, repair):
    rows = [{"document": DOCUMENT, "summary": "Acme shares email with Cobalt."}]
    options = {"copy_head": copy_head, "repair_references": repair, "ce_weight": 0.7, "unlikelihood_weight": 3.0}
    trainer = sft(rows=rows, max_steps=1, learning_rate=0.0, **options)
    trainer.train()
    model, batch = trainer.model.eval(), trainer.data_collator([trainer.train_dataset[0]])
    [absent], memory = AbsentNames(model.vocabulary)(batch["sources"]), model.encode(batch["sources"])
    [labels], [trained], total = batch["targets"].actions.tolist(), batch["targets"].trained.tolist(), 0.0
    for at, label in enumerate(labels):
        [probabilities] = model.step(torch.tensor([model.opening + labels[:at]]), memory, None)[0].exp().tolist()
        negatives = set(absent.nonzero()[:, 0].tolist()) - ({label} if trained[at] else set())
        total -= math.log(1 - sum(probabilities[token] for token in negatives))
    logs = trainer.state.log_history[0]
    assert all(trained) != repair
    assert logs["loss/unlikelihood"] == pytest.approx(total / sum(trained), rel=1e-4)
    expected = 0.7 * logs["loss/ce"] + 0.3 * (logs["loss/tp"] + 3 * logs["loss/unlikelihood"])
    assert logs["loss"] == pytest.approx(expected, rel=1e-5)


def test_it_teaches_a_model_not_to_invent_the_name_that_a_reference_does(sft, trained):
    rows = [{"document": DOCUMENT, "summary": "Acme shares email with Dunmore."}]

    def probability(weight):
        trainer = sft(f"run{weight}", model=trained, rows=rows, repair_references=True, unlikelihood_weight=weight)
        trainer.train()
        batch, [(start, _)] = trainer.data_collator([trainer.train_dataset[0]]), trainer.train_dataset[0].target.masked
        negatives = AbsentNames(trainer.model.vocabulary)(batch["sources"])
        scored = trainer.model.eval()(batch["sources"], batch["targets"].actions, negatives=negatives)
        return (scored.negative_mass + scored.log_probs.exp())[0, start].item()

    assert probability(4.0) < probability(0.0) / 2


def test_a_chat_model_trains_without_it_and_refuses_it(sft, chat):
    assert sft(model=chat).args.unlikelihood_weight == 0
    with pytest.raises(ErosError, match=r"unlikelihood_weight .* chat model"):
        sft("other", model=chat, unlikelihood_weight=1.0)


@pytest.mark.parametrize(
    ("source", "lacking"),
    [
        (["Fis", "her"], ["She", "her", "He", "his", "May", "US", "Two", "Sheila"]),
        ([" her", " may", " 2"], ["He", "his", "US", "Sheila"]),
    ],
)
def test_a_sentences_first_word_is_no_name_but_a_pronoun_needs_its_sex_in_the_source(source, lacking):
    words = ["The", "No", "They", "She", "her", "He", "his", "May", "US", "Two", "Sheila"]
    vocabulary = SimpleNamespace(pieces=[*(f" {word}" for word in words), *source, ""], end_id=-1)
    ids = torch.arange(len(source))[None] + len(words)
    [absent] = AbsentNames(vocabulary)(SimpleNamespace(ids=ids, spellings=ids[:, :0]))
    assert list(compress(words, absent)) == lacking
