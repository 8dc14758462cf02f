"""What every trainer has around its loop: set-up, the optimizer, logging, saving and uploading."""

import math
import tempfile
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import replace
from pathlib import Path
from typing import Any, ClassVar

import torch
from torch import nn
from torch.optim import Optimizer
from transformers import (
    EvalPrediction,
    PrinterCallback,
    ProgressCallback,
    TrainerCallback,
    TrainerControl,
    TrainerState,
)
from transformers.integrations import WandbCallback

from eros import distributed
from eros.evaluation.metrics import Scores
from eros.model.folder import CARD_FILE, CONFIG_FILE, RUN_FILES, VALUE_HEAD_FILE, refuse_foreign
from eros.signals import Signals
from eros.training import checkpoints, hub, records
from eros.training.callbacks import KeepBest, MetricsFile, Progress, best_metric_name, validations
from eros.training.config import RunConfig
from eros.training.engines.selection import create_engine
from eros.training.inputs import Rows, check_trackers, read_tables, resolve_validation
from eros.training.launcher import check_launch
from eros.training.optimizer import parameter_groups
from eros.training.precision import settled
from eros.training.run_folder import check_output_dir
from eros.training.strict import StrictTrainer, refuse_arguments
from eros.training.wandb_model import WandbFolderCallback
from eros_extraction.errors import ErosError, first_line
from eros_extraction.pretrained import set_kernels

ComputeMetrics = Callable[[EvalPrediction], Mapping[str, float]]


class BaseTrainer(StrictTrainer):
    """A subclass calls `_read_inputs`, builds `self.model` and its rows, calls `_place_model`, and then `__init__`."""

    _stage: str
    _shown: ClassVar[Sequence[str]]
    """The logged numbers that the terminal shows."""

    args: Any
    model: Any
    control: TrainerControl
    state: TrainerState
    optimizer: Any
    train_dataset: Any
    _fingerprints: tuple[str, str]
    """Of the training data and of the validation data."""

    def _read_inputs(
        self, args: RunConfig, model: Any, datasets: tuple[Rows | None, Rows | None], unknown: Mapping[str, Any]
    ) -> None:
        """Check the options and the output folder, and read the tables. `self.args` is a copy, to be resolved."""
        refuse_arguments(type(self).__name__, unknown)
        self._refuse_ignored_customizations()
        args = self.args = copy(args)
        if isinstance(model, str | Path):
            args.model_name_or_path = str(model)
        elif model is not None:
            args.model_name_or_path = getattr(model, "backbone", model).config.name_or_path or "a model in memory"
        # The engine does the mixing, so the Accelerator that `Trainer` makes must not.
        self._precision, args.mixed_precision = args.mixed_precision, "no"
        check_launch(args.optim.value, self._precision)
        distributed.connect(args.ddp_timeout)
        args._n_gpu = min(args.n_gpu, 1)  # Or Trainer would spread a batch over every GPU, by DataParallel.
        check_trackers(args)
        check_output_dir(args, model_is_read=isinstance(model, str | Path | None))
        # Or `Trainer` would make a repository of its own, before any check.
        self._push_at_end, args.push_to_hub = args.push_to_hub, False
        self._train_table, self._eval_table = read_tables(args, *datasets)
        resolve_validation(args, self._eval_table is not None)
        self._terms = list[tuple[str, torch.Tensor]]()
        """The loss and its terms, over this rank's micro-batches since the last update. They stay on the device."""
        self._keep_best, self._signals, self._card_options = KeepBest(), Signals(), dict[str, Any]()

    def _check_best_metric(self, known: Sequence[str]) -> None:
        if self._eval_table and best_metric_name(self.args).removeprefix("eval_") not in known:
            raise ErosError(
                f"metric_for_best_model is {self.args.metric_for_best_model!r}. Set it to one of {', '.join(known)}."
            )

    def _place_model(self, trained: nn.Module, pretrained: Any) -> None:
        """`trained` is `self.model`, or holds it. `pretrained` is the transformers model within."""
        if self.args.activation_checkpointing:
            pretrained.activation_checkpointing_enable()
        set_kernels(trained.to(self.args.device), self.args.use_kernels)
        self._precision = settled(self.args, self._precision, pretrained.config)
        self._engine = create_engine(trained, pretrained.config, self.args, self._precision)

    def __init__(
        self, callbacks: Sequence[TrainerCallback] | None, optimizer_cls_and_kwargs: Any, **arguments: Any
    ) -> None:
        everyone = [MetricsFile(), self._keep_best, Progress(self._shown), *(callbacks or ())]
        if optimizer_cls_and_kwargs and arguments["optimizers"][0]:
            raise ErosError("optimizers and optimizer_cls_and_kwargs both give the optimizer. Keep one.")
        super().__init__(self.model, self.args, callbacks=everyone, **arguments)
        self.optimizer_cls_and_kwargs = optimizer_cls_and_kwargs
        self.remove_callback(PrinterCallback if self.args.disable_tqdm else ProgressCallback)
        self._wandb = None
        if any(type(callback) is WandbCallback for callback in self.callback_handler.callbacks):
            self.remove_callback(WandbCallback)
            self.add_callback(wandb := WandbFolderCallback())
            self._wandb = wandb
        self.accelerator.backward = self._engine.backward  # An overridden `training_step` usually calls this.

    def get_decay_parameter_names(self, model: nn.Module) -> list[str]:
        return [name for name, weights in model.named_parameters() if weights.ndim > 1]

    def create_optimizer(self, model: nn.Module | None = None) -> Optimizer:
        """With `head_learning_rate` for the heads, unless the trainer has an optimizer already."""
        if self.optimizer is None:
            model, args = model or self._engine.model, self.args
            try:
                kind, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(args)
                decayed, rate = set(self.get_decay_parameter_names(model)), options.get("lr", args.learning_rate)
                groups = parameter_groups(model, decayed, args, rate)
                if "weight_decay" in options:
                    groups = [{name: group[name] for name in ("params", "lr")} for group in groups]
                self.optimizer = kind(groups, **options)
            except (ImportError, TypeError, ValueError) as error:
                raise ErosError(f"the optimizer cannot be built ({first_line(error)}). Leave optim out.") from error
        return self.optimizer

    def create_optimizer_and_scheduler(self, num_training_steps: int) -> None:
        # An override may set the attribute, return the object, or do both.
        self.optimizer = self.create_optimizer() or self.optimizer
        self.lr_scheduler: Any = self.create_scheduler(num_training_steps) or self.lr_scheduler

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Write a folder that the commands, and the next stage, load by its path alone. Every rank must call it."""
        folder = Path(output_dir or self.args.output_dir)
        with self._engine.gathered_parameters(), distributed.synchronized_errors():
            if distributed.is_main_process():
                with checkpoints.failures_explained(folder):
                    self._write_folder(folder)

    def create_model_card(
        self,
        language: str | None = None,
        license: str | None = None,
        tags: str | Sequence[str] | None = None,
        model_name: str | None = None,
        **unknown: Any,
    ) -> None:
        """Write `README.md` in `args.output_dir`. Later saves and uploads keep what is given here."""
        refuse_arguments("create_model_card", unknown, "Add it to the README.md that this writes.")
        given = {"language": language, "license": license, "title": model_name}
        given_tags = {"tags": [tags] if isinstance(tags, str) else list(tags)} if tags else {}
        self._card_options |= {name: value for name, value in given.items() if value} | given_tags
        if distributed.is_main_process():
            refuse_foreign(Path(self.args.output_dir), RUN_FILES)
            records.write_config(Path(self.args.output_dir), self.args)  # It marks the folder as a run's.
            self._write_card(Path(self.args.output_dir))

    def push_to_hub(self, commit_message: str | None = None, *, token: str | None = None, **unknown: Any) -> str:
        """Upload the model to `args.hub_model_id`, where it loads by that name. Returns its address."""
        refuse_arguments("push_to_hub", unknown, "Set hub_model_id and hub_private_repo, or call create_model_card.")
        self._notify("on_push_begin")
        address = ""
        with self._engine.gathered_parameters(), distributed.synchronized_errors():
            if distributed.is_main_process():
                with tempfile.TemporaryDirectory() as scratch:
                    self._write_folder(Path(scratch))
                    address = hub.push(Path(scratch), self._repo_id, self.args.hub_private_repo, commit_message, token)
        return distributed.gather_object(address)[0]

    def end(self) -> None:
        distributed.disconnect()
        super().end()

    def _write_model(self, folder: Path) -> None:
        raise NotImplementedError

    def _card(self) -> records.Card:
        raise NotImplementedError

    def _write_folder(self, folder: Path) -> None:
        refuse_foreign(folder, [CONFIG_FILE, CARD_FILE, VALUE_HEAD_FILE])
        self._write_model(folder)
        records.write_config(folder, self.args)
        self._write_card(folder)

    def _write_card(self, folder: Path) -> None:
        card, options = self._card(), dict(self._card_options)
        card = replace(card, title=options.pop("title", card.title), metadata=options)
        records.write_card(folder, card, self.args, self._stage, validations(self.state).get(self._step_of_weights, {}))

    @property
    def _repo_id(self) -> str:
        return self.args.hub_model_id or Path(self.args.output_dir).resolve().name

    @property
    def _step_of_weights(self) -> int:
        """After training, the model may have gone back to its best checkpoint."""
        went_back = not self._keep_best.training and self.args.load_best_model_at_end and self.state.best_global_step
        return went_back or self.state.global_step

    def _user_metrics(self, predictions: Any, labels: Any) -> Scores:
        found = self.compute_metrics(EvalPrediction(predictions, labels))
        try:
            return {name.removeprefix("eval_"): float(value) for name, value in found.items()}
        except (AttributeError, TypeError, ValueError) as error:
            raise ErosError(f"compute_metrics returned {found!r:.80}. Return a dict of numbers.") from error

    def _report(self, scores: Scores, prefix: str, event: str = "on_evaluate") -> dict[str, float]:
        """A score that no row has is returned as NaN, and is not logged. Nor is a prediction."""
        metrics = {f"{prefix}_{name}": math.nan if value is None else value for name, value in scores.items()}
        if event == "on_evaluate":
            self.log({name: value for name, value in metrics.items() if not math.isnan(value)})
        self._notify(event, metrics)
        return metrics

    def _notify(self, event: str, *details: Any) -> None:
        self.control = getattr(self.callback_handler, event)(self.args, self.state, self.control, *details)
