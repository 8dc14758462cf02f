"""Time `Checker` on a table, beside its model in a transformers pipeline at the pipeline's defaults.

The pipeline is given the passages and claims that eros put to the model. eros's time also includes tagging, the search
for evidence and the citations. eros uses bf16 where the processor has it. The sides take turns on batches of rows.
"""

from pathlib import Path
from typing import Any

from transformers import pipeline

from benchmarks.speed.flops import side_by_side
from benchmarks.speed.timing import Figures, first_examples, timed, timed_as_stock
from eros import Checker
from eros_rewards.claims.entailment import load_entailment_model

ROWS = 32
ROWS_PER_TURN = 16


def measure(file: Path, name: str | None = None) -> Figures:
    examples = first_examples(file, ROWS + 1, need="prediction")
    checker = Checker(name, device="cpu")
    model = load_entailment_model(name)
    classify = pipeline("text-classification", model=model.backbone, tokenizer=model.tokenizer, device="cpu")
    config = model.backbone.config
    entails = checker.scorer.entails
    asked = list[dict[str, str]]()

    def recorded(passages: list[str], claims: list[str]) -> Any:
        asked.extend({"text": passage, "text_pair": claim} for passage, claim in zip(passages, claims, strict=True))
        return entails(passages, claims)

    def compare(turns: list[list[tuple[str, str]]]) -> Figures:
        other = eros = flops = 0.0
        for rows in turns:
            asked.clear()
            eros += timed(checker, *zip(*rows, strict=True))[1]
            other += timed_as_stock(classify, asked)[1]
            for tokens in (len(model.tokenizer(**pair).input_ids) for pair in asked):
                per_token = 8 * config.hidden_size + 4 * config.intermediate_size + 8 * tokens
                flops += config.num_hidden_layers * tokens * config.hidden_size * per_token
        return side_by_side(other, eros, flops)

    checker.scorer.entails = recorded
    *rows, single = [(example.document, example.prediction or "") for example in examples]
    compare([[("Weights are read from disk when they are first used.", "Weights are read.")]])
    turns = [rows[start : start + ROWS_PER_TURN] for start in range(0, ROWS, ROWS_PER_TURN)]
    return compare(turns) | {"one_row": compare([[single]])}
