import math
import re

import pytest
import tiny
import torch
import trl
from datasets import Dataset
from transformers import GPT2Config, GPT2LMHeadModel

from eros import DPOConfig, DPOTrainer, ErosError, Summarizer
from eros.training.dpo.losses import dpo_loss

# The preferred summary names the partner first. The model has learned the other.
GIVEN = [
    row | {"chosen": re.sub(r"(.+)( shares .+ with )(.+)\.", r"\3\2\1.", row["summary"]), "rejected": row["summary"]}
    for row in tiny.pairs()
]


@pytest.fixture
def dpo(trained, extractor, tmp_path):
    def build(name="dpo", rewards="fluency", rows=GIVEN, validation=None, model=trained, **options):
        settings = {"max_steps": 4, "learning_rate": 1e-3, "logging_steps": 1, "temperature": 2.0, "use_cpu": True}
        args = DPOConfig(output_dir=tmp_path / name, extractor=extractor, **settings | options)
        return DPOTrainer(model, rewards, args, rows, validation)

    return build


def length(completions):
    return [len(text) for text in completions]


@pytest.mark.parametrize(
    ("kinds", "weights"), [(["sigmoid"], None), (["hinge"], None), (["ipo"], None), (["sigmoid", "sft"], [0.8, 0.3])]
)
def test_the_loss_is_trls(kinds, weights, tmp_path):
    words = tiny.tokenizer("bart")
    torch.manual_seed(0)
    shape = GPT2Config(vocab_size=len(words), n_embd=16, n_layer=1, n_head=2, initializer_range=0.3)
    policy, reference = GPT2LMHeadModel(shape).eval(), GPT2LMHeadModel(shape).eval()
    args = trl.DPOConfig(
        tmp_path, loss_type=kinds, loss_weights=weights, beta=0.3, use_cpu=True, bf16=False, report_to=[]
    )
    rows = [{"prompt": row["document"], "chosen": f" {row['chosen']}", "rejected": " it is"} for row in GIVEN[:3]]
    theirs = trl.DPOTrainer(policy, reference, args, train_dataset=Dataset.from_list(rows), processing_class=words)
    batch = theirs.data_collator(list(theirs.train_dataset))
    ids, mask = batch["input_ids"], batch["completion_mask"][:, 1:]

    def log_probs(model):
        each = model(ids).logits[:, :-1].log_softmax(2).gather(2, ids[:, 1:, None])[..., 0]
        return (each * mask).sum(1).view(2, -1)

    lengths = mask.sum(1).view(2, -1)
    ours = dpo_loss(kinds, weights, log_probs(policy), log_probs(reference), lengths, 0.3, [3, lengths[0].sum()])
    assert ours.item() == pytest.approx(theirs.compute_loss(policy.eval(), batch).item(), rel=1e-4)


@pytest.mark.parametrize("options", [{}, {"use_peft": True, "learning_rate": 1e-2}], ids=["all", "lora"])
def test_it_learns_the_given_preference_over_copies(dpo, tmp_path, options):
    trainer = dpo(**{"max_steps": 60, "learning_rate": 3e-3, "loss_type": ["sigmoid", "sft"]} | options)
    trainer.train()
    assert all(max(pair.chosen) >= trainer.model.vocabulary.size for pair in trainer.train_dataset)
    written = Summarizer.from_pretrained(tmp_path / "dpo")([row["document"] for row in GIVEN])
    assert sum(text == row["chosen"] for text, row in zip(written, GIVEN, strict=True)) >= 6


def made(trainer):
    return trainer.pairs.for_run(trainer.setup.model, trainer.state, None)


def test_sampled_pairs_are_ranked_by_the_rewards_and_the_first_loss_is_log_2(dpo, tmp_path):
    trainer = dpo(
        rewards=length, rows=tiny.pairs(), validation=tiny.unseen(tiny.pairs(2)), missing_eos_penalty=0, max_steps=8
    )
    trainer.train()
    assert len(trainer.train_dataset) >= 6
    for pair in trainer.train_dataset:
        names = trainer.pairs.documents[pair.row].source.names
        chosen, rejected = (trainer.model.vocabulary.render(taken, names)[0] for taken in (pair.chosen, pair.rejected))
        assert len(chosen) > len(rejected)
    first, *_, last = tiny.read_steps(tmp_path / "dpo/metrics.jsonl")
    assert first["loss"] == pytest.approx(math.log(2), abs=1e-4)
    assert last["rewards/accuracies"] == 1 and last["eval_rewards/length"] == last["eval_reward"] > 0


def test_a_resumed_run_equals_an_unbroken_one_and_scores_nothing_again(dpo, tmp_path):
    def unused(completions):
        raise AssertionError

    options = {"rows": tiny.pairs(), "save_steps": 2, "per_device_train_batch_size": 3, "save_total_limit": 5}
    dpo("whole", length, **options).train()
    dpo("rest", unused, **options).train(tmp_path / "whole/checkpoint-2")
    assert tiny.distance(tmp_path / "whole", tmp_path / "rest") == 0
    with pytest.raises(ErosError, match="made with another train_file"):
        dpo("other", unused, **options | {"rows": tiny.pairs(7)}).train(tmp_path / "whole/checkpoint-2")


def test_rows_that_give_no_pair_are_counted_or_refused(dpo, caplog, tmp_path):
    dpo(rows=[*GIVEN, GIVEN[0] | {"chosen": GIVEN[0]["rejected"]}], max_steps=1).train()
    assert "1 of 9 documents give no pair" in caplog.text
    with pytest.raises(ErosError, match="none of the 8 documents gives a pair: their samples all score alike"):
        dpo("flat", lambda completions: [1] * len(completions), tiny.pairs(), missing_eos_penalty=0).train()
    assert not list(tmp_path.glob("flat/*"))


def test_pairs_under_other_names_and_half_a_pair(dpo, caplog):
    rows = [{"document": row["document"], "correction": row["chosen"], "prediction": row["rejected"]} for row in GIVEN]
    renamed = dpo(rows=rows, chosen_column="correction", rejected_column="prediction")
    assert made(renamed) == made(dpo()) != []
    assert made(dpo("unnamed", rows=rows)) == made(renamed)
    dpo("unused", rows=[row | {"correction": "Other."} for row in GIVEN])
    assert "`correction` is not used" in caplog.text
    with pytest.raises(ErosError, match=r"no column 'rejected'.*--rejected_column"):
        dpo(rows=rows, chosen_column="correction")
    with pytest.raises(ErosError, match="'chosen' is blank"):
        dpo(rows=[GIVEN[0] | {"chosen": " "}])


def test_a_pair_given_as_chats_is_read_as_its_texts(dpo):
    roles = ("chosen", "rejected")
    chats = [row | {name: [{"role": "assistant", "content": row[name]}] for name in roles} for row in GIVEN]
    assert made(dpo("chats", rows=chats)) == made(dpo()) != []


def as_conversations(row):
    asked = [{"role": "system", "content": "Be brief."}, {"role": "user", "content": row["document"]}]
    return {name: [*asked, {"role": "assistant", "content": row[name]}] for name in ("chosen", "rejected")}


@pytest.mark.parametrize("family", ["bart", "chat"])
def test_a_model_without_a_head_trains_on_pairs_of_whole_conversations(dpo, tmp_path, request, family):
    model = request.getfixturevalue(family)
    rows, held_out = (list(map(as_conversations, table)) for table in (GIVEN, tiny.unseen(GIVEN[:2])))
    trainer = dpo(model=model, rows=rows, validation=held_out, max_steps=1, max_target_length=20)
    trainer.train()
    assert trainer.pairs.pairs == made(dpo("flat", model=model, max_target_length=20))
    assert [row.example.document for row in trainer.pairs.documents] == [row["document"] for row in GIVEN]
    first_loss = next(row["loss"] for row in tiny.read_steps(tmp_path / "dpo/metrics.jsonl") if "loss" in row)
    assert first_loss == pytest.approx(math.log(2), abs=1e-3)
