"""The options of stage one."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from eros.limits import at_least, between, one_of
from eros.model.heads.copy import COPY_HEADS
from eros.training.config import option
from eros.training.summarizer_config import SummarizerConfig

_FROZEN_LEARNING_RATE = 1e-4


@dataclass
class SFTConfig(SummarizerConfig):
    """Fine-tune a copy-augmented encoder-decoder, or a chat model, on documents and reference summaries."""

    DEFAULT_LEARNING_RATE: ClassVar[float] = 5e-5
    FREEZES_ON_A_CPU: ClassVar[bool] = True
    HEAD_LEARNING_RATE_CAP: ClassVar[float] = 1e-3
    LATE_DEFAULTS: ClassVar[Mapping[str, Any]] = {
        **SummarizerConfig.LATE_DEFAULTS,
        "num_train_epochs": 2.0,
        "warmup_steps": 0,
        "copy_head": "mixture",
        "ce_weight": 0.3,
        "tp_reduction": "token",
        "unlikelihood_weight": 1.0,
        "repair_references": True,
    }
    KEPT_ON_RESUME: ClassVar[Mapping[str, Any]] = {
        **SummarizerConfig.KEPT_ON_RESUME,
        "num_train_epochs": None,
        "warmup_steps": None,
        "ce_weight": 0.5,
        "tp_reduction": "mean",
        "unlikelihood_weight": 0.0,
        "repair_references": False,
        "generation_encoder_repetition_penalty": 1.0,
        "generation_word_repetition_penalty": 0.0,
    }
    TRL_CONFIGS: ClassVar[tuple[str, ...]] = ("SFTConfig",)
    SEARCHABLE: ClassVar[str] = "ce_weight backbone_weight unlikelihood_weight relevance_weight tp_reduction"

    output_dir: str = option("runs/sft", "Where the model, its checkpoints and its logs go.")
    num_train_epochs: float = option(None, "Passes over the rows, unless max_steps is given. A small table gets more.")
    warmup_steps: float = option(None, "Steps of a rising rate. Below 1, a share of the run. Default: a twelfth.")
    logging_steps: float = option(10, "Steps between logs. Below 1, a share of the run.")
    eval_on_start: bool = option(True, "Validate the untrained model too, as the baseline.")
    metric_for_best_model: str = option("rougeL", "The validation score that picks the best checkpoint.")
    copy_head: str = option(None, "mixture (ours; the default), paper (SpanCopy's own) or none (a chat model's).")
    ce_weight: float = option(None, "The lambda of lambda * CE + (1 - lambda) * the entity penalty, which 1 turns off.")
    backbone_weight: float = option(
        0.5, "The share of CE that is the backbone's own, which keeps it a summarizer without its mixture head."
    )
    unlikelihood_weight: float = option(
        None, "In the entity penalty, the weight of beginning a name or a number that the source lacks."
    )
    relevance_weight: float = option(0.0, "The beta of Global Relevance's loss. 0 turns it off.")
    tp_reduction: str = option(
        None, "TP's sum is divided by the tokens, as CE's is (token); by a row's entities (mean); or not (sum)."
    )
    tp_supported_only: bool = option(True, "Leave out of the penalty the entities that the source lacks.")
    repair_references: bool = option(
        None, "Cut or drop what a training reference names and its source lacks, or else take the loss off it."
    )
    pick_ratio: float | None = option(
        None,
        "Learn to pick a document's sentences, this many times a reference's words, and read only those. "
        "0 reads all. Default: as the model does.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self, "copy_head", tuple(COPY_HEADS))
        one_of(self, "tp_reduction", ("token", "mean", "sum"))
        at_least(self, 0, "pick_ratio", "unlikelihood_weight")
        between(self, 0, 1, "ce_weight", "backbone_weight", "relevance_weight")

    def default_learning_rate(self) -> float:
        return _FROZEN_LEARNING_RATE if self.freeze_encoder and not self.use_peft else super().default_learning_rate()
