"""A model's folder as one small JSON file, and back.

Text files are kept whole. Of a tensor only the name and shape are, and its values follow from the name.
"""

import zlib
from pathlib import Path

import numpy as np
import tiny
import torch
from safetensors.torch import load_file, save_file

_NOT_READ = ("README.md", "run_config.yaml", "samples.jsonl", "metrics.jsonl", "rng_state.pth", ".eros-manifest.json")


def describe(folder, root):
    files = {}
    for path in sorted(Path(folder).rglob("*")):
        name = path.relative_to(folder).as_posix()
        if path.is_dir() or name.startswith(("extractor/", "checkpoint-")) or name in _NOT_READ:
            continue
        if path.suffix == ".safetensors":
            files[name] = _shapes(load_file(path))
        elif path.suffix == ".pt":
            files[name] = _shapes(torch.load(path, weights_only=True))
        else:
            files[name] = " ".join(path.read_text().split()).replace(str(root), "elsewhere")
    return files


def rebuild(files, folder):
    for name, content in files.items():
        (path := Path(folder, name)).parent.mkdir(parents=True, exist_ok=True)
        if path.suffix == ".safetensors":
            save_file(_filled(content, name), path, metadata={"format": "pt"})
        elif path.suffix == ".pt":
            torch.save(_filled(content, name), path)
        else:
            path.write_text(content)
    if "eros.json" in files:
        tiny.save_extractor(Path(folder, "extractor"))
    return Path(folder)


def _shapes(value):
    if isinstance(value, torch.Tensor):
        return {"shape": list(value.shape)} if value.ndim else {"scalar": value.item()}
    if isinstance(value, dict):
        return {key: _shapes(item) for key, item in value.items()}
    return [_shapes(item) for item in value] if isinstance(value, list | tuple) else value


def _filled(value, name):
    if not isinstance(value, dict):
        return value
    if "scalar" in value:
        return torch.tensor(value["scalar"])
    if "shape" in value:
        # RandomState's stream is promised never to change.
        values = np.random.RandomState(zlib.crc32(name.encode())).normal(0, 0.3, value["shape"])
        return torch.tensor(values**2 + 0.01 if name.endswith(("_sq", "_rates")) else values, dtype=torch.float32)
    return {int(key) if str(key).isdigit() else key: _filled(item, f"{name} {key}") for key, item in value.items()}
