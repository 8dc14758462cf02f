"""The options that the trainers of summarizers share."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar

from eros.data.columns import Columns
from eros.limits import at_least, one_of
from eros.training.config import RunConfig, option
from eros_extraction.loader import DEFAULT_EXTRACTOR, SPEC_FORMS


@dataclass
class SummarizerConfig(RunConfig):
    LATE_DEFAULTS: ClassVar[Mapping[str, Any]] = {**RunConfig.LATE_DEFAULTS, "freeze_encoder": False}

    model_revision: str | None = option(None, "Of a model on the Hub: a branch, a tag or a commit.")
    summary_column: str | None = option(None, "Found unaided for the usual names.")
    extractor: str | None = option(None, f"{SPEC_FORMS}. Default: the model's, or {DEFAULT_EXTRACTOR}.")
    max_source_length: int | None = option(
        None, "Tokens read of each document, up to 32768, in windows. Default: the model's own."
    )
    max_target_length: int | None = option(
        None, "Most tokens in a summary. Default: enough for the longest reference (SFT), or else the model's."
    )
    dataset_num_proc: int | None = option(None, "Processes that tag documents. Default: up to 8 beside a GPU, else 0.")
    freeze_encoder: bool = option(
        None, "Freeze the encoder and embeddings, and encode each document once. Default: in a command, on a CPU."
    )
    encoder_cache_gb: float = option(4.0, "Memory for a frozen encoder's states.")
    generation_num_beams: int | None = option(None, "For validation and the saved model. Default: the model's.")
    generation_no_repeat_ngram_size: int | None = option(None, "Likewise. 0 allows repeats.")
    generation_length_penalty: float | None = option(None, "Likewise. Higher favors longer beams.")
    generation_encoder_repetition_penalty: float | None = option(
        None, "Likewise. Above 1, beams favor the source's tokens. Default: the model's, or else in SFT 1.6."
    )
    generation_word_repetition_penalty: float | None = option(
        None, "Likewise. Taken off a word that its sentence has had. Default: the model's, or else in SFT 3."
    )
    generation_min_length: int | None = option(None, "Likewise: the fewest tokens in a summary. Default: none.")
    prompt: str | None = option(None, "A chat model's instruction, which is saved with it. It may hold {document}.")
    dtype: str | None = option(
        None, "Of a chat model's weights: auto, bfloat16 or float32. Default: float32, but half under use_peft."
    )
    attn_implementation: str | None = option(None, "A chat model's attention, such as flash_attention_2.")
    load_in_4bit: bool = option(False, "Quantize a chat model's frozen weights, by bitsandbytes. It needs use_peft.")
    load_in_8bit: bool = option(False, "Likewise, to 8 bits.")
    bnb_4bit_quant_type: str = option("nf4", "nf4 or fp4.")
    use_bnb_nested_quant: bool = option(False, "Quantize the quantization's constants too.")
    trl_options: dict | None = option(None, "TRL's own options, for a chat model. Each is also a flag, and a key.")

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self, "dtype", (None, "auto", "bfloat16", "float32"))
        one_of(self, "bnb_4bit_quant_type", ("nf4", "fp4"))
        at_least(self, 1, "generation_num_beams")
        at_least(self, 0, "dataset_num_proc", "encoder_cache_gb", "generation_min_length")
        at_least(self, 0, "generation_no_repeat_ngram_size", "generation_word_repetition_penalty")

    @property
    def columns(self) -> Columns:
        return replace(super().columns, summary=self.summary_column)
