"""Stage two, for an encoder-decoder. `PPOTrainer.train` is the algorithm: rollouts, rewards, advantages, updates."""

import math
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import nn
from torch.utils.data import DataLoader
from transformers import Trainer, TrainerState
from transformers.integrations.deepspeed import deepspeed_init, deepspeed_load_checkpoint
from transformers.trainer import SCALER_NAME, TRAINER_STATE_NAME
from transformers.trainer_utils import PredictionOutput, TrainOutput

from eros import distributed
from eros.evaluation.metrics import Scores, mean, means
from eros.limits import refuse_arguments
from eros.model.lineage import weights_fingerprint
from eros.process import return_freed_memory
from eros.signals import shield_workers
from eros.terminal import log
from eros.training import shards
from eros.training.checkpoints import load_part
from eros.training.defaults import by_family
from eros.training.micro_batches import MicroBatchCollator, refuse_infinite
from eros.training.mixin import RunMixin
from eros.training.ppo.advantages import adapted_kl_coef, gae, grpo, kl_shaped_rewards, leave_one_out, rloo, whiten
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.losses import loss_terms
from eros.training.ppo.policy import Policy, PPOState
from eros.training.ppo.rollouts import (
    SHOWN,
    Rollouts,
    RolloutSampler,
    SampleLogger,
    collate_groups,
    group_tokens,
    shuffled_rows,
    split,
)
from eros.training.ppo.scores import credit, penalized, summary_scores
from eros.training.ppo.trajectory import Trajectory, trajectory_logs
from eros.training.rewards import load_stage_two, set_up_stage_two, trial_samples
from eros.training.run import derived_seed
from eros.training.setup import Inputs, Rows, Setup, refuse_chat, tagging_workers
from eros.training.verdict import validations


def _chat_trainer(options: dict[str, Any]) -> str:
    return f"eros.training.chat.rl:Chat{'RLOO' if options.get('advantage_estimator') == 'rloo' else 'GRPO'}Trainer"


class PPOTrainer(RunMixin):
    """Trains by PPO over tokens and copies, and leaves the model in `args.output_dir`.

    For a chat model, this gives a `ChatGRPOTrainer` or a `ChatRLOOTrainer`. Raises ErosError for bad input, and for a
    reward that fails.

    Args:
        reward_funcs: Functions in TRL's convention, names as in `args.rewards`, or `{"name": function, "weight": 0.5}`.
            The other arguments are as for `SFTTrainer`, but for `data_collator` and `model_init`.
    """

    STAGE = "PPO"
    CONFIG = PPOConfig
    SHOWN = SHOWN
    load = staticmethod(load_stage_two)
    write_model = staticmethod(Policy.save)
    read_weights = staticmethod(Policy.load)
    model_wrapped: Any
    lr_scheduler: Any

    __new__ = by_family(RunMixin.__init__, _chat_trainer)

    def set_up(self, setup: Setup, inputs: Inputs) -> Setup:
        refuse_chat(setup, instead="ChatGRPOTrainer")
        setup = set_up_stage_two(setup, inputs, on_demand=True)
        args = setup.args
        if args.num_mini_batches > args.per_device_train_batch_size * distributed.world_size() * args.num_generations:
            log.warning("num_mini_batches is above the number of rollouts per step, so each is a minibatch.")
        self.policy = Policy(setup.model, args.temperature, critic=args.advantage_estimator == "gae")
        self.sampler = RolloutSampler(setup)
        self.sample_logger = SampleLogger(setup)
        self.ppo_state = PPOState(args.kl_coef, weights_fingerprint(setup.model))
        self._unlogged: list[Scores] = []
        collator = MicroBatchCollator(partial(collate_groups, args.device), partial(group_tokens, args))
        return replace(setup, policy=self.policy, collator=collator, callbacks=[self.sample_logger])

    def _build(self, *arguments: Any) -> None:
        super()._build(*arguments)
        self.state.max_steps = self._max_steps()
        with self.gatherer.gathered() as policy, distributed.synchronized_errors():
            trial_samples(self.setup, policy.model, self.state, 2)  # A broken reward fails before anything is written.

    def train(self, resume_from_checkpoint: Any = None, trial: Any = None, ignore_keys_for_eval: Any = None) -> Any:
        refuse_arguments("PPOTrainer.train", {"trial": trial})
        with self._running(resume_from_checkpoint) as checkpoint:
            self._prepare(checkpoint)
            self.notify("on_train_begin")
            if self.args.eval_on_start:
                self.evaluate()
            while not self.control.should_training_stop:
                self.notify("on_epoch_begin")
                for documents in self.get_train_dataloader():
                    self.notify("on_step_begin")
                    rng = torch.Generator().manual_seed(derived_seed(self.args.seed, self.state.global_step))

                    with self.gatherer.gathered() as policy:
                        rollouts = self.sampler.sample(policy, documents, rng, self.state)
                        logs = self._rollout_logs(rollouts)
                        if self.args.max_resample_times:
                            rollouts = self.sampler.replace_flat_groups(policy, rollouts, rng, self.state)
                    trajectory = self.with_advantages(rollouts)
                    logs |= self._update(replace(rollouts, trajectory=trajectory), rng)

                    self._count_step(logs)
                    self.notify("on_step_end")
                    self._log_validate_save()
                    if self.control.should_epoch_stop or self.control.should_training_stop:
                        break
                if self.control.should_epoch_stop:
                    self.ppo_state.documents += -self.ppo_state.documents % len(self.train_dataset)
                self.notify("on_epoch_end")
                self._log_validate_save()
        loss = mean(logs.get("loss/policy_avg") for logs in self.state.log_history)
        saved = validations(self.state).get(self.saver.step or 0, {})
        return TrainOutput(self.state.global_step, loss or 0.0, saved)

    def with_advantages(self, rollouts: Rollouts) -> Trajectory:
        args = self.args
        old = rollouts.trajectory
        kl_coef = self.ppo_state.kl_coef
        scores, worth = summary_scores(rollouts.samples, self.setup.rewards, args)
        if args.advantage_estimator == "rloo":
            return replace(old, advantages=rloo(scores, old.kl, args.num_generations, kl_coef)[:, None] * old.mask)
        if args.advantage_estimator == "grpo":
            return replace(old, advantages=grpo(scores, args.num_generations)[:, None] * old.mask)
        scores = leave_one_out(scores, args.num_generations)
        values = old.values
        if self.ppo_state.documents == 0:
            # A new value head says 0. Left to climb to the rewards' level, it would prefer late actions meanwhile.
            shards.set_weights(self.policy.value_head.bias, scores.mean()[None].to(args.device))
            values = scores.mean() * old.mask
        rewards = kl_shaped_rewards(scores, old.kl, old.mask, kl_coef)
        rewards += credit(rollouts.samples, self.setup.rewards, worth, old.mask, args.num_generations)
        advantages, returns = gae(rewards, values, old.mask, args.gamma, args.lam)
        return replace(old, values=values, advantages=whiten(advantages, old.mask), returns=returns)

    def _update(self, rollouts: Rollouts, rng: torch.Generator) -> Scores:
        """Run the epochs of minibatches. Return the means over all minibatches, and `val/ratio_first`."""
        groups = torch.arange(len(rollouts.samples)).view(len(rollouts.documents), -1)
        history = list[Scores]()
        return_freed_memory(self.args.device.type)
        for _ in range(self.args.num_ppo_epochs):
            # Groups stay together, to share an encoder pass. Sorted, most rows go to the rank that sampled them.
            shuffled = groups[torch.randperm(len(groups), generator=rng)].flatten()
            for minibatch in split(shuffled, self.args.num_mini_batches):
                self._accumulate(rollouts, minibatch.sort().values)
                history.append(self._optimizer_step())
        return means(history) | {"val/ratio_first": history[0].get("val/ratio")}

    def _accumulate(self, rollouts: Rollouts, minibatch: torch.Tensor) -> None:
        """Add the gradient of the mean over the minibatch's actions, so that ranks and micro-batches change nothing."""
        ranks = distributed.world_size()
        rows = minibatch.tensor_split(ranks)[distributed.rank()]
        actions = int(rollouts.trajectory.mask[minibatch].sum()) / ranks
        # Other ranks would wait for one without rows.
        groups = rollouts.groups(rows if len(rows) else minibatch[:1], self.micro_batches.budget)

        def step(inputs: dict[str, Any], count: float) -> None:
            self.training_step(self.model_wrapped, inputs, count)
            if not self.accelerator.sync_gradients:
                self.notify("on_substep_end")

        self.accelerator.sync_gradients = True
        self.micro_batches.max_rows = math.ceil(len(groups) / self.args.gradient_accumulation_steps)
        count = actions if len(rows) else math.inf
        self.micro_batches.run(self.model_wrapped, self.data_collator(groups), count, step)

    training_step = Trainer.training_step  # `_accumulate` has split the minibatch already.

    def compute_loss(
        self, model: nn.Module, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Any:
        """Return this micro-batch's share of the update's loss. Its outputs are the logged terms, by name."""
        old = inputs["trajectory"]
        log_probs, values = model(inputs["sources"], old.actions, inputs["documents"])
        actions = num_items_in_batch or old.mask.sum()
        terms = {name: term.sum() / actions for name, term in loss_terms(log_probs, values, old, self.args).items()}
        self.run.terms.add(terms)
        loss = terms["loss/policy_avg"] + self.args.vf_coef * terms["loss/value_avg"]
        if "loss/kl_avg" in terms:
            loss = loss + self.ppo_state.kl_coef * terms["loss/kl_avg"]
        return (loss, terms) if return_outputs else loss

    def _optimizer_step(self) -> Scores:
        logs: Scores = {**self.run.terms.take()}
        refuse_infinite(logs, self.state.global_step)
        norm = float(self.accelerator.clip_grad_norm_(self.policy.parameters(), self.args.max_grad_norm or math.inf))
        self.notify("on_pre_optimizer_step")
        self.optimizer.step()
        self.notify("on_optimizer_step")
        self.optimizer.zero_grad()
        return logs | {"grad_norm": norm if math.isfinite(norm) else None}

    def _rollout_logs(self, rollouts: Rollouts) -> Scores:
        kl = rollouts.trajectory.kl.sum(1).mean().item()
        kl_coef = self.ppo_state.kl_coef
        return {
            **self.sample_logger.logs(rollouts.documents, rollouts.samples, rollouts.metrics),
            **trajectory_logs(rollouts.trajectory, first_copy=self.model.vocabulary.size),
            "objective/kl": kl,
            "objective/kl_coef": kl_coef,
            "objective/rlhf_reward": penalized(rollouts.samples, self.args).mean().item() - kl_coef * kl,
        }

    def _count_step(self, logs: Scores) -> None:
        args = self.args
        documents = self.get_total_train_batch_size()
        self._unlogged.append(logs | {"learning_rate": float(self.lr_scheduler.get_last_lr()[0])})
        self.lr_scheduler.step()
        if args.target_kl:
            kl = logs["objective/kl"] or 0.0
            rollouts = documents * args.num_generations
            self.ppo_state.kl_coef = adapted_kl_coef(self.ppo_state.kl_coef, kl, args.target_kl, rollouts, args.horizon)
        self.ppo_state.documents += documents
        self.state.global_step += 1
        self.state.epoch = self.ppo_state.documents / len(self.train_dataset)
        is_one_pass = self.state.max_steps <= math.ceil(len(self.train_dataset) / documents)
        if is_one_pass and self.model.backbone.state_cache:  # These documents do not come again.
            self.model.backbone.state_cache.clear()

    def _log_validate_save(self) -> None:
        if self.control.should_log and self._unlogged:
            self.log(means(self._unlogged))
            self._unlogged.clear()
        if self.control.should_evaluate:
            self.evaluate()
        if self.control.should_save:
            self._save_checkpoint()
            self.notify("on_save")

    def _prepare(self, checkpoint: Path | None) -> None:
        """Wrap the policy and its optimizer by Accelerate, and set them and the state as the checkpoint has them."""
        state = TrainerState.load_from_json(str(checkpoint / TRAINER_STATE_NAME)) if checkpoint else TrainerState()
        self.state: TrainerState = state
        state.train_batch_size = self.args.per_device_train_batch_size
        steps = self._max_steps()
        epochs = math.ceil(steps * self.get_total_train_batch_size() / len(self.train_dataset))
        state.init_training_references(self, steps, epochs, trial=None)
        if self.model_wrapped is self.model:
            if self.is_deepspeed_enabled:
                self.optimizer, _ = deepspeed_init(self, steps)
            self.model_wrapped, self.optimizer = self.accelerator.prepare(self.policy, self.optimizer)
        else:
            self.lr_scheduler = None  # A second run needs a new one.
        self.lr_scheduler = self.create_scheduler(steps) or self.lr_scheduler
        self.callback_handler.optimizer = self.optimizer
        self.callback_handler.lr_scheduler = self.lr_scheduler
        self.policy.zero_grad()  # An abandoned step may have left gradients.
        self._unlogged.clear()
        if checkpoint:
            if self.is_deepspeed_enabled:
                deepspeed_load_checkpoint(self.model_wrapped, str(checkpoint), load_module_strict=False)
            if self.accelerator.scaler and (checkpoint / SCALER_NAME).exists():
                load_part(checkpoint, SCALER_NAME, self.accelerator.scaler.load_state_dict)
            self._load_optimizer_and_scheduler(str(checkpoint))

    def get_train_dataloader(self) -> DataLoader:
        """Return this rank's documents for each step left in the epoch. The next epoch fills up the last step."""
        size = len(self.train_dataset)
        count = self.get_total_train_batch_size()
        position = self.ppo_state.documents
        steps = math.ceil((size - position % size) / count)
        rows = torch.tensor(shuffled_rows(position, steps * count, size, self.args.seed))
        own = rows.view(steps, distributed.world_size(), -1)[:, distributed.rank()].tolist()
        workers = self.args.dataloader_num_workers or (tagging_workers(self.setup) if self.setup.is_lazy else 0)
        return shield_workers(DataLoader(self.train_dataset, batch_sampler=own, collate_fn=list, num_workers=workers))

    def get_total_train_batch_size(self, args: Any = None) -> int:
        """Return the number of documents that a step rolls out, over all ranks."""
        return self.args.per_device_train_batch_size * distributed.world_size()

    def evaluate(  # type: ignore[override]
        self, eval_dataset: Rows | None = None, metric_key_prefix: str = "eval", **options: Any
    ) -> dict[str, float]:
        return super().evaluate(eval_dataset, metric_key_prefix=metric_key_prefix, **options)

    def _max_steps(self) -> int:
        left = self.args.num_train_epochs * len(self.train_dataset) - self.ppo_state.documents
        by_epochs = self.state.global_step + max(0, math.ceil(left / self.get_total_train_batch_size()))
        return self.args.max_steps if self.args.max_steps > 0 else by_epochs

    def start_stage(self, checkpoint: Path | None) -> None:
        self.ppo_state = self.ppo_state.restarted(self.args, checkpoint)

    def validate(self, model: Policy, rows: Rows | None, **options: Any) -> PredictionOutput:
        return super().validate(model.model, rows, **options)

    def save_stage(self, folder: Path) -> None:
        self.ppo_state.save(folder)
