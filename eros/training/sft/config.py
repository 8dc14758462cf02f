"""The options of stage one."""

from dataclasses import dataclass
from typing import ClassVar

from eros.limits import at_least, between, one_of, positive
from eros.model.heads.copy import COPY_HEADS
from eros.training.config import SummarizerConfig, option


@dataclass
class SFTConfig(SummarizerConfig):
    """Fine-tune a copy-augmented encoder-decoder, or a chat model, on documents and reference summaries."""

    TRL_CONFIGS: ClassVar[tuple[str, ...]] = ("SFTConfig",)

    model_name_or_path: str = option(
        "facebook/bart-large-cnn",
        "A BART, T5, PEGASUS or chat model: Hub name or folder. For transcripts the default is google/flan-t5-large.",
    )
    source_prefix: str | None = option(None, "An encoder-decoder reads this before each document. Default: its own.")
    name_speakers: bool = option(True, "Have a T5 read numbered speakers, such as #Person1#, as first names.")
    data: str | None = option(None, "The table or folder with the documents, if train_file has only predictions.")
    output_dir: str = option("runs/sft", "Where the model, its checkpoints and its logs go.")
    learning_rate: float = option(5e-5, "The default is 1e-4 with a frozen encoder, and 5e-4 with LoRA.")
    num_train_epochs: float = option(2.0, "Passes over the rows, unless max_steps is given. More below 240 rows.")
    warmup_steps: float = option(0, "Steps of a rising rate. Below 1, a share of the run. Default: a twelfth of it.")
    logging_steps: float = option(10, "Steps between logs. Below 1, a share of the run.")
    eval_on_start: bool = option(True, "Validate the untrained model too, as the baseline.")
    metric_for_best_model: str = option("rougeL", "The validation score that picks the best checkpoint.")
    adapter_weight: float = option(
        1.0, "The share of the trained LoRA adapter that is validated and saved. Default: 0.5 above 600M weights."
    )
    copy_head: str = option("mixture", "mixture (ours), paper (SpanCopy's own) or none, which a chat model has.")
    ce_weight: float = option(0.3, "The lambda in lambda * CE + (1 - lambda) * the entity penalty. 1 is CE alone.")
    backbone_weight: float = option(0.5, "The share of CE that trains the backbone to work without its mixture head.")
    unlikelihood_weight: float = option(
        1.0, "The penalty's weight on beginning a name or number that the source lacks."
    )
    relevance_weight: float = option(0.0, "The beta of Global Relevance's loss. 0 turns it off.")
    tp_reduction: str = option(
        "token", "Divide TP's sum by the tokens (token), by a row's entities (mean), or not (sum)."
    )
    tp_supported_only: bool = option(True, "Leave out of the penalty the entities that the source lacks.")
    repair_references: bool = option(
        True, "Shorten, drop or mask what a training reference names and its source lacks."
    )
    check_references: bool = option(
        True, "Mask the references' sentences that fail the checker or hedge. Default: as repair_references."
    )
    pick_ratio: float | None = option(
        None,
        "Learn to pick a document's sentences, this many times a reference's words, and read only those. "
        "0 reads every sentence. Default: the model's own, or 1.5 if the references quote from long documents.",
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self, "copy_head", tuple(COPY_HEADS))
        one_of(self, "tp_reduction", ("token", "mean", "sum"))
        at_least(self, 0, "pick_ratio", "unlikelihood_weight")
        between(self, 0, 1, "ce_weight", "backbone_weight", "relevance_weight", "adapter_weight")
        positive(self, "adapter_weight")
