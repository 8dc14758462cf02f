"""W&B's `WANDB_LOG_MODEL`. transformers would have another `Trainer` save the model, which loses all that is eros's."""

import os
from pathlib import Path
from typing import Any

from transformers.integrations import WandbCallback
from transformers.integrations.integration_utils import WandbLogModel

from eros.data.run_options import CONFIG_FILE
from eros.model.folder import CARD_FILE, own_model_files


class WandbFolderCallback(WandbCallback):
    def on_train_end(self, *arguments: Any, **options: Any) -> None:
        """The model is not saved yet. The trainer calls `log_model` when it is."""

    def log_model(self, folder: Path) -> None:
        import wandb

        if wandb.run is None or not WandbLogModel(os.getenv("WANDB_LOG_MODEL", "false")).is_enabled:
            return
        artifact = wandb.Artifact(f"model-{wandb.run.id}", type="model", metadata={"final_model": True})
        for path in [*own_model_files(folder), folder / CARD_FILE, folder / CONFIG_FILE]:
            (artifact.add_dir if path.is_dir() else artifact.add_file)(str(path), name=path.name)
        wandb.run.log_artifact(artifact, aliases=["final_model"])
