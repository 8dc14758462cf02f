"""Time TRL's side of `ppo.py`, from a job on standard input. The script runs beside TRL 0.11.4, without eros."""

import json
import os
import resource
import sys
import time
from typing import Any

import torch
from rouge_score.rouge_scorer import RougeScorer
from transformers import AutoTokenizer
from trl import AutoModelForSeq2SeqLMWithValueHead, PPOConfig, PPOTrainer, create_reference_model


def main(job: dict[str, Any]) -> None:
    torch.set_num_threads(job["threads"])
    rows = [row for row in job["rows"] for _ in range(job["group"])]
    tokenizer = AutoTokenizer.from_pretrained(job["model"])
    model = AutoModelForSeq2SeqLMWithValueHead.from_pretrained(job["model"])
    model.pretrained_model.final_logits_bias[0, tokenizer.eos_token_id] = -1e4
    reference = create_reference_model(model)
    if job["freeze_encoder"]:
        model.pretrained_model.get_encoder().requires_grad_(False)
    config = PPOConfig(
        batch_size=len(rows),
        mini_batch_size=job["minibatch"],
        gradient_accumulation_steps=job["group"],  # An update takes the same documents as ours, with their groups.
        ppo_epochs=job["epochs"],
        learning_rate=job["learning_rate"],
        max_grad_norm=1.0,
    )
    trainer = PPOTrainer(config, model, reference, tokenizer)
    scorer = RougeScorer(["rougeL"], use_stemmer=True)
    encoded = tokenizer([row["document"] for row in rows], truncation=True, max_length=job["source_tokens"])
    queries = list(map(torch.tensor, encoded["input_ids"]))
    plain_sampling = {"do_sample": True, "top_k": 0, "num_beams": 1, "no_repeat_ngram_size": 0, "early_stopping": False}

    for epochs in (1, job["epochs"]):  # The first step only allocates.
        config.ppo_epochs = epochs
        began = time.perf_counter()
        # TRL's removal of padding cuts at the first end token, with which BART starts.
        responses = trainer.generate(
            queries,
            batch_size=len(rows),
            return_prompt=False,
            remove_padding=False,
            max_new_tokens=job["new_tokens"],
            **plain_sampling,
        )
        texts = zip(rows, tokenizer.batch_decode(responses, skip_special_tokens=True), strict=True)
        scores = [torch.tensor(scorer.score(row["summary"], text)["rougeL"].fmeasure) for row, text in texts]
        trainer.step(queries, responses, scores)
    result = {
        "seconds": time.perf_counter() - began,
        "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6,
        "source_tokens": list(map(len, queries[:: job["group"]])),
        "actions": sum(len(response) - 2 for response in responses),  # Less the start token and the forced <s>.
        "trained_weights": sum(weights.numel() for weights in model.parameters() if weights.requires_grad),
    }
    print(json.dumps(result))


if __name__ == "__main__":
    os.environ["ACCELERATE_USE_CPU"] = "true"
    main(json.load(sys.stdin))
