"""What a trainer needs to know of its kind of model."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, Protocol

from transformers.trainer_utils import PredictionOutput

from eros.model.lineage import TrainingData
from eros.training.dry_run import Forecast
from eros.training.inputs import Rows
from eros.training.records import Card


class Task(Protocol):
    """A model and its data. A method's `model` is that model, or under sharding a whole copy of it."""

    args: Any
    """The run's config, resolved."""
    model: Any
    train_dataset: Any
    eval_dataset: Any
    data: TrainingData
    fingerprints: tuple[str, str]
    """Of the training data and of the validation data."""

    @property
    def metric_names(self) -> Sequence[str]:
        """Those that can pick the best checkpoint."""

    def new_model(self, given: Any) -> Any:
        """The model that training starts from. `given` is the trainer's argument `model`, if any."""

    def follow_options(self, changed: Collection[str]) -> None:
        """A resumed run has set those options back to its checkpoint's."""
        return

    def predict(self, trainer: Any, model: Any, rows: Rows | None, **options: Any) -> PredictionOutput:
        """Of `rows`, or else of the validation data. Each rank does a share, and gets all."""

    def forecast(self, trainer: Any, model: Any, forecast: Forecast) -> Forecast:
        """With what the stage has to add to a dry run."""

    def subfolders(self) -> list[str]:
        """Those that a saved model has."""

    def write_model(self, model: Any, folder: Path, is_checkpoint: bool) -> None: ...

    def load_weights(self, model: Any, folder: Path) -> None:
        """Put a checkpoint's weights into `model`, which an optimizer may already hold."""

    def card(self, is_checkpoint: bool) -> Card: ...
