"""Tiny random models, tokenizers and data, built without the network. In the data only names are capitalized."""

import gc
import json
import random
from functools import cache
from pathlib import Path

import spacy
import torch
from peft import LoraConfig, get_peft_model
from safetensors.torch import load_file
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoModelForSeq2SeqLM,
    AutoModelForSequenceClassification,
    BartConfig,
    BartTokenizer,
    PegasusConfig,
    PegasusTokenizer,
    RobertaConfig,
    T5Config,
    T5Tokenizer,
    TokenizersBackend,
    XLNetConfig,
)

from eros.data.batches import SourceBatch, TargetBatch
from eros.data.examples import Example
from eros.data.preparation import Labeling, label, prepare
from eros.model.loader import load_model, set_extractor
from eros_extraction.entity import folder_stamp
from eros_extraction.loader import load_extractor
from eros_rewards.claims.calibration import Calibration
from eros_rewards.claims.entailment import CheckerSettings

PAPERS_REWARDS = ["rouge_l", "conciseness", "entity", "src_p"]
"""They need no checker, as the default ones do."""
NAMES = ["Acme", "Borealis Labs", "Cobalt", "Dunmore", "Everly Group", "Fathom", "Gannet", "Halcyon"]
THINGS = ["email", "location", "photos", "contacts"]
FAMILIES = ["bart", "t5", "pegasus"]


def speed_up():
    """Call it once in a process that builds many trainers."""
    torch.set_num_threads(1)  # Tiny tensors are slower on several.
    gc.set_threshold(100_000)
    gc.freeze()  # Or every full collection walks all of torch and transformers.
    load = spacy.load
    cached = cache(lambda name, stamp, **options: load(name, **options))
    spacy.load = lambda name, **options: cached(name, folder_stamp(name), **options)


def pairs(count=8):
    """The first eight summaries start with different names."""
    rows = []
    for at in range(count):
        owner, partner, thing = NAMES[at % 8], NAMES[(at + 3 + at // 8) % 8], THINGS[at % 4]
        document = f"this policy says that {owner} collects your {thing} and sends it to {partner} every day."
        rows.append({"id": f"r{at}", "document": document, "summary": f"{owner} shares {thing} with {partner}."})
    return rows


def unseen(rows):
    """The rows with slightly other documents, since a run does not validate on a document that it trains on."""
    column = "text" if "text" in rows[0] else "document"
    return [row | {column: row[column] + "."} for row in rows]


def invented_name(rng: random.Random):
    return "".join(rng.choice("bcdfgklmnprst") + rng.choice("aeiou") for _ in range(3)).title()


def write_jsonl(path, rows):
    Path(path).write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")
    return str(path)


def read_jsonl(path):
    return [json.loads(line) for line in Path(path).read_text(encoding="utf-8").splitlines()]


def read_steps(path):
    """The lines of `metrics.jsonl` that training logged, without the starting model's validation."""
    return [row for row in read_jsonl(path) if row["step"]]


def save_extractor(folder, labels=None):
    """A pipeline of rules. `labels` gives the pattern that each of a label's words begins with."""
    nlp = spacy.blank("en")
    rules = [(label, {"TEXT": {"REGEX": start}, "OP": "+"}) for label, start in (labels or {"ORG": "^[A-Z]"}).items()]
    nlp.add_pipe("entity_ruler").add_patterns([{"label": label, "pattern": [word]} for label, word in rules])
    nlp.to_disk(folder)
    return f"spacy:{folder}"


def tokenizer(family):
    corpus = [row[column] for row in pairs(16) for column in ("document", "summary")]
    if family == "bart":
        trained = ByteLevelBPETokenizer()
        specials = ["<s>", "<pad>", "</s>", "<unk>"]
        trained.train_from_iterator(corpus, vocab_size=380, special_tokens=specials, show_progress=False)
        model = json.loads(trained.to_str())["model"]
        vocab = model["vocab"] | {"<mask>": len(model["vocab"])}
        return BartTokenizer(vocab=vocab, merges=[tuple(merge) for merge in model["merges"]])
    words = sorted({"▁" + word.strip(".") for text in corpus for word in text.split()})
    pieces = [(word, -2.0) for word in words] + [(c, -6.0) for c in ["▁", *map(chr, range(33, 127))]]
    if family == "t5":
        return T5Tokenizer(vocab=[("<pad>", 0.0), ("</s>", 0.0), ("<unk>", 0.0), *pieces], extra_ids=0)
    specials = [(token, 0.0) for token in ("<pad>", "</s>", "<mask_1>", "<mask_2>", "<unk>")]
    return PegasusTokenizer(vocab=specials + pieces, offset=2, additional_special_tokens=[])


def save_model(folder, family="bart", dropout=0.0, generation=None, **overrides):
    words = tokenizer(family)
    ids = {"pad_token_id": words.pad_token_id, "eos_token_id": words.eos_token_id}
    shape = {"d_model": 32, "max_position_embeddings": 256, "dropout": dropout, "attention_dropout": dropout}
    shape |= {"activation_dropout": dropout, "init_std": 0.1}
    for side in ("encoder", "decoder"):
        shape |= {f"{side}_layers": 1, f"{side}_attention_heads": 2, f"{side}_ffn_dim": 64}
    if family == "bart":
        # As in bart-large-cnn, <mask> has no logit: its id is that of the first copy.
        config = BartConfig(vocab_size=len(words) - 1, **ids, **shape | overrides)
    elif family == "pegasus":
        config = PegasusConfig(vocab_size=len(words), scale_embedding=True, **ids, **shape | overrides)
    else:
        shape = {"d_model": 32, "d_kv": 16, "d_ff": 64, "num_layers": 1, "num_heads": 2, "dropout_rate": dropout}
        config = T5Config(vocab_size=len(words) + 5, decoder_start_token_id=0, **ids, **shape | overrides)
    torch.manual_seed(0)
    model = AutoModelForSeq2SeqLM.from_config(config)
    model.generation_config.update(**({"forced_bos_token_id": 0} if family == "bart" else {}) | (generation or {}))
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


CHAT_TEMPLATE = (
    "<s>{% for message in messages %}<|turn|>{{ message.role }}\n{{ message.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|turn|>assistant\n{% endif %}"
)


def save_chat_model(folder, model_type="llama", template=CHAT_TEMPLATE, **overrides):
    """Like many real ones, it comes set to sample, and its config names the end of a text but not that of a turn."""
    words = TokenizersBackend(tokenizer_object=tokenizer("bart").backend_tokenizer, eos_token="</s>", bos_token="<s>")
    words.add_special_tokens({"extra_special_tokens": ["<|turn|>", "<|end|>"]})
    words.add_tokens(["<think>", "</think>"])
    words.chat_template = template
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2, "num_attention_heads": 2}
    shape |= {"num_key_value_heads": 1, "max_position_embeddings": 256, "initializer_range": 0.1}
    ids = {"vocab_size": len(words), "eos_token_id": words.eos_token_id, "bos_token_id": 0, "pad_token_id": None}
    torch.manual_seed(0)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **ids, **shape | overrides))
    model.generation_config.update(do_sample=True, temperature=0.7, max_length=4096)
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return str(folder)


def with_head(folder, extractor, kind="mixture", relevance=False):
    """A model whose head has random weights, so that every part of it shows in the output."""
    model = load_model(folder)
    set_extractor(model, extractor)
    model.set_head(kind, relevance)
    torch.manual_seed(1)
    for weights in model.head.parameters() if model.head else ():
        torch.nn.init.normal_(weights, std=0.2)
    return model.eval()


def prepared(model, rows):
    examples = [Example(at, row["document"], f"row {at}", row.get("summary")) for at, row in enumerate(rows)]
    extractor = load_extractor(model.settings.extractor)
    return prepare(examples, extractor, model.vocabulary, model.reading, tag_sources=model.head is not None)


def batches(model, rows, copies=True):
    ready = prepared(model, rows)
    targets = label(ready, model.vocabulary, Labeling(100, copies), model.settings.extractor)
    return SourceBatch.of([row.source for row in ready]), TargetBatch.of(targets)


@torch.no_grad()
def log_probs(model, rows):
    sources, targets = batches(model, rows)
    return model.eval()(sources, targets.actions).log_probs


def same_weights(one, other, tolerance=0.0):
    first, second = (load_model(Path(folder)).state_dict() for folder in (one, other))
    return first.keys() == second.keys() and all((first[k] - second[k]).abs().max() <= tolerance for k in first)


def labeled(count, seed=0):
    rng, rows = random.Random(seed), []
    for at in range(count):
        thing, name = rng.choice(THINGS), rng.choice(NAMES)
        text = rng.choice([f"We send your {thing} to {name} every day.", f"To {name} we send your {thing}."])
        spans = {"we": "who", f"your {thing}": "data", name.lower(): "target"}
        entities = [[text.lower().index(s), text.lower().index(s) + len(s), label] for s, label in spans.items()]
        rows.append(
            {"text": text, "entities": entities} if at % 3 else {"text": "This policy says it.", "entities": []}
        )
    return rows


def save_encoder(folder, kind=RobertaConfig, dropout=0.1):
    words = tokenizer("bart")
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    shape |= {"hidden_dropout_prob": dropout, "attention_probs_dropout_prob": dropout}
    shape = {"d_model": 32, "n_layer": 1, "n_head": 2, "d_inner": 64} if kind is XLNetConfig else shape
    torch.manual_seed(0)
    AutoModel.from_config(kind(vocab_size=len(words), **shape)).save_pretrained(folder)
    words.save_pretrained(folder)
    return folder


def save_nli(folder, labels=("contradiction", "entailment", "neutral"), favoring=None, hidden_size=32):
    """A random NLI model. With `favoring`, one that gives that label to everything."""
    words = tokenizer("bart")
    shape = {"hidden_size": hidden_size, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    shape |= {"hidden_dropout_prob": 0, "attention_probs_dropout_prob": 0, "initializer_range": 0.1}
    torch.manual_seed(0)
    config = RobertaConfig(vocab_size=len(words), id2label=dict(enumerate(labels)), **shape)
    model = AutoModelForSequenceClassification.from_config(config)
    if favoring:
        model.classifier.out_proj.bias.data[labels.index(favoring)] = 9
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return f"nli:{folder}"


def save_shipped(folder, base, encoder):
    """In place of the packaged adapter, which fits only the real model."""
    config = LoraConfig(r=2, target_modules=["value"], init_lora_weights=False)
    get_peft_model(AutoModelForSequenceClassification.from_pretrained(base), config).save_pretrained(folder)
    CheckerSettings("nli", sentence_encoder=str(encoder), calibration=Calibration(contradiction=1.0)).write(folder)
    return folder


def probabilities(model, passages, claims):
    return [judgement.supported for judgement in model.judgements(passages, claims)]


def judged(count=16):
    """Pairs of a true summary and one that denies it."""
    return [
        row | {"prediction": row["summary"].replace(" shares", verb), "faithful": verb == " shares", "pair": row["id"]}
        for row in pairs(count // 2)
        for verb in (" shares", " never shares")
    ]


def by_words(passages, claims):
    """A checker: the share of a claim's words that its passage has, squared."""
    found = (
        (set(p.lower().replace(".", "").split()), c.lower().replace(".", "").split())
        for p, c in zip(passages, claims, strict=True)
    )
    return [(sum(word in known for word in words) / len(words)) ** 2 for known, words in found]


def weights(folder):
    """Every tensor that a model's or an extractor's folder holds."""
    files = sorted(Path(folder).glob("*.safetensors"))
    return {f"{path.name} {name}": tensor for path in files for name, tensor in load_file(path).items()}


def distance(one, other, ignoring=None):
    first, second = weights(one), weights(other)
    assert first and first.keys() == second.keys()
    return max((first[name] - second[name]).abs().max().item() for name in first if not (ignoring and ignoring in name))
