"""The options of preference training."""

from dataclasses import dataclass
from typing import ClassVar

from eros.limits import at_least, positive
from eros.training.config import SummarizerConfig, option
from eros.training.dpo.losses import LOSS_TYPES
from eros_extraction.errors import ErosError
from eros_rewards.defaults import REFERENCE_FREE_REWARDS


@dataclass
class DPOConfig(SummarizerConfig):
    """Improve a summarizer by DPO: on the table's pairs, or else on its own summaries, ranked by rewards."""

    MAX_HEAD_LEARNING_RATE: ClassVar[float] = 1e-4
    TRL_CONFIGS: ClassVar[tuple[str, ...]] = ("DPOConfig",)

    model_name_or_path: str = option("runs/sft", "The output_dir of stage one, or a plain Hub model.")
    output_dir: str = option("runs/dpo", "Where the model, its checkpoints and its logs go.")
    learning_rate: float = option(1e-5, "The default is 1e-4 with LoRA.")
    num_train_epochs: float = option(1.0, "Passes over the pairs, unless max_steps is given.")
    logging_steps: float = option(10, "Steps between logs. Below 1, a share of the run.")
    eval_on_start: bool = option(True, "Validate the starting model too, as the baseline.")
    metric_for_best_model: str = option("reward", "The validation score that picks the best checkpoint.")
    chosen_column: str | None = option(None, "The better summary of a given pair. Default: chosen, if there is one.")
    rejected_column: str | None = option(None, "The worse summary. Default: rejected, if there is one.")
    rewards: list[str] = option(
        list(REFERENCE_FREE_REWARDS), "Rewards, as for PPO, to rank the samples and score validation."
    )
    entity_beta: float = option(0.2, "What the entity reward takes off for each wrong entity.")
    missing_eos_penalty: float = option(1.0, "Taken off the score of a summary that the length limit cut off.")
    num_generations: int = option(4, "Summaries sampled for each document. The best and the worst are its pair.")
    temperature: float = option(0.7, "The temperature of sampling. The loss takes probabilities at 1.")
    beta: float = option(0.1, "A higher beta keeps the model closer to its start.")
    loss_type: list[str] = option(["sigmoid"], "One or more of sigmoid, hinge, ipo and sft, as in TRL.")
    loss_weights: list[float] | None = option(None, "A weight for each loss_type. Default: 1.")

    def __post_init__(self) -> None:
        self.loss_type = [self.loss_type] if isinstance(self.loss_type, str) else self.loss_type
        super().__post_init__()
        if not self.loss_type or not set(self.loss_type) <= set(LOSS_TYPES):
            raise ErosError(f"loss_type is {self.loss_type}. Set it to one or more of {', '.join(LOSS_TYPES)}.")
        if self.loss_weights is not None and len(self.loss_weights) != len(self.loss_type):
            raise ErosError(f"loss_weights is {self.loss_weights}. Give one number for each of {self.loss_type}.")
        at_least(self, 0, "entity_beta", "missing_eos_penalty")
        at_least(self, 2, "num_generations")
        positive(self, "temperature", "beta")
