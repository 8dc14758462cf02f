"""Stage two for a chat model: TRL's `GRPOTrainer` or `RLOOTrainer`, on eros's prompts and rewards.

TRL gets one reward, the score that PPO would give. So weights and their aggregation act alike in both families.
"""

import math
from collections.abc import Iterator, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache
from pathlib import Path
from typing import Any

import trl
from datasets import Dataset
from torch.utils.data import Sampler
from transformers import TrainerCallback
from trl.models import prepare_deepspeed, prepare_fsdp
from trl.trainer.utils import add_fused_lm_head

from eros import distributed
from eros.data.arrow_cache import lazy_map
from eros.data.chat import TEMPLATE_OPTIONS
from eros.evaluation.metrics import Scores, means
from eros.generation.summary import expand_copies
from eros.model.lineage import weights_fingerprint
from eros.model.lora import has_adapter
from eros.terminal import log
from eros.training.chat.options import check_options, fitting_batches, trl_arguments
from eros.training.mixin import RunMixin
from eros.training.ppo.config import PPOConfig
from eros.training.ppo.policy import PPOState
from eros.training.ppo.rollouts import SHOWN, SampleLogger, shuffled_rows
from eros.training.ppo.scores import summary_scores
from eros.training.rewards import load_stage_two, score_completions, set_up_stage_two, trial_samples
from eros.training.setup import Inputs, Setup
from eros_extraction.errors import ErosError

_PLAIN_SAMPLING = {
    "num_beams": 1,
    "no_repeat_ngram_size": 0,
    "min_new_tokens": 0,
    "length_penalty": 1.0,
    "encoder_repetition_penalty": 1.0,
}
"""Without these, `generate` would take the settings that the model is saved with."""
_CPU_PREFILL_TOKENS = 64
"""TRL reads all of a step's prompts in one batch. Read at once, they would take more memory than training does."""


class GroupSampler(Sampler[int]):
    """Replaces TRL's `RepeatSampler`, which drops an epoch's last rows, and shuffles a resumed run differently."""

    def __init__(self, size: int, args: Any) -> None:
        self.size = size
        self.args = args
        self.documents = args.generation_batch_size // args.num_generations
        self.batches = math.ceil(size / self.documents)
        self.repeats = args.num_iterations * args.steps_per_generation
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        self.epoch = epoch

    def __len__(self) -> int:
        return self.batches * self.args.generation_batch_size * self.repeats

    def __iter__(self) -> Iterator[int]:
        count = self.batches * self.documents
        rows = shuffled_rows(self.epoch * count, count, self.size, self.args.seed)
        for at in range(0, count, self.documents):
            batch = [row for row in rows[at : at + self.documents] for _ in range(self.args.num_generations)]
            yield from batch * self.repeats


class ChatRollouts(TrainerCallback):
    """Gives TRL its prompts and its reward, and adds to TRL's logs the numbers that PPO has."""

    def __init__(self, setup: Setup) -> None:
        self.setup = setup
        self.logger = SampleLogger(setup)
        self.state = PPOState(setup.args.kl_coef, weights_fingerprint(setup.model))
        self._unlogged: list[Scores] = []
        # Each rank is shown a row once for each rollout and micro-batch, and one step ahead.
        self._row = lru_cache(2 * setup.args.per_device_train_batch_size)(setup.train.__getitem__)

    def prompts(self) -> Dataset:
        rows = Dataset.from_dict({"row": range(len(self.setup.train))})
        return lazy_map(rows, lambda batch: batch | {"prompt": list(map(self._messages, batch["row"]))})

    def total(self, completion_ids: Sequence[list[int]], row: Sequence[int], trainer_state: Any, **unused: Any) -> Any:
        setup = self.setup
        with distributed.rank_local():
            rows = list(map(self._row, row))
            completions = expand_copies(setup.model.vocabulary, setup.extractor, rows, completion_ids)
            samples, metrics = score_completions(setup, completions, trainer_state)
        documents = distributed.gather_list(rows[:: setup.args.num_generations])
        logs = self.logger.logs(documents, distributed.gather_list(samples), distributed.gather_list(metrics))
        self._unlogged.append(logs)
        self.state.documents += len(documents)
        return summary_scores(samples, setup.rewards, setup.args)[0].tolist()

    def on_log(self, args: Any, state: Any, control: Any, logs: Scores, **kwargs: Any) -> None:
        if "loss" not in logs:
            return
        dropped = ("rewards/", "step_time")
        ours = {name: value for name, value in logs.items() if not name.startswith(dropped)}
        ours |= means(self._unlogged) | {"loss/policy_avg": logs["loss"], "objective/kl_coef": self.setup.args.kl_coef}
        if (kl := logs.get("kl")) is not None and (length := logs.get("completions/mean_length")):
            ours["objective/kl"] = kl * length
        self._unlogged.clear()
        logs.clear()
        logs |= {name: value for name, value in ours.items() if value is not None}
        state.log_history[-1] = logs | {"step": state.global_step}

    def _messages(self, at: int) -> list[dict[str, str]]:
        """Return the request whose tokens are the row's source."""
        row = self._row(at)
        model = self.setup.model
        text = model.vocabulary.message(model.settings.source_prefix, row.source.text(row.example.document))
        return [{"role": "user", "content": text}]


def _subclass(algorithm: str) -> Any:
    """Return eros's subclass of TRL's `GRPOTrainer` or `RLOOTrainer`."""
    parent: Any = getattr(trl, f"{algorithm}Trainer")
    config = getattr(trl, f"{algorithm}Config")

    class ChatRLTrainer(RunMixin, parent):
        __doc__ = f"`PPOTrainer` returns this for a chat model under {algorithm.lower()}, with the same arguments."
        __qualname__ = f"Chat{algorithm}Trainer"
        STAGE = algorithm
        CONFIG = PPOConfig
        SHOWN = SHOWN
        load = staticmethod(load_stage_two)

        def set_up(self, setup: Setup, inputs: Inputs) -> Setup:
            check_options(setup, config)
            _check_groups(setup.args, algorithm.lower())
            log.info(f"This is a chat model, and TRL has no PPO, so its {algorithm}Trainer takes the steps.")
            setup = set_up_stage_two(setup, inputs, on_demand=True)
            self.rollouts = ChatRollouts(setup)
            needs_copy = setup.args.kl_coef and not has_adapter(setup.model)
            self._reference = deepcopy(setup.model.backbone.pretrained).eval() if needs_copy else None
            arguments = trl_arguments(setup, config, **_rollout_options(setup))
            arguments |= {"reward_funcs": self.rollouts.total, "train_dataset": self.rollouts.prompts()}
            return replace(setup, for_trl=arguments, callbacks=[self.rollouts.logger])

        def _build(self, *arguments: Any) -> None:
            """Give TRL its reference. TRL would load one by the model's name, which may have other weights by now."""
            super()._build(*arguments)
            self.callback_handler.callbacks.insert(0, self.rollouts)  # It comes before the trackers.
            self._own_callbacks.append(self.rollouts)
            self.beta = self.args.beta = self.setup.args.kl_coef
            if self._reference is not None:
                in_fp32 = getattr(self.args, "cast_lm_head_to_fp32", False)
                add_fused_lm_head(self._reference, temperature=self.args.temperature, cast_lm_head_to_fp32=in_fp32)
                if self.is_sharded:
                    prepare = prepare_deepspeed if self.is_deepspeed_enabled else prepare_fsdp
                    self.ref_model = prepare(self._reference, self.accelerator)
                else:
                    self.ref_model = self.accelerator.prepare_model(self._reference, evaluation_mode=True)
            with self.gatherer.gathered() as model, distributed.synchronized_errors():
                trial_samples(self.setup, model, self.state, 2)  # A broken reward fails before anything is written.

        def start_stage(self, checkpoint: Path | None) -> None:
            self.rollouts.state = self.rollouts.state.restarted(self.setup.args, checkpoint)

        def save_stage(self, folder: Path) -> None:
            self.rollouts.state.save(folder)

        def _get_train_sampler(self, dataset: Any = None) -> GroupSampler:
            return GroupSampler(len(self.train_dataset), self.args)

    ChatRLTrainer.__name__ = ChatRLTrainer.__qualname__
    return ChatRLTrainer


def _rollout_options(setup: Setup) -> dict[str, Any]:
    """Return eros's options of stage two under TRL's names."""
    args = setup.args
    rollouts = args.per_device_train_batch_size * args.num_generations
    # Sharded ranks must make as many passes as each other, whatever the lengths of their prompts.
    in_parts = args.device.type == "cpu" and distributed.world_size() == 1
    sampling = _PLAIN_SAMPLING | {"prefill_chunk_size": _CPU_PREFILL_TOKENS if in_parts else None}
    return fitting_batches(setup, rollouts // args.gradient_accumulation_steps) | {
        "num_generations": args.num_generations,
        "max_completion_length": args.max_target_length,
        "temperature": args.temperature,
        "cache_implementation": args.cache_implementation,
        "beta": 0.0,  # The trainer sets it later, with the reference.
        "epsilon": args.cliprange,
        "disable_dropout": True,
        "chat_template_kwargs": TEMPLATE_OPTIONS,
        "generation_kwargs": None if (args.trl_options or {}).get("use_vllm") else sampling,
    }


def _check_groups(args: PPOConfig, estimator: str) -> None:
    if args.advantage_estimator != estimator:
        raise ErosError(
            f"advantage_estimator is {args.advantage_estimator}, but TRL has no PPO for a chat model, and this is its "
            f"{estimator}. Set it to grpo or rloo."
        )
    if args.num_ppo_epochs != 1:
        raise ErosError("num_ppo_epochs has no meaning for a chat model. Set TRL's num_iterations instead.")
    if (rollouts := args.per_device_train_batch_size * args.num_generations) % args.gradient_accumulation_steps:
        raise ErosError(f"gradient_accumulation_steps must divide a process's {rollouts} rollouts. Change it.")


ChatGRPOTrainer = _subclass("GRPO")
ChatRLOOTrainer = _subclass("RLOO")
