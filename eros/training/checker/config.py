"""The options of a checker's training."""

from dataclasses import dataclass, replace

from eros.data.columns import Columns
from eros.limits import at_least
from eros.training.config import RunConfig, option
from eros_extraction.loader import DEFAULT_EXTRACTOR, SPEC_FORMS


@dataclass
class CheckerConfig(RunConfig):
    """Fine-tune a claim checker on labeled summaries, or on errors that it makes from documents alone."""

    model_name_or_path: str = option("", "An NLI model, minicheck:NAME, or a run's folder. Default: eros's checker.")
    output_dir: str = option("runs/checker", "Where the checker, its checkpoints and its logs go.")
    prediction_column: str | None = option(None, "The summaries that `faithful` labels. Default: prediction.")
    extractor: str | None = option(None, f"Finds the names to swap: {SPEC_FORMS}. Default: {DEFAULT_EXTRACTOR}.")
    num_train_epochs: float = option(1.0, "Passes over the examples, unless max_steps is given.")
    learning_rate: float = option(2e-5, "The default is ten times as high with LoRA.")
    warmup_steps: float = option(0.1, "Steps of warm-up. Below 1, a share of the run.")
    logging_steps: float = option(10, "Steps between logs. Below 1, a share of the run.")
    metric_for_best_model: str = option("auc", "The validation score that picks the best checkpoint.")
    pair_weight: float = option(1.0, "The weight of ranking a true summary above its false partner.")
    synthetic_errors: int = option(1, "False copies made of each document, or true summary without a partner.")
    name_penalty: float | None = option(
        None, "What a name that the source lacks takes off a claim's log-odds. Default: fitted on validation rows."
    )
    trained_layers: int | None = option(None, "Train or adapt only this many of the top layers. Default: all.")
    sentence_encoder: str | None = option(None, "Finds evidence by meaning too. Default: the starting checker's.")
    disable_dropout: bool = option(False, "Train without dropout, which is faster on a CPU.")

    def __post_init__(self) -> None:
        super().__post_init__()
        at_least(self, 0, "pair_weight", "synthetic_errors", "name_penalty")
        at_least(self, 1, "trained_layers")

    @property
    def columns(self) -> Columns:
        return replace(super().columns, prediction=self.prediction_column)
