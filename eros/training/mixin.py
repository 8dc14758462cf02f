"""What eros adds to `transformers.Trainer` in every stage, around its loop."""

import math
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext, suppress
from copy import copy
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.optim import Optimizer
from torch.utils.data import DataLoader
from transformers import PrinterCallback, Trainer, TrainerCallback, TrainingArguments
from transformers.integrations import WandbCallback
from transformers.trainer import DEFAULT_PROGRESS_CALLBACK, OPTIMIZER_NAME, SCHEDULER_NAME
from transformers.trainer_pt_utils import get_model_param_count
from transformers.trainer_utils import EvalPrediction, PredictionOutput, TrainOutput

from eros import distributed
from eros.model import hub
from eros.model.folder import RESULTS_FILE, RUN_FILES
from eros.model.manifest import recording, refuse_foreign
from eros.signals import Stopped, signals, start_worker
from eros.terminal import log
from eros.training import best, checkpoints, shards
from eros.training.baseline import Baseline
from eros.training.callbacks import MetricsFile, Progress, RunIsOver, SaveTimer, Steps
from eros.training.dry_run import dry_run
from eros.training.inputs import Rows, check_best_metric, refuse_arguments
from eros.training.loss_terms import LossTerms
from eros.training.micro_batches import MicroBatches
from eros.training.optimizer import complete_optimizer, impose_settings, parameter_groups, settings_of
from eros.training.precision import settle_precision
from eros.training.resumed_options import keep_options
from eros.training.run_folder import locked, plan_start
from eros.training.saver import Saver
from eros.training.schedule import announce_epochs
from eros.training.search import trial_run
from eros.training.task import Task
from eros.training.verdict import Verdict
from eros.training.wandb_model import WandbFolderCallback
from eros_extraction.errors import ErosError, first_line
from eros_extraction.pretrained import pretrained_in, set_kernels
from eros_rewards.scores import RewardError

Callbacks = Sequence[TrainerCallback] | None
ComputeMetrics = Callable[[EvalPrediction], dict[str, float]] | None

_FOR_PARENT = "model args data_collator train_dataset eval_dataset processing_class reward_funcs ref_model".split()
_NEVER_CALLED = ("get_eval_dataloader", "get_test_dataloader", "evaluation_loop", "prediction_step")


class RunMixin(Trainer):
    """It comes before `Trainer`, or before a trainer of TRL, among a stage's bases."""

    def __init__(
        self,
        task: Task,
        stage: str,
        shown: Sequence[str],
        callbacks: Callbacks = None,
        compute_metrics: ComputeMetrics = None,
        optimizers: tuple[Any, Any] = (None, None),
        optimizer_cls_and_kwargs: tuple[Any, dict[str, Any]] | None = None,
        model_init: Callable[..., Any] | None = None,
        **arguments: Any,
    ) -> None:
        """`shown` are the logged numbers that the terminal shows. `arguments` go to the parent, over the task's."""
        refuse_arguments(type(self).__name__, arguments, allowed=_FOR_PARENT)
        refuse_arguments(type(self).__name__, {"model_init": model_init}, allowed=["model_init"] * (stage == "SFT"))
        for name in _NEVER_CALLED:
            if not getattr(type(self), name).__module__.startswith(("transformers.", "trl.")):
                raise ErosError(f"eros never calls {name}. Override evaluate, or pass compute_metrics.")
        if optimizer_cls_and_kwargs and optimizers[0]:
            raise ErosError("optimizers and optimizer_cls_and_kwargs both give the optimizer. Keep one.")
        if task.eval_dataset and compute_metrics is None:
            check_best_metric(task.args, task.metric_names)
        self.task = task
        self.stage = stage
        self.run_config = task.args
        """eros's config. It is `self.args` too, unless the parent is TRL's."""
        self.whole = shards.WholeModel(task.model, task.args.device)
        self.terms = LossTerms()
        self.micro_batches = MicroBatches(self)
        self.saver = Saver(self)
        self.baseline = Baseline(task.args)
        self.own_model_init = model_init
        self._steps = Steps(task.args, self._begin)
        self.timer = SaveTimer()
        self._logged_step = 0
        self._optimizer_settings: list[dict[str, Any]] = []
        self._wandb: WandbFolderCallback | None = None

        arguments = {"model": task.model, "args": task.args, "train_dataset": task.train_dataset} | arguments
        settle_precision(task.args, pretrained_in(task.model).config)
        arguments["args"].mixed_precision = task.args.mixed_precision
        arguments["args"].remove_unused_columns = False
        arguments["args"].dataloader_pin_memory &= task.args.device.type == "cuda"
        arguments.setdefault("eval_dataset", task.eval_dataset)
        _forget_accelerator(task.args)
        ours = [self._steps, self.timer, MetricsFile(), Progress(shown)]
        try:
            super().__init__(callbacks=[*ours, *(callbacks or ())], optimizers=optimizers, **arguments)
        except (ImportError, RuntimeError, ValueError) as error:
            raise ErosError(f"{stage} cannot start: {first_line(error)}") from error
        self.eval_dataset = task.eval_dataset
        if self.args is task.args:  # eros's losses are shares of the step's, which `Trainer` must not divide again.
            self.loss_is_scaled_for_ga = True
        self.compute_metrics = compute_metrics
        self.optimizer_cls_and_kwargs = optimizer_cls_and_kwargs
        self.is_sharded = shards.check_sharding(self.accelerator, task.model)
        if self.is_sharded and any(optimizers):
            raise ErosError("optimizers cannot be sharded. Pass optimizer_cls_and_kwargs instead.")
        self._steps.abandons = distributed.world_size() == 1 and not self.is_sharded
        self.remove_callback(PrinterCallback if self.args.disable_tqdm else DEFAULT_PROGRESS_CALLBACK)
        if any(type(callback) is WandbCallback for callback in self.callback_handler.callbacks):
            self._wandb = WandbFolderCallback()
            self.remove_callback(WandbCallback)
            self.add_callback(self._wandb)

    def train(
        self,
        resume_from_checkpoint: str | Path | bool | None = None,
        trial: Any = None,
        ignore_keys_for_eval: Any = None,
    ) -> TrainOutput:
        """Train, go back to the best checkpoint, and save.

        Args:
            resume_from_checkpoint: A checkpoint's folder, or True for the latest in `output_dir`.
            trial: Given by `hyperparameter_search`.
            ignore_keys_for_eval: Unused, since validation keeps no outputs of the model.
        """
        output = None
        with trial_run(self, trial), self._running(resume_from_checkpoint) as checkpoint:
            output = super().train(checkpoint and str(checkpoint), trial)
        return (output or TrainOutput(0, 0.0, {}))._replace(global_step=self.state.global_step)

    def evaluate(
        self, eval_dataset: Rows | None = None, ignore_keys: Any = None, metric_key_prefix: str = "eval", **options: Any
    ) -> dict[str, float]:
        """The stage's scores, which are logged too. A score that no row has is NaN.

        Args:
            eval_dataset: Other rows than the validation data. A threshold or a calibration is not fitted on these.
            ignore_keys: Unused.
            metric_key_prefix: What each score's name begins with.
            **options: A summarizer's decoding, as for `Summarizer`. Default: as it will decode once saved.
        """
        if eval_dataset is None and not self.eval_dataset:
            raise ErosError("there is no validation data. Give validation_file or eval_dataset.")
        scheduled = self._steps.running and eval_dataset is None and metric_key_prefix == "eval"
        made_up_for = scheduled and self.saver.position.validation_due
        self.saver.position.validation_due |= scheduled
        metrics = self._predict(eval_dataset, metric_key_prefix, options).metrics
        self.log({name: value for name, value in metrics.items() if not math.isnan(value)})
        self.notify("on_evaluate", metrics)
        if scheduled:
            self.saver.position.validation_due = False
            if self.state.global_step:
                best.keep_best(self.run_config, self.state, self.control, metrics)
                self.baseline.raise_alarms(self.state.global_step)
        if made_up_for:
            self.saver.checkpoint()
        return metrics

    def predict(
        self, test_dataset: Rows, ignore_keys: Any = None, metric_key_prefix: str = "test", **options: Any
    ) -> PredictionOutput:
        """Each row's prediction and label, and the scores of `evaluate`.

        A summarizer gives token ids, as `Seq2SeqTrainer` does; a checker gives scores; an extractor, lists of `Entity`.

        Args:
            test_dataset: The rows. A summarizer's need no references.
            ignore_keys: Unused.
            metric_key_prefix: What each score's name begins with.
            **options: As for `evaluate`.
        """
        output = self._predict(test_dataset, metric_key_prefix, options)
        self.notify("on_predict", output.metrics)
        return output

    def hyperparameter_search(
        self,
        hp_space: Any = None,
        compute_objective: Any = None,
        n_trials: int = 20,
        direction: Any = None,
        **more: Any,
    ) -> Any:
        """As `Trainer`'s. The objective defaults to `metric_for_best_model`, and trial N runs in `output_dir/run-N`."""
        args = self.run_config
        if not args.SEARCHABLE or self.args is not args:
            raise ErosError("hyperparameter_search is not offered for PPO or for a chat model. Run each trial anew.")
        self.model_init: Any = lambda: self.model  # `trial_run` builds each trial's.
        try:
            return super().hyperparameter_search(
                hp_space,
                compute_objective or (lambda metrics: metrics[best.best_metric_name(args)]),
                n_trials,
                direction or ("maximize" if args.greater_is_better else "minimize"),
                **more,
            )
        finally:
            self.model_init = None

    def get_train_dataloader(self) -> DataLoader:
        loader = super().get_train_dataloader()
        base = getattr(loader, "base_dataloader", loader)
        base.worker_init_fn = partial(start_worker, then=base.worker_init_fn)
        return loader

    def save_metrics(self, split: str, metrics: dict[str, float], combined: bool = True) -> None:
        """Write `SPLIT_results.json`, as `Trainer` does. A later run in the folder may replace the file."""
        is_record = split == "eval" and distributed.is_main_process()
        with recording(self.saver.folder, RESULTS_FILE) if is_record else nullcontext():
            super().save_metrics(split, metrics, combined)

    def get_batch_samples(self, epoch_iterator: Iterator[Any], num_batches: int, device: torch.device) -> Any:
        """With what the step's loss is averaged over: the batches' `counts`, by their mean over the ranks.

        So a loss that is divided by them adds up over the micro-batches, and is right once DDP has averaged it.
        """
        batches, counts = super().get_batch_samples(epoch_iterator, num_batches, device)
        if batches and isinstance(batches[0], dict) and "counts" in batches[0]:
            own = torch.stack([batch["counts"] for batch in batches]).sum(0)
            total = self.accelerator.reduce(own.to(device), "sum")
            counts = total.clamp(min=1) / self.accelerator.num_processes
        return batches, counts

    def training_step(self, model: nn.Module, inputs: dict[str, Any], num_items_in_batch: Any = None) -> torch.Tensor:
        """`Trainer`'s, on parts of the batch that fit the device."""
        return self.micro_batches.accumulate(model, inputs, num_items_in_batch, partial(super().training_step, model))

    def get_decay_parameter_names(self, model: nn.Module) -> list[str]:
        return [name for name, weights in model.named_parameters() if weights.ndim > 1]

    def create_optimizer(self, model: nn.Module | None = None) -> Optimizer:
        """With `head_learning_rate` for the heads, unless the trainer has an optimizer already."""
        if self.optimizer is None:
            model = model or self._trained_module
            try:
                kind, options = self.optimizer_cls_and_kwargs or self.get_optimizer_cls_and_kwargs(self.args)
                decayed = set(self.get_decay_parameter_names(model))
                groups = parameter_groups(model, decayed, self.run_config, options.get("lr", self.args.learning_rate))
                if "weight_decay" in options:
                    groups = [{name: group[name] for name in ("params", "lr")} for group in groups]
                self.optimizer: Any = kind(groups, **options)
            except (ImportError, TypeError, ValueError) as error:
                raise ErosError(f"the optimizer cannot be built ({first_line(error)}). Leave optim out.") from error
        return self.optimizer

    def log(self, logs: dict[str, Any], start_time: float | None = None) -> None:
        """A step's logs gain the terms of its loss. Raises ErosError if the loss is not finite."""
        if "learning_rate" in logs:
            logs |= self.terms.take(self.state.global_step - self._logged_step)
            self._logged_step = self.state.global_step
            self._refuse_infinite(logs)
            self.saver.prune()  # Only now has the latest checkpoint shown that its loss is finite.
        super().log({name: v for name, v in logs.items() if v is not None and math.isfinite(v)}, start_time)

    @property
    def is_running(self) -> bool:
        return self._steps.running

    def notify(self, event: str, *details: Any) -> None:
        """Send the callbacks an event, such as `on_prediction_step`."""
        self.control: Any = getattr(self.callback_handler, event)(self.args, self.state, self.control, *details)

    def save_model(self, output_dir: str | Path | None = None, _internal_call: bool = False) -> None:
        """Write a folder that the commands, and the next stage, load by its path alone. Every rank must call it.

        Args:
            output_dir: Default: the config's.
        """
        self.saver.model(Path(output_dir or self.saver.folder))

    def create_model_card(
        self,
        language: str | None = None,
        license: str | None = None,
        tags: str | Sequence[str] | None = None,
        model_name: str | None = None,
        **unknown: Any,
    ) -> None:
        """Write `README.md` in `output_dir`. Later saves and uploads keep what is given here.

        Args:
            language: The model's, as an ISO 639 code.
            license: Its identifier on the Hub, such as `mit`.
            tags: Further tags.
            model_name: The card's title.
        """
        refuse_arguments("create_model_card", unknown, advice="Add it to the README.md that this writes.")
        given = {"language": language, "license": license, "title": model_name}
        self.saver.card_options |= {name: value for name, value in given.items() if value}
        if tags:
            self.saver.card_options["tags"] = [tags] if isinstance(tags, str) else list(tags)
        if distributed.is_main_process():
            refuse_foreign(self.saver.folder, RUN_FILES)
            self.saver.records(self.saver.folder)

    def init_hf_repo(self, token: str | None = None, private: bool | None = None) -> None:
        """`Trainer` calls it at once under `push_to_hub`, so that a missing token shows now, and not after days."""
        with distributed.synchronized_errors():
            if distributed.is_main_process() and not self.run_config.dry_run:
                private = private or self.args.hub_private_repo
                hub.make_repository(self.saver.repo_id, private, token or self.args.hub_token)

    def push_to_hub(self, commit_message: str | None = None, *, token: str | None = None, **unknown: Any) -> str:
        """Upload the model to `hub_model_id`, where it loads by that name. Returns its address.

        Args:
            commit_message: That of the Hub's commit.
            token: Default: `hub_token`, `HF_TOKEN`, or that of `hf auth login`.
        """
        refuse_arguments("push_to_hub", unknown, advice="Set hub_model_id and hub_private_repo in the config.")
        with tempfile.TemporaryDirectory() as scratch:
            self.saver.model(Path(scratch))
            return self.saver.push(Path(scratch), commit_message, token)

    def end(self) -> None:
        distributed.disconnect()
        super().end()

    # What a stage may override.

    @property
    def _trained_module(self) -> nn.Module:
        """The one that holds all the weights which the optimizer updates."""
        return self.model

    def start_stage(self, checkpoint: Path | None) -> None:
        """Called before the checkpoint's weights are loaded, so the model is still the starting one."""

    def save_stage(self, folder: Path) -> None:
        """Called on the first rank, with a checkpoint's folder."""

    def save_beside_model(self, folder: Path) -> None:
        """Called on every rank, with each folder that the model is saved in."""

    # A run.

    @contextmanager
    def _running(self, wanted: str | Path | bool | None) -> Iterator[Path | None]:
        """Around the loop. It gives the checkpoint to resume from, whose weights are loaded already."""
        config = self.run_config
        began = time.monotonic()
        with locked(config):
            with distributed.synchronized_errors():
                wanted = config.resume_from_checkpoint if wanted is None else wanted
                self.saver.resumed, self.saver.replaced = plan_start(config, wanted)
                refuse_foreign(Path(config.output_dir), self.task.subfolders())
            self._restore(self.saver.resumed)
            if config.dry_run:
                with self._loop_arguments(), dry_run(self):
                    yield self.saver.resumed
                return
            with signals.caught():
                try:
                    with self._loop_arguments(), suppress(RunIsOver):
                        yield self.saver.resumed
                except (Stopped, RewardError) as error:
                    signals.at_once = False
                    if self.is_running:
                        self.saver.progress()
                    if isinstance(error, Stopped):
                        error.end_process()
                    raise
                finally:
                    signals.at_once = False
                    if self._steps.running:
                        self.notify("on_train_end")
                verdict = self._go_back_to_best()
                self.save_model()
            self.saver.finish((time.monotonic() - began) / 60, verdict)
            if self._wandb and distributed.is_main_process():
                self._wandb.log_model(self.saver.folder, config.hub_include_terms)

    def _go_back_to_best(self) -> Verdict | None:
        """That is the starting model, if stage two has clearly made it worse. Returns the best checkpoint's verdict."""
        step = best.saved_step(self.run_config, self.state)
        if verdict := self.baseline.verdict(step):
            self.baseline.show(verdict)
        if verdict and verdict.direction < 0 and self.baseline.rewarded and self.run_config.load_best_model_at_end:
            log.warning("the starting model is clearly better, so it is what is saved. The checkpoints are kept.")
            task: Any = self.task
            with self.whole.gathered(write_back=True) as model:
                model.load_state_dict(task.starting_weights(), strict=False)
            self.saver.step_of_weights = 0
        elif step != self.state.global_step:
            self._load_weights(Path(self.state.best_model_checkpoint))
            self.saver.step_of_weights = step
        return verdict

    def _restore(self, checkpoint: Path | None) -> None:
        """All that comes before Accelerate wraps the model."""
        self.saver.step_of_weights = None
        self.saver.position = (checkpoint and checkpoints.read_position(checkpoint)) or checkpoints.Position()
        self.saver.position.validation_due &= bool(self.eval_dataset)
        self.terms.sums.clear()
        self.micro_batches.accumulated.clear()
        if checkpoint:
            checkpoints.check_resumable(checkpoint, self.is_deepspeed_enabled)
            changed = keep_options(self.run_config, checkpoint)
            for name in changed.keys() & vars(self.args):
                setattr(self.args, name, changed[name])
            rows = self.task.train_dataset
            self.task.follow_options(changed)
            if self.train_dataset is rows:  # They may have been prepared anew.
                self.train_dataset: Any = self.task.train_dataset
        else:
            announce_epochs(self.run_config)
        self.start_stage(checkpoint)
        if checkpoint:
            self._load_weights(checkpoint)
        if self.run_config.activation_checkpointing:
            pretrained_in(self.model).activation_checkpointing_enable()
        if self.run_config.use_kernels:
            set_kernels(self.model.to(self.args.device), True)
        if self.is_sharded:
            self.whole.before_sharding()
        self.optimizer = self.create_optimizer() or self.optimizer  # An override may set it, return it, or do both.
        complete_optimizer(self.optimizer, self._trained_module)
        self._optimizer_settings = settings_of(self.optimizer)

    @contextmanager
    def _loop_arguments(self) -> Iterator[None]:
        """For the loop, `self.args` is a copy without what eros does itself."""
        own = self.args
        self.args: Any = copy(own)
        self.args.save_total_limit = None  # `Trainer` would delete any folder with a checkpoint's name.
        self.args.activation_checkpointing = False
        self.args.logging_nan_inf_filter = False
        self.args.data_seed = own.seed
        self.args.eval_strategy = self.run_config.eval_strategy
        self.args.load_best_model_at_end = False  # It would look for the best weights under its own file names.
        self.args.eval_on_start = (
            self.saver.position.validation_due if self.saver.resumed else self.run_config.eval_on_start
        )
        _forget_accelerator(own)
        self.create_accelerator_and_postprocess()
        shards.check_sharding(self.accelerator, self.task.model)
        try:
            yield
        finally:
            self.args = own

    def _begin(self) -> None:
        self.state.compute_steps(self.args, self.state.max_steps)  # A resumed state brings the old run's intervals.
        self._logged_step = self.state.global_step
        self.saver.begin()
        best.warn_of_few_rows(self.run_config, len(self.eval_dataset or ()))
        device = self.args.device
        where = f"{torch.get_num_threads()} CPU threads" if device.type == "cpu" else device
        if distributed.world_size() > 1:
            kind = self.accelerator.distributed_type.value.lower() if self.is_sharded else "ddp"
            where = f"{distributed.world_size()} processes ({kind}), the first on {where}"
        trained = get_model_param_count(self.model, trainable_only=True) / 1e6
        total = get_model_param_count(self.model) / 1e6
        log.info(f"{self.stage} on {where}: {trained:.1f}M of {total:.1f}M weights are trained.")

    def _predict(self, rows: Rows | None, prefix: str, options: dict[str, Any]) -> PredictionOutput:
        with self.whole.gathered() as model:
            predictions, labels, scores = self.task.predict(self, model, rows, **options)
        if self.compute_metrics:
            found = self.compute_metrics(EvalPrediction(predictions, labels))
            try:
                scores |= {name.removeprefix("eval_"): float(value) for name, value in found.items()}
            except (AttributeError, TypeError, ValueError) as error:
                raise ErosError(f"compute_metrics returned {found!r:.80}. Return a dict of numbers.") from error
        metrics = {f"{prefix}_{name}": math.nan if value is None else value for name, value in scores.items()}
        return PredictionOutput(predictions, labels, metrics)

    def _refuse_infinite(self, logs: dict[str, Any]) -> None:
        for name, value in reversed(logs.items()):
            if name.startswith("loss") and not math.isfinite(value):
                raise ErosError(
                    f"the {name} is {value} by step {self.state.global_step}. Lower learning_rate, do without fp16, "
                    "or scale any rewards down."
                )

    def _load_weights(self, folder: Path) -> None:
        with self.whole.gathered(write_back=True) as model, distributed.synchronized_errors():
            self.task.load_weights(model, folder)

    # `Trainer`'s hooks for checkpoints.

    def _save_checkpoint(self, model: Any = None, trial: Any = None) -> None:
        self.saver.checkpoint()

    def _load_from_checkpoint(self, resume_from_checkpoint: str, model: Any = None) -> None:
        """`_restore` has done it, before any sharding."""

    def _load_optimizer_and_scheduler(self, checkpoint: str | None) -> None:
        if checkpoint:
            checkpoints.load_part(Path(checkpoint), SCHEDULER_NAME, self.lr_scheduler.load_state_dict)
        if checkpoint and not self.is_deepspeed_enabled:
            load = partial(shards.load_optimizer_state, self.optimizer)
            checkpoints.load_part(Path(checkpoint), OPTIMIZER_NAME, load)
        if checkpoint:
            impose_settings(self.optimizer, self.lr_scheduler, self._optimizer_settings)


def _forget_accelerator(args: Any) -> None:
    """Accelerate keeps one precision for the whole process, until new training arguments are made."""
    TrainingArguments(use_cpu=args.use_cpu, ddp_backend=args.ddp_backend, ddp_timeout=args.ddp_timeout)
