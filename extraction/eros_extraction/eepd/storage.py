"""Saves and loads an extractor's folder: the encoder as transformers saves it, the span head, and `eepd.json`."""

import hashlib
from dataclasses import asdict
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from transformers import AutoModel, AutoTokenizer, PreTrainedModel

from eros_extraction.eepd.model import EEPD, EEPDSettings
from eros_extraction.errors import as_eros_error
from eros_extraction.pretrained import load_pretrained, refuse_missing_weights
from eros_extraction.versioned import read_versioned, write_versioned

FORMAT_VERSION = 2
"""A folder of version 2 may have the field `legacy_splitting`, which is ignored."""
SETTINGS_FILE = "eepd.json"
HEAD_FILE = "span_head.safetensors"


def save(model: EEPD, folder: Path, encoder: PreTrainedModel) -> None:
    """Write the model to `folder`. `encoder` is the model's backbone, with any adapter merged."""
    encoder.save_pretrained(folder)
    model.reader.tokenizer.save_pretrained(folder)
    save_file(model.head.state_dict(), folder / HEAD_FILE)
    write_versioned(folder / SETTINGS_FILE, FORMAT_VERSION, asdict(model.settings))


def load(folder: Path) -> EEPD:
    """Load the model on the CPU, in evaluation mode."""
    problem = f"extractor eepd:{folder}: the folder holds no complete extractor"
    errors = OSError, ValueError, KeyError, TypeError, AttributeError, RuntimeError, SafetensorError
    with as_eros_error(problem, "Give the output_dir of `eros train-extractor`.", *errors):
        stored = read_versioned(folder / SETTINGS_FILE, FORMAT_VERSION)
        stored.pop("legacy_splitting", None)
        model = EEPD(load_encoder(str(folder)), AutoTokenizer.from_pretrained(folder), EEPDSettings(**stored))
        model.head.load_state_dict(load_file(folder / HEAD_FILE))
    return model.eval()


def load_encoder(name: str) -> PreTrainedModel:
    encoder, loaded = load_pretrained(AutoModel, name, dtype="float32")
    if encoder.config.is_encoder_decoder:
        raise ValueError("it is an encoder-decoder")
    refuse_missing_weights(loaded, unless="pooler")  # EEPD does not use the pooler.
    return encoder


def fingerprint(folder: Path) -> str:
    """Hash the files' content, so that the copy in a summarizer's folder shares the original's cached entities."""
    digests = []
    for path in [folder / SETTINGS_FILE, folder / HEAD_FILE, *sorted(folder.glob("model*.safetensors"))]:
        with path.open("rb") as file:
            digests.append(hashlib.file_digest(file, "sha1").hexdigest())
    return " ".join(digests)
