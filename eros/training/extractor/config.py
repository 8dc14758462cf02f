"""The options of the extractor's training."""

from dataclasses import dataclass

from eros.limits import at_least, between, positive
from eros.training.config import RunConfig, option
from eros_extraction.errors import ErosError


@dataclass
class ExtractorConfig(RunConfig):
    """Train an EEPD entity extractor on labeled spans. The labels are those of the data."""

    model_name_or_path: str = option("FacebookAI/roberta-base", "A pretrained encoder: Hub name or folder.")
    output_dir: str = option("runs/eepd", "Where the extractor, its checkpoints and its logs go.")
    per_device_train_batch_size: int = option(16, "Sentences per step and process. The processes share the default.")
    learning_rate: float = option(5e-5, "The default is ten times as high with LoRA.")
    warmup_steps: float = option(0.1, "Steps of warm-up. Below 1, a share of the run.")
    logging_steps: float = option(25, "Steps between logs. Below 1, a share of the run.")
    metric_for_best_model: str = option("f1", "The validation score that picks the best checkpoint.")
    max_span_words: int = option(16, "The longest span that can be found. Each punctuation mark counts as a word.")
    binary_weight: float = option(0.3, "The alpha of the binary loss. The label loss has what the other two leave.")
    contrastive_weight: float = option(0.1, "The alpha of the contrastive loss.")
    class_weight_power: float = option(0.0, "A label weighs its count to minus this power. At 1 all weigh the same.")
    empty_sentence_share: float = option(1.0, "The share of sentences without entities that each epoch draws.")
    freeze_embeddings: bool = option(False, "Leave the word embeddings as they are, which speeds up a CPU run.")

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, 1, "max_span_words")
        positive(self, "empty_sentence_share")
        between(self, 0, 1, "binary_weight", "contrastive_weight", "class_weight_power", "empty_sentence_share")
        if self.binary_weight + self.contrastive_weight >= 1:
            raise ErosError(
                "binary_weight and contrastive_weight leave no weight for the labels. Keep their sum below 1."
            )
