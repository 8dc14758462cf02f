"""The options that the trainers of summarizers share."""

from dataclasses import dataclass, replace

from eros.data.columns import Columns
from eros.limits import at_least
from eros.training.config import RunConfig, option
from eros_extraction.loader import DEFAULT_EXTRACTOR, SPEC_FORMS


@dataclass
class SummarizerConfig(RunConfig):
    model_revision: str | None = option(None, "Of a model on the Hub: a branch, a tag or a commit.")
    summary_column: str | None = option(None, "Found unaided for the usual names.")
    extractor: str | None = option(None, f"{SPEC_FORMS}. Default: the model's, or {DEFAULT_EXTRACTOR}.")
    max_source_length: int | None = option(
        None, "Tokens read of each document, up to 32768, in windows. Default: the model's own."
    )
    max_target_length: int | None = option(
        None, "Most tokens in a summary. Default: enough for the longest reference (SFT), or else the model's."
    )
    dataset_num_proc: int | None = option(
        None, "Processes that tag documents ahead. Default: up to 8 beside a GPU, else 0."
    )
    freeze_encoder: bool = option(False, "Freeze the encoder and embeddings, and encode each document once.")
    encoder_cache_gb: float = option(4.0, "Memory for a frozen encoder's states.")
    generation_num_beams: int | None = option(None, "For validation and the saved model. Default: the model's.")
    generation_no_repeat_ngram_size: int | None = option(None, "Likewise. 0 allows repeats.")
    generation_length_penalty: float | None = option(None, "Likewise. Higher favors longer beams.")
    generation_min_length: int | None = option(None, "Likewise: the fewest tokens in a summary. Default: none.")
    prompt: str | None = option(None, "A chat model's instruction, which is saved with it. It may hold {document}.")
    trl_options: dict | None = option(None, "TRL's own options, for a chat model. Each is also a flag, and a key.")

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, 1, "generation_num_beams")
        at_least(
            self, 0, "dataset_num_proc", "encoder_cache_gb", "generation_no_repeat_ngram_size", "generation_min_length"
        )

    @property
    def columns(self) -> Columns:
        return replace(super().columns, summary=self.summary_column)
