"""Time `eros serve` under 16 clients beside `eros summarize`, compare their summaries, and follow the server's memory.

    taskset -c 0 python benchmarks/server.py MODEL DATA/xsum/train.jsonl --rows 2000

Flags that are not listed here go to both commands. Each side starts with an empty entity cache, and its first rows
are not timed. The clients send one document a request. Their own CPU time counts only in the wall time.
"""

import argparse
import json
import os
import re
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from itertools import islice
from pathlib import Path
from typing import Any
from urllib.request import ProxyHandler, Request, build_opener

import psutil

CLIENTS = 16
WARM_UP = 8
"""`eros summarize` prints this many rows after its first batch."""


def start(arguments: list[str], cache: Path, **pipes: Any) -> psutil.Popen:
    environment = os.environ | {"EROS_CACHE": str(cache)}
    return psutil.Popen([sys.executable, "-m", "eros", *arguments], env=environment, text=True, **pipes)


def clock(process: psutil.Process) -> dict[str, float]:
    spent = process.cpu_times()
    return {"wall": time.perf_counter(), "cpu": spent.user + spent.system}


def seconds_since(began: dict[str, float], process: psutil.Process) -> dict[str, float]:
    return {kind: round(now - began[kind], 2) for kind, now in clock(process).items()}


def by_command(model: str, documents: list[str], flags: list[str], folder: Path) -> tuple[list[str], dict]:
    table = folder / "documents.jsonl"
    table.write_text("".join(json.dumps({"document": text}) + "\n" for text in documents), encoding="utf-8")
    arguments = ["summarize", str(table), "--model", model, "--json", *flags]
    with start(arguments, folder / "command", stdout=subprocess.PIPE) as command:
        lines = list(islice(command.stdout, WARM_UP))
        began = clock(command)
        lines += islice(command.stdout, len(documents) - WARM_UP)
        seconds = seconds_since(began, command)
    return [json.loads(line)["prediction"] for line in lines], seconds


def by_server(model: str, documents: list[str], flags: list[str], folder: Path) -> tuple[list[str], dict, list[int]]:
    """Return the summaries, the seconds, and the server's resident megabytes after each request."""
    server = start(["serve", model, "--port", "0", *flags], folder / "server", stderr=subprocess.PIPE)
    opener = build_opener(ProxyHandler({}))
    megabytes = list[int]()

    def ask(document: str) -> str:
        body = json.dumps({"documents": [document]}).encode()
        with opener.open(Request(f"{url}/summarize", body, {"Content-Type": "application/json"}), timeout=600) as reply:
            megabytes.append(server.memory_info().rss // 10**6)
            return json.load(reply)["rows"][0]["prediction"]

    try:
        url = next(found[1] for line in server.stderr if (found := re.search(r"running on (http\S+)", line)))
        with ThreadPoolExecutor(CLIENTS) as clients:
            summaries = list(clients.map(ask, documents[:WARM_UP]))
            began = clock(server)
            summaries += clients.map(ask, documents[WARM_UP:])
            return summaries, seconds_since(began, server), megabytes
    finally:
        server.terminate()
        server.wait()


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("model")
    parser.add_argument("table", type=Path, help="JSON Lines, with the column `document`")
    parser.add_argument("--rows", type=int, default=2000)
    args, flags = parser.parse_known_args()
    with args.table.open(encoding="utf-8") as file:
        documents = [json.loads(line)["document"] for line in islice(file, args.rows)]
    with tempfile.TemporaryDirectory() as folder:
        written, command_seconds = by_command(args.model, documents, flags, Path(folder))
        served, server_seconds, megabytes = by_server(args.model, documents, flags, Path(folder))
    figures = {
        "rows": len(documents),
        "same_summaries": sum(one == other for one, other in zip(written, served, strict=True)),
        "seconds": {"command": command_seconds, "server": server_seconds},
        "share_of_speed": {kind: round(command_seconds[kind] / server_seconds[kind], 2) for kind in server_seconds},
        "megabytes_after_each_tenth": [megabytes[tenth * len(megabytes) // 10 - 1] for tenth in range(1, 11)],
    }
    print(json.dumps(figures))


if __name__ == "__main__":
    main()
