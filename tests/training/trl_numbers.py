"""Write what TRL 0.11.4's `PPOTrainer` makes of fixed inputs, for the test that holds our equations equal to it.

In the environment that `python -m benchmarks.speed` installs:

    python tests/training/trl_numbers.py > tests/training/trl_numbers.json
"""

import json

import torch
import trl
from transformers import AutoTokenizer, BartConfig, BartForConditionalGeneration


def main() -> None:
    options = {"gamma": 0.97, "lam": 0.9, "cliprange": 0.2, "cliprange_value": 0.15, "vf_coef": 0.3}
    config = trl.PPOConfig(batch_size=4, mini_batch_size=4, init_kl_coef=0.07, target=1.0, horizon=100, **options)
    shape = BartConfig(d_model=16, encoder_layers=1, decoder_layers=1)
    model = trl.AutoModelForSeq2SeqLMWithValueHead.from_pretrained(BartForConditionalGeneration(shape))
    trainer = trl.PPOTrainer(config, model, tokenizer=AutoTokenizer.from_pretrained("facebook/bart-base"))

    torch.manual_seed(0)
    mask = (torch.arange(6) < torch.tensor([[6], [1], [4], [3]])).long()
    scores = torch.randn(4)
    old = -3 * torch.rand(4, 6)
    values = torch.randn(4, 6)
    reference, new, new_values = (start + 0.3 * torch.randn(4, 6) for start in (old, old, values))
    rewards, _, kl = trainer.compute_rewards(scores, old, reference, mask)
    kept_values, advantages, returns = trainer.compute_advantages(values, rewards, mask)
    *_, stats = trainer.loss(old, kept_values, torch.zeros(4, 6, 2), new_values, new, mask, advantages, returns)
    trainer.kl_ctl.update((kl * mask).sum(1).mean().item(), 4)

    tensors = {"mask": mask, "scores": scores, "log_probs": old, "reference_log_probs": reference, "values": values}
    tensors |= {"new_log_probs": new, "new_values": new_values}
    tensors |= {"rewards": rewards * mask, "advantages": advantages * mask, "returns": returns * mask}
    names = ("loss/policy", "loss/value", "loss/total", "policy/clipfrac", "policy/approxkl", "val/clipfrac")
    numbers = {
        "made_by": f"tests/training/trl_numbers.py, with trl {trl.__version__} and torch {torch.__version__}",
        "options": options | {"kl_coef": 0.07, "target_kl": 1.0, "horizon": 100},
        **{name: tensor.tolist() for name, tensor in tensors.items()},
        **{name: stats[name].item() for name in names},
        "adapted_kl_coef": float(trainer.kl_ctl.value),
    }
    print("{\n" + ",\n".join(f" {json.dumps(name)}: {json.dumps(value)}" for name, value in numbers.items()) + "\n}")


if __name__ == "__main__":
    main()
