"""Makes a release's fixtures, and says what it gets from them. With that release on PYTHONPATH, and tests/ after it:

    python tests/promises/formats.py tests/promises/stored/NAME.json sft lora ppo eepd picker checker checker2 dpo

`chat chat_grpo chat_dpo` take a file of their own. A stored file is never made again: a later release must get the
same from it.
"""

import json
import sys
import tempfile
from pathlib import Path

import tiny
from folders import describe, rebuild

from eros import (
    CheckerConfig,
    CheckerTrainer,
    DPOConfig,
    DPOTrainer,
    ExtractorConfig,
    ExtractorTrainer,
    PPOConfig,
    PPOTrainer,
    SFTConfig,
    SFTTrainer,
    Summarizer,
)
from eros.model.settings import ModelSettings
from eros_extraction.loader import load_extractor
from eros_rewards.claims.entailment import load_entailment_model
from recipes.checker_data.train import MarkingTrainer

COMMON = {"per_device_train_batch_size": 3, "learning_rate": 1e-2, "logging_steps": 1, "use_cpu": True}
COMMON |= {"max_steps": 5, "save_steps": 2, "lr_scheduler_type": "linear"}
MIXED = (
    "# Who we are\n\nAcme, e.g. Dr. Lee, runs this site. We collect:##your name;##your email, and where\nyou are. "
    "We sell no data! 我们收集数据。it is kept . we delete it when you ask us to. Do you agree? We collect your name."
)


def trainer(name, root):
    """Each starts from a fixture that comes before it."""
    common = COMMON | {"output_dir": root / f"{name}-run"}
    if name == "eepd":
        args = ExtractorConfig(model_name_or_path=root / "encoder", max_span_words=3, **common)
        return ExtractorTrainer(args=args, train_dataset=tiny.labeled(12))
    if name.startswith("checker"):
        common |= {"name_penalty": 1.5} if name == "checker2" else {}
        common |= {"sentence_encoder": str(root / "encoder")} if name == "checker3" else {}
        common |= {"eval_steps": 2} if name in ("checker3", "checker4") else {}
        start, extractor = tiny.save_nli(root / "nli"), tiny.save_extractor(root / "tagger")
        args = CheckerConfig(model_name_or_path=start, extractor=extractor, **common)
        validation = tiny.unseen(tiny.judged(8)) if name == "checker3" else None
        if name == "checker4":
            rows = [row | {"evidence_sentences": row["document"], "wrong_words": "never"} for row in tiny.judged()]
            return MarkingTrainer(args=args, train_dataset=rows, eval_dataset=tiny.unseen(tiny.judged(8)))
        return CheckerTrainer(args=args, train_dataset=tiny.judged(), eval_dataset=validation)
    if name == "dpo":
        rows = [row | {"chosen": row["summary"], "rejected": row["document"][17:40]} for row in tiny.pairs()]
        return DPOTrainer(root / "sft", "fluency", DPOConfig(**common), rows)
    if name == "chat":
        options = {"prompt": "say {document} now", "use_peft": True, "lora_r": 2, "lora_dropout": 0.0}
        args = SFTConfig(extractor=tiny.save_extractor(root / "tagger"), max_target_length=12, **common | options)
        return SFTTrainer(root / "llama", args, tiny.pairs())
    if name == "chat_grpo":
        args = PPOConfig(use_peft=True, lora_r=2, num_generations=2, temperature=2.0, **common)
        return PPOTrainer(root / "chat", "rouge_l", args, tiny.pairs())
    if name == "chat_dpo":
        rows = [row | {"chosen": row["summary"], "rejected": row["document"][17:40]} for row in tiny.pairs()]
        return DPOTrainer(root / "chat", "fluency", DPOConfig(use_peft=True, lora_r=2, **common), rows)
    if name == "ppo":
        args = PPOConfig(target_kl=0.01, horizon=10, **common)
        return PPOTrainer(root / "sft", tiny.PAPERS_REWARDS, args, tiny.pairs())
    options = {"copy_head": "paper", "use_peft": True, "lora_r": 2, "lora_dropout": 0.0} if name == "lora" else {}
    options |= {"pick_ratio": 1.5} if name == "picker" else {}
    args = SFTConfig(
        extractor=tiny.save_extractor(root / "tagger"), relevance_weight=0.3, max_target_length=12, **common | options
    )
    return SFTTrainer(root / "bart", args, tiny.pairs())


def observe(name, root):
    """What the checkpoint gives as a model, and what a run that resumes from it logs."""
    documents = [row["document"] for row in tiny.pairs(2)]
    if name == "eepd":
        output = [[entity.text, entity.label] for entity in load_extractor(f"eepd:{root / name}")(documents)[0]]
    elif name.startswith("checker"):
        model = load_entailment_model(str(root / name))
        output = [model.settings.threshold, *(round(p, 3) for p in tiny.probabilities(model, documents, ["a", "b"]))]
        output += [model.settings.name_penalty] if name == "checker2" else []
        output += list(vars(model.settings.calibration).values()) if name == "checker3" else []
        if name == "checker4":
            [judged] = model.judgements(["#Person1# pays."], ["#Person1# never pays."])
            output += [model.settings.fail_inventions, list(judged.evidence), list(judged.wrong)]
    else:
        rows = [summary.to_dict() for summary in Summarizer.from_pretrained(root / name)(documents)]
        output = [{field: row[field] for field in ("prediction", "entities")} for row in rows]
    if name == "picker":
        output += [
            list(span) for words in (9, 20, 35) for span in ModelSettings.read(root / name).picker.pick(MIXED, words)
        ]
    resumed = trainer(name, root)
    resumed.train(resume_from_checkpoint=root / name)
    rows = tiny.read_steps(root / f"{name}-run/metrics.jsonl")
    # Which summaries PPO samples is no promise, so of its steps only what the checkpoint decides is kept.
    logged = [rows[2]["objective/kl_coef"], rows[-1]["epoch"]] if name == "ppo" else [row["loss"] for row in rows]
    return {"output": output, "logged": logged + [row["learning_rate"] for row in rows]}


def main(out, names, made, used):
    tiny.save_model(made / "bart")
    config = tiny.save_encoder(made / "encoder") / "config.json"
    config.write_text(
        json.dumps(json.loads(config.read_text()) | {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0})
    )
    tiny.save_chat_model(made / "llama", num_hidden_layers=1)
    starts = ["llama"] if names[0] == "chat" else ["bart", "encoder"]  # A file holds one tokenizer.
    files = {name: describe(made / name, made) for name in starts}
    for name in (*starts, *names):
        if name not in files:
            run = trainer(name, made)
            if name == "eepd":
                run.model.settings.threshold = 0.1  # So that it finds something.
            run.train()
            files[name] = describe(made / f"{name}-run/checkpoint-2", made)
        for root in (made, used):
            rebuild(files[name], root / name)
    observed = {name: observe(name, used) for name in names}
    tokenizers = {content for folder in files.values() for name, content in folder.items() if name == "tokenizer.json"}
    [tokenizer] = tokenizers
    lines = [
        f"{json.dumps(f'{name}/{file}')}: {json.dumps(content)}"
        for name, folder in files.items()
        for file, content in folder.items()
        if file != "tokenizer.json"
    ]
    lines += [f'"tokenizer.json": {json.dumps(tokenizer)}', f'"observed": {json.dumps(observed)}']
    out.write_text("{\n" + ",\n".join(lines) + "\n}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(Path(sys.argv[1]), sys.argv[2:], Path(scratch, "made"), Path(scratch, "used"))
