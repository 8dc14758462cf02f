"""accelerate launch recipes/dpo.py [--config FILE.yaml] [--OPTION VALUE ...]"""

from eros import DPOConfig, DPOTrainer, launch

if __name__ == "__main__":
    launch(DPOConfig, DPOTrainer)
