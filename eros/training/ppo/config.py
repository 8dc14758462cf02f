"""The options of stage two."""

from dataclasses import dataclass
from typing import Any, ClassVar

from eros.limits import at_least, between, one_of, positive
from eros.training.config import SummarizerConfig, option
from eros_extraction.errors import ErosError
from eros_rewards.defaults import DEFAULT_REWARDS

_TRL_NAMES = {"beta": "kl_coef", "epsilon": "cliprange", "max_completion_length": "max_target_length"}


@dataclass
class PPOConfig(SummarizerConfig):
    """Improve a summarizer by PPO on weighted rewards. A step is one batch of rollouts."""

    MAX_HEAD_LEARNING_RATE: ClassVar[float] = 1e-4
    TRL_CONFIGS: ClassVar[tuple[str, ...]] = ("GRPOConfig", "RLOOConfig")

    model_name_or_path: str = option("runs/sft", "The output_dir of stage one, or a plain Hub model.")
    output_dir: str = option("runs/ppo", "Where the model, its checkpoints and its logs go.")
    learning_rate: float = option(2e-5, "The default is 2e-4 with LoRA or for a T5, and 8e-4 for a T5 with LoRA.")
    per_device_train_batch_size: int = option(8, "Documents per step and process. The processes share the default.")
    advantage_estimator: str = option("gae", "gae, with a value head; rloo; or grpo, which is a chat model's default.")
    num_generations: int = option(4, "Summaries sampled for each document.")
    gradient_accumulation_steps: int = option(1, "The fewest parts to run a step in. It changes memory, and no result.")
    num_train_epochs: float = option(1.0, "Passes over the documents, unless max_steps is given. 2 up to 170 rows.")
    logging_steps: float = option(1, "Steps between logs. Below 1, a share of the run.")
    eval_on_start: bool = option(True, "Validate the starting model too, as the baseline.")
    metric_for_best_model: str = option("reward", "The validation score that picks the best checkpoint.")
    rewards: list[str] = option(
        list(DEFAULT_REWARDS),
        "Each NAME or NAME=WEIGHT: a built-in, file.py:function, package.module:function or an entry point. "
        "`default` stands for the default rewards.",
    )
    multi_objective_aggregation: str = option(
        "sum_then_normalize", "Or normalize_then_sum, which standardizes each reward within its group before weighting."
    )
    max_resample_times: int = option(0, "Rounds in which groups whose samples all score alike are replaced.")
    entity_beta: float = option(0.2, "What the entity reward takes off for each wrong entity.")
    missing_eos_penalty: float = option(1.0, "Taken off the score of a summary that the length limit cut off.")
    temperature: float = option(0.7, "The temperature of sampling, of the policy and of the reference.")
    cache_implementation: str | None = option(None, "static gives rollouts fixed shapes, and compiles them on a GPU.")
    kl_coef: float = option(0.05, "The weight of the KL penalty against the starting model.")
    target_kl: float | None = option(None, "Adapt kl_coef toward this KL per summary. Default: it stays fixed.")
    horizon: int = option(10_000, "Rollouts over which kl_coef adapts.")
    gamma: float = option(1.0, "The discount.")
    lam: float = option(0.95, "GAE's lambda.")
    cliprange: float = option(0.2, "How far the ratio may leave 1.")
    cliprange_value: float = option(0.2, "How far a value may leave the rollout's.")
    vf_coef: float = option(0.1, "The weight of the value loss.")
    num_ppo_epochs: int = option(2, "Passes over each batch of rollouts.")
    num_mini_batches: int = option(1, "Updates in each pass.")

    def __post_init__(self) -> None:
        super().__post_init__()
        one_of(self, "advantage_estimator", ("gae", "rloo", "grpo"))
        if self.advantage_estimator != "gae" and self.num_generations < 2:
            raise ErosError(
                f"{self.advantage_estimator} compares a document's summaries. Set num_generations to 2 or more."
            )
        if self.cache_implementation is not None:
            one_of(self, "cache_implementation", ("static", "dynamic"))
        one_of(self, "multi_objective_aggregation", ("sum_then_normalize", "normalize_then_sum"))
        if self.num_generations < 2 and (
            self.max_resample_times or self.multi_objective_aggregation != "sum_then_normalize"
        ):
            raise ErosError(
                "normalize_then_sum and max_resample_times compare a document's summaries. "
                "Set num_generations to 2 or more."
            )
        at_least(self, 0, "max_resample_times", "entity_beta", "missing_eos_penalty", "kl_coef", "vf_coef")
        at_least(self, 1, "num_generations", "num_ppo_epochs", "num_mini_batches", "horizon")
        positive(self, "temperature", "target_kl", "cliprange", "cliprange_value")
        between(self, 0, 1, "gamma", "lam")

    def given_options(self) -> dict[str, Any]:
        """Return the given options. One that was given by TRL's name for it gets eros's name."""
        options = super().given_options()
        for theirs in _TRL_NAMES.keys() & options.get("trl_options", {}).keys():
            ours = _TRL_NAMES[theirs]
            options["trl_options"] = dict(options["trl_options"])
            value = options["trl_options"].pop(theirs)
            if options.setdefault(ours, value) != value:
                raise ErosError(f"{theirs} is TRL's name for {ours}, and both are given. Keep one.")
        return options
