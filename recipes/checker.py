"""accelerate launch recipes/checker.py [--config FILE.yaml] [--OPTION VALUE ...]"""

from eros import CheckerConfig, CheckerTrainer, launch

if __name__ == "__main__":
    launch(CheckerConfig, CheckerTrainer)
