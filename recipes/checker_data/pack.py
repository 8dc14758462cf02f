"""Put the adapter, the token head and the settings of a run of `train.py` in the package, as the default checker.

python -m recipes.checker_data.pack runs/checker-shipped
"""

import argparse
import shutil
from pathlib import Path

import yaml
from peft import LoraConfig
from safetensors.torch import load_file, save

from eros.data.run_options import CONFIG_FILE
from eros.model.folder import UNMERGED_FILE
from eros_rewards.claims.entailment import BASE_MODEL, HEAD_FILE, SHIPPED, CheckerSettings


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("run", type=Path)
    run = parser.parse_args().run
    options = yaml.safe_load((run / CONFIG_FILE).read_text("utf-8"))
    weights = load_file(run / UNMERGED_FILE)
    if options["model_name_or_path"] != BASE_MODEL:
        parser.error(f"{run} did not start from {BASE_MODEL}.")
    modules = sorted({name.removeprefix("base_model.model.").partition(".lora_")[0] for name in weights})
    config = LoraConfig(
        base_model_name_or_path=BASE_MODEL,
        r=options["lora_r"],
        lora_alpha=options["lora_alpha"],
        target_modules=modules,
    )
    config.save_pretrained(SHIPPED)
    (SHIPPED / "adapter_model.safetensors").write_bytes(save({name: tensor.half() for name, tensor in weights.items()}))
    shutil.copyfile(run / HEAD_FILE, SHIPPED / HEAD_FILE)
    CheckerSettings.read(run).write(SHIPPED)


if __name__ == "__main__":
    main()
