"""`interface.txt` lists what programs may rely on. A line may be added on purpose, and never taken away."""

import argparse
import inspect
import json
from pathlib import Path

import tiny

import eros as package
from eros.cli.parser import build_parser

OUR_METHODS = ("__call__", "from_pretrained", "train", "evaluate", "save_model", "push_to_hub", "to_dict", "save")
OUR_METHODS += ("predict", "create_model_card", "tag")


def parameters(name, function):
    """With the position of each that can be passed by position."""
    for at, parameter in enumerate(inspect.signature(function).parameters.values()):
        if not parameter.name.startswith(("self", "_")) and parameter.kind not in (
            parameter.VAR_KEYWORD,
            parameter.VAR_POSITIONAL,
        ):
            position = f" at {at}" * (parameter.kind is not parameter.KEYWORD_ONLY)
            yield f"python {name}({parameter.name}{position}){' required' * (parameter.default is parameter.empty)}"


def python_lines():
    for name in package.__all__:
        thing = getattr(package, name)
        yield f"python {name}"
        if name.endswith("Config"):
            yield from (f"option {name} {option}" for option in thing.options())
        elif name != "ErosError":
            yield from parameters(name, thing)
            for method in OUR_METHODS:
                if inspect.isclass(thing) and any(method in vars(base) for base in thing.__mro__ if base is not object):
                    yield f"python {name}.{method}"
                    yield from parameters(f"{name}.{method}", getattr(thing, method))


def flag_lines(parser):
    yield f"command {parser.prog}"
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            yield from (line for command in action.choices.values() for line in flag_lines(command))
        elif action.option_strings and action.dest != "help":
            yield f"command {parser.prog} {action.option_strings[0]}"


def field_lines(name, value):
    if isinstance(value, list) and value:
        yield from field_lines(name, value[0])
    for key, item in value.items() if isinstance(value, dict) else ():
        yield f"json {name} {key}"
        if isinstance(item, list) or key in ("src_p", "scores", "differences"):
            yield from field_lines(f"{name} {key}", item)


def test_the_interface_is_what_was_promised(eros, trained, extractor, sft, ppo, tmp_path, monkeypatch):
    rows = tiny.write_jsonl(tmp_path / "a.jsonl", tiny.pairs(2))
    spans = tiny.write_jsonl(tmp_path / "b.jsonl", tiny.labeled(3))
    checker, judged = tiny.save_nli(tmp_path / "nli"), tiny.write_jsonl(tmp_path / "d.jsonl", tiny.judged(2))
    (tmp_path / "topics.yaml").write_text(json.dumps({"topics": {"a": [tiny.pairs()[0]["document"]]}}))
    monkeypatch.setattr("eros.topics.search.ENCODER", str(tiny.save_encoder(tmp_path / "encoder")))
    monkeypatch.setattr("eros.topics.search.THRESHOLD", 0)
    commands = {
        "check": ["check", judged, "--checker", checker],
        "check --score": ["check", judged, "--checker", checker, "--score"],
        "summarize --verify": ["summarize", rows, "--model", trained, "--verify", "--checker", checker],
        "summarize --topics": ["summarize", rows, "--topics", tmp_path / "topics.yaml"],
        "evaluate --checker": ["evaluate", judged, "--checker", checker],
        "summarize": ["summarize", rows, "--model", trained, "--faithful"],
        "evaluate": ["evaluate", rows, "--model", trained, "--faithful", "--per-row", tmp_path / "per-row.jsonl"],
        "compare": ["compare", trained, "--data", rows],
        "extract": ["extract", rows, "--extractor", extractor],
        "score": ["extract", spans, "--extractor", extractor, "--score"],
        "stats": ["data", "stats", rows, "--model", trained],
        "filter": ["data", "filter", rows, tmp_path / "c.jsonl", "--extractor", extractor],
    }
    printed = {name: json.loads(eros(*command, "--json").out.splitlines()[0]) for name, command in commands.items()}
    given = {}
    sft(max_steps=1, validation=tiny.pairs(2)).train()
    ppo(
        rewards=lambda **arguments: given.update(arguments) or [0.0] * len(given["id"]),
        max_steps=1,
        validation=tiny.pairs(2),
    ).train()
    for name in ("per-row", "sft/metrics", "ppo/metrics", "ppo/samples"):
        printed[name] = (tiny.read_steps if "metrics" in name else tiny.read_jsonl)(tmp_path / f"{name}.jsonl")
    now = {*python_lines(), *flag_lines(build_parser()), *(f"plugin {name}" for name in given)}
    now |= {line for name, value in printed.items() for line in field_lines(name, value) if "<lambda>" not in line}
    (tmp_path / "interface.txt").write_text("".join(f"{line}\n" for line in sorted(now)))
    promised = set(Path(__file__).with_name("interface.txt").read_text().splitlines())
    assert sorted(promised - now) == [], "these were promised, and are gone"
    assert sorted(now - promised) == [], f"these are new. If they are meant, copy {tmp_path / 'interface.txt'}"
