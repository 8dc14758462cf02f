"""accelerate launch recipes/sft.py [--config FILE.yaml] [--OPTION VALUE ...]"""

from eros import SFTConfig, SFTTrainer, launch

if __name__ == "__main__":
    launch(SFTConfig, SFTTrainer)
