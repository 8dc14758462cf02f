"""Where a PPO step in bf16 parts from one in fp32: in its arithmetic, or in what it samples.

    python benchmarks/precision.py xsum/validation.jsonl

Both sample from one model with the same random numbers. Gradients are those of the step's first update.
"""

import argparse
import json
import tempfile
from pathlib import Path

import torch
from torch import Tensor

from eros import PPOConfig, PPOTrainer
from eros.matmul import choose_matmul_backend
from eros.process import as_command, quiet_libraries
from eros.training.ppo.trajectory import Trajectory
from eros.training.precision import autocast
from eros.training.rewards import sources_of

DOCUMENTS = 16
GROUP = 4


def rollouts(trainer: PPOTrainer, seed: int) -> Trajectory:
    rng = torch.Generator().manual_seed(seed)
    sampled = trainer.sampler.sample(trainer.policy, trainer.train_dataset[:DOCUMENTS], rng, trainer.state)
    return trainer.with_advantages(sampled)


def gradient(trainer: PPOTrainer, trajectory: Trajectory) -> tuple[Tensor, Tensor]:
    """Of the policy's loss, at length 1; and each action's |log ratio|, which should be 0."""
    trainer.model.zero_grad()
    log_ratios = []
    for rows in torch.arange(DOCUMENTS * GROUP).split(2 * GROUP):
        part = trajectory[rows]
        sources, about = sources_of(trainer.train_dataset[:DOCUMENTS], rows // GROUP, trainer.args.device)
        with autocast(trainer.args):
            log_ratio = trainer.policy(sources, part.actions, about)[0] - part.log_probs
        (log_ratio.exp() * part.advantages).sum().backward()
        log_ratios.append(log_ratio.detach()[part.mask].abs())
    whole = torch.cat([weights.grad.flatten() for weights in trainer.model.parameters() if weights.grad is not None])
    return whole / whole.square().sum().sqrt(), torch.cat(log_ratios)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("file", type=Path)
    parser.add_argument("--model", default="google/flan-t5-base")
    args = parser.parse_args()
    quiet_libraries()
    choose_matmul_backend()

    def trainer(bf16: bool) -> PPOTrainer:
        config = PPOConfig(
            output_dir=folder,
            train_file=str(args.file),
            bf16=bf16,
            bf16_if_supported=False,
            use_cpu=True,
            freeze_encoder=True,
            max_source_length=256,
            max_target_length=32,
            num_generations=GROUP,
            advantage_estimator="rloo",
        )
        return PPOTrainer(args.model, ["rouge_l"], config)

    with tempfile.TemporaryDirectory() as folder:
        full = trainer(False)
        half = trainer(True)
    first = rollouts(full, 0)
    again = rollouts(full, 1)
    rounded = rollouts(half, 0)
    exact, exact_ratios = gradient(full, first)
    own, ratios = gradient(half, rounded)
    others = {
        "bf16, on fp32's samples": gradient(half, first)[0],
        "bf16, on its own samples": own,
        "fp32, with another seed": gradient(full, again)[0],
    }
    pairs = zip(first.actions.tolist(), rounded.actions.tolist(), strict=True)
    figures = {
        "samples that are the same": sum(all(map(int.__eq__, one, other)) for one, other in pairs),
        "samples": DOCUMENTS * GROUP,
        "largest |log ratio|": {"fp32": exact_ratios.max().item(), "bf16": ratios.max().item()},
        "mean |log ratio|": {"fp32": exact_ratios.mean().item(), "bf16": ratios.mean().item()},
        "cosine with fp32's gradient": {name: (exact * g).sum().item() for name, g in others.items()},
    }
    print(json.dumps(figures, indent=2))


if __name__ == "__main__":
    with as_command():
        main()
