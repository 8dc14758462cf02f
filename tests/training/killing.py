"""Kills a run at random moments, and resumes it each time. Forking spares each try the seconds that imports take."""

import json
import os
import random
import signal
import sys
import threading
import time
import traceback
from pathlib import Path

import tiny
from tqdm import tqdm
from transformers import TrainerCallback

from eros import ExtractorConfig, ExtractorTrainer, PPOConfig, PPOTrainer, SFTConfig, SFTTrainer

KILLS, STEPS = 20, 36


def build(stage, folders, out):
    options = {"output_dir": out, "max_steps": STEPS, "save_steps": 1, "save_total_limit": 2, "eval_steps": 9}
    options |= {"per_device_train_batch_size": 3, "learning_rate": 1e-3, "use_cpu": True, "logging_steps": 1}
    options |= {"resume_from_checkpoint": "auto", "disable_tqdm": True}
    if stage == "sft":
        args = SFTConfig(extractor=folders["extractor"], max_target_length=12, **options)
        return SFTTrainer(folders["dropout"], args, tiny.pairs(), tiny.unseen(tiny.pairs(2)))
    if stage == "ppo":
        args = PPOConfig(num_generations=1, temperature=1.5, max_target_length=8, target_kl=0.01, horizon=10, **options)
        return PPOTrainer(folders["trained"], tiny.PAPERS_REWARDS, args, tiny.pairs(), tiny.unseen(tiny.pairs(2)))
    args = ExtractorConfig(model_name_or_path=folders["encoder"], **options)
    return ExtractorTrainer(args=args, train_dataset=tiny.labeled(10), eval_dataset=tiny.unseen(tiny.labeled(4)))


class Announce(TrainerCallback):
    def __init__(self, pipe):
        self.pipe = pipe

    def on_train_begin(self, *arguments, **more):
        os.write(self.pipe, b"!")


def attempt(stage, folders, out, seconds=None):
    """Returns its exit status, and how long it trained."""
    listen, tell = os.pipe()
    if not (child := os.fork()):
        try:
            trainer = build(stage, folders, out)
            trainer.add_callback(Announce(tell))
            trainer.train()
            os._exit(0)
        except BaseException:
            traceback.print_exc()
            os._exit(1)
    os.close(tell)
    os.read(listen, 1)
    began = time.monotonic()
    if seconds is not None:
        time.sleep(seconds)
        os.kill(child, signal.SIGKILL)
    return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]), time.monotonic() - began


if __name__ == "__main__":
    tiny.speed_up()
    # Forks would share tqdm's own lock, and one that was killed holding it would stop the rest.
    tqdm.set_lock(threading.RLock())
    tqdm.monitor_interval = 0
    stage, folders, out, rng = sys.argv[1], json.loads(sys.argv[2]), Path(sys.argv[3]), random.Random(0)
    build(stage, folders, out / "imports")
    status, whole = attempt(stage, folders, out / "unbroken")
    statuses = [attempt(stage, folders, out / "killed", rng.uniform(0, 1.5 * whole / KILLS))[0] for _ in range(KILLS)]
    print(json.dumps([status, *statuses, attempt(stage, folders, out / "killed")[0]]))
