"""accelerate launch recipes/extractor.py [--config FILE.yaml] [--OPTION VALUE ...]"""

from eros import ExtractorConfig, ExtractorTrainer, launch

if __name__ == "__main__":
    launch(ExtractorConfig, ExtractorTrainer)
