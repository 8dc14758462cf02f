"""accelerate launch recipes/ppo.py [--config FILE.yaml] [--OPTION VALUE ...]"""

from eros import PPOConfig, PPOTrainer, launch

if __name__ == "__main__":
    launch(PPOConfig, PPOTrainer)
