"""The parts of `transformers.Trainer` that eros's loop does not use. They raise, so that none is silently ignored."""

from collections.abc import Callable, Mapping
from typing import Any, NoReturn

from transformers import Trainer

from eros_extraction.errors import ErosError

_DATA = "Pass other rows as train_dataset or eval_dataset; eros orders them itself, so that a run resumes exactly."
_EVALUATION = "Use evaluate, predict or compute_metrics."
_SIZES = "Read trainer.state, trainer.args or get_total_train_batch_size()."
_SEARCH = "Build a trainer for each trial, and compare what its evaluate() returns."

UNUSED_METHODS = {
    **dict.fromkeys(["get_train_dataloader", "get_resumed_dataloader", "get_batch_samples"], _DATA),
    **dict.fromkeys(["get_eval_dataloader", "get_test_dataloader", "evaluation_loop", "prediction_step"], _EVALUATION),
    **dict.fromkeys(["num_examples", "set_initial_training_values"], _SIZES),
    **dict.fromkeys(["floating_point_ops", "store_flos"], "Time the steps with a callback."),
    **dict.fromkeys(["hyperparameter_search", "call_model_init"], _SEARCH),
    "init_hf_repo": "Use push_to_hub, which makes the repository.",
}
UNUSED_ARGUMENTS = {
    "data_collator": "Override compute_loss, which gets each batch.",
    "compute_loss_func": "Override compute_loss.",
    "model_init": "Pass the model, or its name.",
    "preprocess_logits_for_metrics": "Use compute_metrics, which gets generated tokens and no logits.",
    "trial": _SEARCH,
}


def refuse_arguments(where: str, given: Mapping[str, Any], otherwise: str = "Leave it out.") -> None:
    for name, value in given.items():
        if value is not None:
            raise ErosError(f"{where} does not take {name}. {UNUSED_ARGUMENTS.get(name, otherwise)}")


class StrictTrainer(Trainer):
    metrics_format = staticmethod(Trainer.metrics_format)  # It takes no `self`, so on an instance it would fail.

    def _refuse_ignored_customizations(self) -> None:
        """Raises ErosError for an override, or an attribute, that nothing would use."""
        kind = type(self).__name__
        for name, advice in UNUSED_METHODS.items():
            if getattr(type(self), name) is not getattr(StrictTrainer, name) or name in vars(self):
                raise ErosError(f"{kind} overrides {name}, which eros's training loop never calls. {advice}")
        attributes = ("compute_loss_func", "model_init", "preprocess_logits_for_metrics")
        refuse_arguments(kind, {name: getattr(self, name, None) for name in attributes})


def _refusal(name: str, advice: str) -> Callable[..., NoReturn]:
    def method(self: Trainer, *arguments: Any, **options: Any) -> NoReturn:
        raise ErosError(f"{type(self).__name__}.{name} is not available: eros has its own training loop. {advice}")

    return method


for _name, _advice in UNUSED_METHODS.items():
    setattr(StrictTrainer, _name, _refusal(_name, _advice))
