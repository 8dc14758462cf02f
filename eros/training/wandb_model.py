"""W&B's `WANDB_LOG_MODEL`. transformers would have another `Trainer` save the model, which loses all that is eros's."""

import os
from pathlib import Path
from typing import Any

from transformers.integrations import WandbCallback
from transformers.integrations.integration_utils import WandbLogModel

from eros.model.sharing import public_view


class WandbFolderCallback(WandbCallback):
    def on_train_end(self, *arguments: Any, **options: Any) -> None:
        """The model is not saved yet. The trainer calls `log_model` when it is."""

    def log_model(self, folder: Path, include_terms: bool) -> None:
        import wandb

        if wandb.run is None or not WandbLogModel(os.getenv("WANDB_LOG_MODEL", "false")).is_enabled:
            return
        artifact = wandb.Artifact(f"model-{wandb.run.id}", type="model", metadata={"final_model": True})
        with public_view(folder, include_terms) as view:
            artifact.add_dir(str(view))
            wandb.run.log_artifact(artifact, aliases=["final_model"])
