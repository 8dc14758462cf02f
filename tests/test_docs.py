"""The manual's examples run, on tiny models that stand in under the Hub's names. Its links and lists are whole."""

import csv
import json
import re
import runpy
import shlex
import shutil
from itertools import pairwise
from pathlib import Path

import datasets
import pdf
import pytest
import tiny
from transformers import AutoModelForTokenClassification, GPT2Config, GPT2LMHeadModel

from eros import CheckerConfig, DPOConfig, ExtractorConfig, ExtractorTrainer, PPOConfig, SFTConfig
from eros.cli.parser import build_parser
from eros.topics.search import ENCODER
from eros.training.launch import parse_config
from eros_rewards.claims.entailment import BASE_MODEL

ROOT = Path(__file__).parents[1]
PAGES = [ROOT / "README.md", ROOT / "CHANGELOG.md", *sorted((ROOT / "docs").glob("*.md"))]
CONFIGS = {
    "sft": SFTConfig,
    "ppo": PPOConfig,
    "dpo": DPOConfig,
    "train-extractor": ExtractorConfig,
    "train-checker": CheckerConfig,
}
PROMISED = (ROOT / "tests/promises/interface.txt").read_text().splitlines()
ONLY_PARSED = ("fetch", "push", "--push_to_hub", "ratings")
"""They need the network, or sheets that people filled in. Each has tests of its own."""
OUTPUT_FLAGS = ("--html", "--output", "--per-row", "--sheet")
POLICY = "this policy says that Acme Labs collects your email address and sends it to Google every day."


def blocks(page):
    return re.findall(r"^```(\w+)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


def commands(block):
    """The arguments of `eros` for each line that runs it or a recipe."""
    for line in block.replace("\\\n", " ").splitlines():
        line = re.sub(r"^accelerate launch .*?recipes/(\w+)\.py", r"eros \1", line)
        words = shlex.split(re.sub(r"^eros (extractor|checker)", r"eros train-\1", line), comments=True)
        if words[:1] == ["eros"]:
            yield words[1:]


def split(name, rows):
    return tiny.unseen(rows) if name.endswith("validation") else rows


@pytest.fixture(scope="module")
def files(bart, trained, trained_chat, tmp_path_factory):
    """Every file and model that the examples name."""
    folder, rows = tmp_path_factory.mktemp("manual"), tiny.pairs(4)
    for name in ("facebook/bart-base", "facebook/bart-large-cnn", "runs/sft", "runs/ppo", "me/policies"):
        shutil.copytree(trained, folder / name, ignore=shutil.ignore_patterns("checkpoint-*"))
    shutil.copytree(trained_chat, folder / "HuggingFaceTB/SmolLM2-135M-Instruct")
    encoder = tiny.save_encoder(folder / "FacebookAI/roberta-base")
    shutil.copytree(encoder, folder / ENCODER)
    shutil.copytree(encoder, tagger := folder / "dslim/bert-base-NER")
    AutoModelForTokenClassification.from_pretrained(encoder, id2label={0: "O", 1: "B-ORG"}).save_pretrained(tagger)
    args = ExtractorConfig(model_name_or_path=encoder, output_dir=folder / "runs/eepd", max_steps=1, use_cpu=True)
    ExtractorTrainer(args=args, train_dataset=tiny.labeled(6)).train()
    for name in ("pd_sum/spans", "saved", "policies", "defacto"):
        (folder / name).mkdir(parents=True)
    for name in ("train", "validation", "test", "more", "pd_sum/train", "pd_sum/validation"):
        with (folder / f"{name}.csv").open("w", newline="") as file:
            csv.writer(file).writerows([rows[0], *(row.values() for row in split(name, rows))])
        (folder / f"pd_sum/spans/{Path(name).name}.json").write_text(json.dumps(split(name, tiny.labeled(6))))
    for name in ("predictions", "sft", "ppo"):
        tiny.write_jsonl(folder / f"{name}.jsonl", [row | {"prediction": row["summary"]} for row in rows])
    for name in ("saved/a.txt", "policies/a.txt"):
        (folder / name).write_text(rows[0]["document"])
    (folder / "policy.txt").write_text(POLICY)
    (folder / "policy.pdf").write_bytes(pdf.pdf_of([rows[0]["document"]]))
    tiny.save_nli(folder / BASE_MODEL, favoring="entailment")
    tiny.save_shipped(folder / "shipped", folder / BASE_MODEL, ENCODER)
    for name in ("train", "validation", "test"):
        tiny.write_jsonl(folder / f"defacto/{name}.jsonl", split(name, tiny.judged(4)))
    words, causal = tiny.tokenizer("bart"), folder / "distilbert/distilgpt2"
    GPT2LMHeadModel(GPT2Config(vocab_size=len(words), n_embd=8, n_layer=1, n_head=1)).save_pretrained(causal)
    words.save_pretrained(causal)
    (folder / "summary.txt").write_text(rows[0]["summary"])
    (folder / "drugs.txt").write_text("insulin\tDRUG")
    (folder / "my.yaml").write_text("train_file: train.csv")
    [plugin] = [code for _, code in blocks(ROOT / "docs/rewards.md") if code.startswith("def brevity")]
    (folder / "my_file.py").write_text(plugin)
    shutil.copytree(ROOT / "recipes", folder / "recipes")
    return folder


def python_names(monkeypatch):
    """What the examples leave to the reader."""
    rows = tiny.pairs(4)
    documents, references = ([row[name] for row in rows] for name in ("document", "summary"))
    monkeypatch.setattr("transformers.training_args.is_torch_bf16_gpu_available", lambda: True)  # GRPO's default.
    return {
        **{
            "train": rows,
            "validation": tiny.unseen(rows),
            "texts": documents,
            "documents": documents,
            "model": "distilbert/distilgpt2",
        },
        **{"summaries": references, "references": references},
        "rows": datasets.Dataset.from_list([row | {"prompt": "x"} for row in rows]),
        "my_reward": lambda completions, **kwargs: list(map(len, completions)),
    }


def run(eros, words):
    """A command must leave what it is for: a trained model, or printed results and every file that it names."""
    if trains := words[0] in CONFIGS:
        words = [*words, "--use_cpu", "--max_steps", "1", "--learning_rate", "1e-6", "--overwrite_output_dir"]
        words += ["--max_target_length", "24"] * (words[0] in ("sft", "ppo", "dpo"))
        words += ["--temperature", "5"] * (words[0] == "dpo")  # Or a model that knows its rows gives no pair.
    before, result = stamps(), eros(*words)
    assert result.status == 0, f"{shlex.join(words)}\n{result.err}"
    written = {path for path, stamp in stamps().items() if before.get(path) != stamp and path.stat().st_size}
    assert {Path(name) for flag, name in pairwise(words) if flag in OUTPUT_FLAGS} <= written
    if "--dry_run" in words:
        assert not written and "steps: 1," in result.out
    elif trains or words[0] == "merge":
        folder = Path(parse_config(CONFIGS[words[0]], words[1:]).output_dir if trains else words[2])
        assert any(path.parent == folder and path.suffix == ".safetensors" for path in written), words
        assert not trains or [row["step"] for row in tiny.read_steps(folder / "metrics.jsonl")] == [1]
    else:
        assert bool(result.out.strip()) != ("--output" in words), words


def stamps():
    return {path: path.stat().st_mtime_ns for path in Path().rglob("*") if path.is_file()}


def parse(words):
    """For a command that cannot run here: its flags are known, and the config that it names is there."""
    if words[0] in CONFIGS:
        args = parse_config(CONFIGS[words[0]], [*words[1:], "--use_cpu"])
        assert args.train_file == words[words.index("--train_file") + 1]
    else:
        assert build_parser().parse_known_args(words)[1] == []


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.stem)
def test_the_examples_run(page, files, eros, chat_server, tmp_path, monkeypatch):
    chat_server.answer = lambda request: tiny.pairs()[0]["summary"]
    monkeypatch.chdir(shutil.copytree(files, tmp_path / "here"))
    monkeypatch.setattr("eros_rewards.claims.entailment.SHIPPED", files / "shipped")
    for language, block in blocks(page):
        if language == "python":
            if "Trainer(" in block:
                for name in ("sft", "ppo") * ("runs/search" not in block):
                    shutil.rmtree(f"runs/{name}")
            exec(block, python_names(monkeypatch))
        elif language == "yaml" and block.startswith("topics:"):
            Path("example.yaml").write_text(block)
            run(eros, ["summarize", "policy.txt", "--topics", "example.yaml"])
        elif language == "yaml":
            Path("example.yaml").write_text(block)
            run(eros, ["ppo", "--config", "example.yaml", "--train_file", "train.csv"])
        elif language == "json":
            Path("example.jsonl").write_text(block.splitlines()[0])
            run(eros, ["extract", "example.jsonl", *["--score"] * ("entities" in block)])
        for words in commands(block) if language == "bash" else ():
            if page.stem != "results" and not set(words) & set(ONLY_PARSED):  # Results need real data.
                run(eros, words)
            else:
                parse(words)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text(encoding="utf-8")):
        target = page.parent / path if path else page
        assert target.exists()
        if anchor:
            headings = re.findall(r"^#+ (.*)", target.read_text(encoding="utf-8"), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


def test_the_reference_and_the_trainers_help_are_what_make_docs_writes(monkeypatch):
    monkeypatch.setenv("COLUMNS", "120")
    written = runpy.run_path(str(ROOT / "docs/reference.py"))["files"]()
    for path, content in written.items():
        assert path.read_text(encoding="utf-8").split() == content.split(), f"{path.name} is stale. Run `make docs`."
    page = written[ROOT / "docs/reference.md"]
    assert [name for kind in CONFIGS.values() for name in kind.options() if f"`{name}`" not in page] == []
    flags = {flag for line in PROMISED for flag in re.findall(r" (--[\w-]+)", line)}
    assert {flag for flag in flags if flag not in page} == {"--version"}


def test_the_logs_page_has_every_logged_number():
    pages = "".join((ROOT / f"docs/{name}.md").read_text(encoding="utf-8") for name in ("reference", "checking"))
    logged = {line.split()[-1].removeprefix("eval_") for line in PROMISED if "/metrics " in line}
    assert "objective/kl" in logged
    assert [name for name in logged if re.sub(r"^rewards/.*", "rewards/NAME", name) + "`" not in pages] == []
