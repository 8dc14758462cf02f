"""What a run writes: its checkpoints, its model with the records beside it, and its upload.

`Trainer` would write a checkpoint in place, and knows nothing of eros's folders.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

from transformers.trainer import OPTIMIZER_NAME, SCALER_NAME, SCHEDULER_NAME

from eros import distributed
from eros.data.run_options import CONFIG_FILE
from eros.model import hub
from eros.model.folder import CARD_FILE, VALUE_HEAD_FILE
from eros.model.manifest import refuse_foreign
from eros.terminal import log
from eros.training import best, checkpoints, records, shards
from eros.training.run_folder import claim_output_dir
from eros.training.verdict import Verdict
from eros_extraction.errors import ErosError


class Saver:
    """Every rank must make the same calls. The first writes."""

    def __init__(self, trainer: Any) -> None:
        self.trainer = trainer
        self.config = trainer.run_config
        self.card_options: dict[str, Any] = {}
        self.resumed: Path | None = None
        self.replaced: list[Path] = []
        """The files of an earlier run, which this one replaces."""
        self.position = checkpoints.Position()
        self.saved_step = 0
        self.step_of_weights: int | None = None
        """Set once the model has gone back to its best checkpoint."""

    @property
    def folder(self) -> Path:
        return Path(self.config.output_dir)

    @property
    def step(self) -> int:
        """That of the model's weights."""
        return self.trainer.state.global_step if self.step_of_weights is None else self.step_of_weights

    @property
    def repo_id(self) -> str:
        return self.config.hub_model_id or self.folder.resolve().name

    def begin(self) -> None:
        """Take over `output_dir`, when every check has passed and the checkpoint, if any, has loaded."""
        state = self.trainer.state
        earlier = self.position
        rows = self.trainer.get_total_train_batch_size(self.trainer.args)
        self.position = checkpoints.Position(0, rows, self.config.seed, *self.trainer.task.fingerprints)
        self.position.validation_due = earlier.validation_due
        self.saved_step = state.global_step
        if self.resumed:
            best.find_best_again(state, self.resumed)
        if earlier.rows_per_step:
            checkpoints.warn_of_changes(earlier, self.position, state)
        with distributed.synchronized_errors():
            if distributed.is_main_process():
                if self.replaced and not self.config.overwrite_output_dir:
                    log.warning(f"the run in {self.folder} ended before its first checkpoint, so it starts again.")
                claim_output_dir(self.config, self.replaced)
                if self.resumed:
                    checkpoints.mark_superseded(self.folder, self.resumed)
                records.write_config(self.folder, self.config)
                self.trainer.task.data.write(self.folder)
                records.drop_samples_after(self.folder, state.global_step)

    def checkpoint(self) -> None:
        trainer = self.trainer
        step = trainer.state.global_step
        self.position.rows = round(trainer.state.epoch * len(trainer.train_dataset))
        parts = {}
        with checkpoints.writing_checkpoint(self.folder / f"checkpoint-{step}") as folder:
            self.model(folder, is_checkpoint=True)
            if not self.config.save_only_model:
                parts[SCHEDULER_NAME] = trainer.lr_scheduler.state_dict()
                if trainer.accelerator.scaler:
                    parts[SCALER_NAME] = trainer.accelerator.scaler.state_dict()
                if trainer.is_deepspeed_enabled:
                    trainer.model_wrapped.save_checkpoint(str(folder), exclude_frozen_parameters=True)
                else:
                    parts[OPTIMIZER_NAME] = shards.full_optimizer_state(trainer.optimizer, self.config.device)
            with checkpoints.failures_explained(folder):
                if distributed.is_main_process():
                    trainer.save_stage(folder)
                    if trainer.timer.timed_step == step:
                        (folder / checkpoints.TIMED).touch()
                    checkpoints.save_parts(folder, parts, self.position, trainer.state)
        self.saved_step = step

    def progress(self) -> None:
        """For a run that has to stop."""
        if step := self.trainer.state.global_step:
            if self.saved_step < step:
                self.checkpoint()
            resume = "" if self.config.save_only_model else " Go on from it with --resume_from_checkpoint last."
            log.info(f"Saved step {step}.{resume}")

    def model(self, folder: Path, is_checkpoint: bool = False) -> None:
        with self.trainer.whole.gathered(to_save=True) as model, checkpoints.failures_explained(folder):
            if distributed.is_main_process():
                if not all(weights.isfinite().all() for weights in model.parameters() if weights.requires_grad):
                    raise ErosError(
                        f"step {self.trainer.state.global_step} left weights that are not finite, and is not saved. "
                        "Lower learning_rate."
                    )
                refuse_foreign(folder, [CONFIG_FILE, CARD_FILE, VALUE_HEAD_FILE])
                self.trainer.task.write_model(model, folder, is_checkpoint)
                self.records(folder, is_checkpoint)
        self.trainer.save_beside_model(folder)

    def records(self, folder: Path, is_checkpoint: bool = False) -> None:
        """The config, which marks the folder as a run's, and the model card. Only the first rank calls it."""
        records.write_config(folder, self.config)
        stage = self.trainer.stage
        card = self.trainer.task.card(is_checkpoint)
        metadata = dict(self.card_options)
        card = replace(card, title=metadata.pop("title", card.title.format(stage=stage)), metadata=metadata)
        scores = best.validations(self.trainer.state).get(self.step, {})
        records.write_card(folder, card, self.config, stage, scores)

    def prune(self) -> None:
        if distributed.is_main_process():
            checkpoints.prune(self.folder, self.config.save_total_limit, self.trainer.state.best_model_checkpoint)

    def finish(self, minutes: float, verdict: Verdict | None) -> None:
        step = self.step
        log.info(f"Saved the model of step {step} in {self.folder}, after {minutes:.1f} minutes of training.")
        with distributed.synchronized_errors():  # It also makes a next stage, on any rank, find all the files.
            self.prune()
            if (history := best.validations(self.trainer.state)) and distributed.is_main_process():
                results = {"step": step, "start": history.get(0), "saved": history.get(step)}
                records.write_results(self.folder, results | (verdict.to_dict() if verdict else {}))
        if self.config.push_to_hub:
            self.push(self.folder)

    def push(self, folder: Path, message: str | None = None, token: str | None = None) -> str:
        self.trainer.notify("on_push_begin")
        config = self.config
        options = config.hub_private_repo, config.hub_include_terms, message, token or config.hub_token
        return distributed.on_main_process(lambda: hub.push(folder, self.repo_id, *options))
