"""Time a step of eros's SFT beside one of a stock `Seq2SeqTrainer`.

Both train all of one model's weights in fp32, on the same batches of 8 rows, each in a new process. eros also trains
its copy head, with its entity penalty. The first step allocates memory, and is not timed.
"""

import tempfile
import time
from pathlib import Path
from typing import Any

from transformers import (
    AutoConfig,
    AutoModelForSeq2SeqLM,
    AutoTokenizer,
    DataCollatorForSeq2Seq,
    PrinterCallback,
    Seq2SeqTrainer,
    Seq2SeqTrainingArguments,
    TrainerCallback,
)

from benchmarks.speed.flops import bart_flops, side_by_side
from benchmarks.speed.timing import DEFAULT_MODEL, Figures, first_examples, in_new_process
from eros import SFTConfig, SFTTrainer
from eros.process import use_mmap_for_tensors

BATCH = 8
STEPS = 3


def measure(file: Path, name: str = DEFAULT_MODEL) -> Figures:
    examples = first_examples(file, STEPS * BATCH)
    rows = [{"document": example.document, "summary": example.summary} for example in examples]
    seconds = {}
    for side, train in (("stock", _train_stock), ("eros", _train_eros)):
        with tempfile.TemporaryDirectory() as folder:
            options = {"output_dir": folder, "max_steps": STEPS, "save_strategy": "no", "disable_tqdm": True}
            options |= {"use_cpu": True, "bf16": False}
            seconds[side] = in_new_process(train, name, rows, options, as_eros=side == "eros") / (STEPS - 1)
    return side_by_side(seconds["stock"], seconds["eros"], needed_flops(name, rows) / STEPS)


class Stopwatch(TrainerCallback):
    def __init__(self) -> None:
        self.ends: list[float] = []

    def on_step_end(self, *event: Any, **more: Any) -> None:
        self.ends.append(time.perf_counter())


def _train_eros(name: str, rows: list[dict[str, Any]], options: dict[str, Any]) -> float:
    use_mmap_for_tensors()
    watch = Stopwatch()
    same_work: dict[str, Any] = {"freeze_encoder": False, "checker": "none", "eval_strategy": "no", "pick_ratio": 0}
    SFTTrainer(name, SFTConfig(**options, **same_work), rows, callbacks=[watch]).train()
    return watch.ends[-1] - watch.ends[0]


def _train_stock(name: str, rows: list[dict[str, Any]], options: dict[str, Any]) -> float:
    tokenizer = AutoTokenizer.from_pretrained(name)
    model = AutoModelForSeq2SeqLM.from_pretrained(name)
    limit = {"truncation": True, "max_length": model.config.max_position_embeddings}
    trainer = Seq2SeqTrainer(
        model,
        Seq2SeqTrainingArguments(**options),
        DataCollatorForSeq2Seq(tokenizer, model),
        [tokenizer(row["document"], text_target=row["summary"], **limit) for row in rows],
        callbacks=[watch := Stopwatch()],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return watch.ends[-1] - watch.ends[0]


def needed_flops(name: str, rows: list[dict[str, Any]]) -> float:
    """Count the operations in the matmuls of a BART's forward and backward pass, without padding."""
    tokenizer = AutoTokenizer.from_pretrained(name)
    config = AutoConfig.from_pretrained(name)
    total = 0
    for row in rows:
        source, target = (len(tokenizer.encode(row[key], verbose=False)) for key in ("document", "summary"))
        total += sum(bart_flops(config, min(source, config.max_position_embeddings), target))
    return 3 * total
