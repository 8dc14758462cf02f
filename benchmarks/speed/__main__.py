"""Time eros beside other ways of doing the same work, and print each speed-up: the other's time over eros's.

    python -m benchmarks.speed --data DATA --json
    python -m benchmarks.speed --data DATA sft check

DATA holds a folder for each data set, such as `xsum/`. Each benchmark runs in a new process, with empty caches.
"""

import argparse
import json
from collections.abc import Callable
from functools import partial
from pathlib import Path

from benchmarks.speed import check, ctranslate, growth, ppo, ppo_default, sft, summarize
from benchmarks.speed.timing import Figures, in_new_process
from eros import ErosError
from eros.data.entity_cache import cache_folder
from eros.model.guard import is_guarded
from eros.process import as_command

_ppo = partial(ppo.measure, environment=cache_folder() / "trl-0.11.4")
# Each benchmark's function, and the file in DATA that it reads.
BENCHMARKS: dict[str, tuple[Callable[..., Figures], str]] = {
    "summarize_table": (summarize.table, "xsum/test.jsonl"),
    "summarize_policy": (summarize.policy, "pd_sum/test.csv"),
    "ppo_groups": (partial(_ppo, group=4, freeze_encoder=True), "xsum/train.jsonl"),
    "ppo_one_sample": (partial(_ppo, group=1, freeze_encoder=False), "xsum/train.jsonl"),
    "sft": (sft.measure, "xsum/train.jsonl"),
    "check": (check.measure, "claims/defacto_validation.jsonl"),
    "ctranslate2": (ctranslate.measure, "xsum/test.jsonl"),
    "ppo_news": (ppo_default.measure, "xsum/train.teacher.jsonl"),
    "ppo_policies": (ppo_default.measure, "pd_sum/train.csv"),
    "ppo_host": (ppo_default.host, "xsum/train.teacher.jsonl"),
    "growth": (growth.measure, "pd_sum/train.csv"),
}
_BY_DEFAULT = list(BENCHMARKS)[:6]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(BENCHMARKS)} (default: the first six)")
    parser.add_argument("--data", type=Path, required=True)
    parser.add_argument("--model", help="in place of each benchmark's own model; for check, a checker")
    parser.add_argument("--json", action="store_true", help="print one line")
    args = parser.parse_args()
    if args.model and is_guarded(Path(args.model)):
        raise ErosError(f"{args.model}: the other side cannot load this folder. Give what `eros export` makes of it.")
    names = args.names or _BY_DEFAULT
    for name in names:
        if name not in BENCHMARKS:
            raise ErosError(f"there is no benchmark {name}. Choose from {', '.join(BENCHMARKS)}.")
        if not (file := args.data / BENCHMARKS[name][1]).is_file():
            raise ErosError(f"{file}: there is no such file. Give --data the folder that holds the data sets.")

    details = {}
    for name in names:
        measure, file_name = BENCHMARKS[name]
        details[name] = in_new_process(measure, args.data / file_name, *([args.model] if args.model else []))
    speedups = {name: figures["speedup"] for name, figures in details.items() if "speedup" in figures}
    print(json.dumps(speedups | {"details": details}, indent=None if args.json else 2))


if __name__ == "__main__":
    with as_command():
        main()
