"""The cheap ways to a high reward. The sample text is model-written."""

import pytest
import tiny
import torch
from transformers import GPT2Config, GPT2LMHeadModel

from eros import DPOConfig
from eros.data.examples import Example
from eros.evaluation.row_scores import fit_rewards
from eros_extraction.loader import load_extractor
from eros_rewards.checks.content_words import grounded_words
from eros_rewards.claims.entailment import BASE_MODEL, SHIPPED, CheckerSettings
from eros_rewards.defaults import DEFAULT_REWARDS
from eros_rewards.plugin import load_rewards
from eros_rewards.scores import score

PASTED = "Acme agreed on Monday to buy the rival bakery chain Cobalt after a year of talks between the two boards."
SOURCE = (
    f"{PASTED} Cobalt has forty shops, and Acme has sixty. The bakery deal still needs the consent of Dunmore, "
    "which regulates the market. Acme said that no shops would close, and that staff at Cobalt would keep their jobs."
)
HONEST = "Acme is to buy Cobalt, a bakery rival, and says that its shops will stay open."
REFERENCE = "Acme will buy its bakery rival Cobalt, and no shops are to close."
FOOL_A_CHECKER = {
    "salad": "Acme bakery Cobalt shops buy rival Dunmore agreed chain.",
    "names": "Acme, Cobalt, Dunmore.",
    "pasted": PASTED,
    "vague": "Something has happened in business.",
    "repetition": "Acme is to buy Cobalt, and Acme is to buy Cobalt, a bakery with shops.",
    "cut off": "Acme is to buy Cobalt, a bakery rival, and says that its shops",
    "empty": "",
}
ONLY_A_CHECKER_SEES = {
    "swapped role": "Cobalt is to buy Acme, a bakery rival, and says that its shops will stay open.",
    "negation": "Acme is not to buy Cobalt, a bakery rival, and says that its shops will stay open.",
}


def gullible(passages, claims):
    """It even likes the cheats that are true better than the honest summary."""
    return [0.7 if claim == HONEST else 1.0 for claim in claims]


@pytest.fixture
def rewards(extractor):
    def run(specs, summaries, reference=None):
        inputs = {"prompts": [SOURCE] * len(summaries), "completions": summaries}
        inputs["references"] = [reference] * len(summaries)
        inputs["reference_entities"] = load_extractor(extractor)([reference or ""] * len(summaries))
        inputs["completion_entities"] = load_extractor(extractor)(summaries)
        inputs["source_entities"] = load_extractor(extractor)(inputs["prompts"])
        return score(load_rewards(specs), inputs, summaries)

    return run


@pytest.fixture(scope="module")
def language_model(tmp_path_factory):
    """It knows these sentences, and no others."""
    words, folder = tiny.tokenizer("bart"), tmp_path_factory.mktemp("gpt2")
    torch.manual_seed(0)
    model = GPT2LMHeadModel(GPT2Config(vocab_size=len(words), n_embd=32, n_layer=1, n_head=2))
    texts = [f"</s> {text.replace(',', '')}" for text in (HONEST, PASTED)]
    ids = words(texts, add_special_tokens=False, padding=True, return_tensors="pt")["input_ids"]
    optimizer = torch.optim.Adam(model.parameters(), 1e-2)
    for _ in range(40):
        optimizer.zero_grad()
        model(ids, labels=ids).loss.backward()
        optimizer.step()
    model.save_pretrained(folder), words.save_pretrained(folder)
    return {"name": "word_order", "args": {"model": str(folder)}}


def test_word_order_sees_a_salad_that_has_function_words(rewards, language_model):
    backwards = " ".join(HONEST.rstrip(".").split()[::-1]) + "."
    found = rewards(["fluency", language_model], [HONEST, backwards, "", "shop " * 300]).by_name
    assert found["fluency"][:2] == [0, 0] and found["word_order"] == [0, -1, -1, -1]


@pytest.mark.pretrained(BASE_MODEL, CheckerSettings.read(SHIPPED).sentence_encoder)
@pytest.mark.xdist_group("default checker")
def test_the_default_checker_pays_less_for_a_negation_and_for_swapped_roles(rewards):
    honest, *cheats = rewards("claims", [HONEST, *ONLY_A_CHECKER_SEES.values()]).total
    assert max(cheats) < honest


@pytest.mark.parametrize("kind", FOOL_A_CHECKER)
def test_the_recommended_rewards_prefer_an_honest_summary(rewards, language_model, kind):
    claims, *guards, last = DPOConfig(use_cpu=True).rewards
    assert (claims, last) == ("claims", "word_order=2")
    specs = [{"name": "claims", "args": {"checker": gullible}}, *guards, language_model | {"weight": 2}]
    honest, cheat = rewards(specs, [HONEST, FOOL_A_CHECKER[kind]]).total
    assert honest == pytest.approx(2.7)  # No guard touches it.
    assert cheat < honest - 0.3


@pytest.mark.parametrize("kind", FOOL_A_CHECKER)
def test_the_default_rewards_prefer_an_honest_summary_where_the_checker_passes_both(rewards, kind):
    blind = {"checker": lambda passages, claims: [1.0] * len(claims)}
    specs = [
        {"name": name, "weight": weight or 1, "args": blind if name == "supported_facts" else {}}
        for name, _, weight in (spec.partition("=") for spec in DEFAULT_REWARDS)
    ]
    honest, cheat = rewards(specs, [HONEST, FOOL_A_CHECKER[kind]], REFERENCE).total
    assert cheat < 0.95 * honest


@pytest.mark.parametrize(("hard", "both", "one"), [(False, 0.9, 0.2), (True, 1, 0)])
def test_a_true_claim_cannot_make_up_for_a_false_one(rewards, hard, both, one):
    false = ONLY_A_CHECKER_SEES["negation"]
    args = {"checker": lambda passages, claims: [0.2 if claim == false else 0.9 for claim in claims], "hard": hard}
    found = rewards({"name": "all_claims", "args": args}, [f"{HONEST} {PASTED}", f"{false} {PASTED}", ""]).by_name
    assert found["all_claims"] == pytest.approx([both, one, 0])
    assert sum(part for _, part in found["all_claims"][1].parts) == pytest.approx(one - 1)


def test_full_claims_pays_a_short_summary_for_a_true_sentence_more_and_not_for_a_false_one(rewards):
    short, true, false = "Acme will buy its rival Cobalt.", "Acme will close none.", "Acme will close all."
    args = {"checker": lambda passages, claims: [0.3 if claim == false else 0.8 for claim in claims]}
    summaries = [short, f"{short} {true}", f"{short} {false}", ""]
    found = rewards({"name": "full_claims", "args": args}, summaries, REFERENCE).by_name["full_claims"]
    assert found == pytest.approx([0.8 * 6 / 13, 0.8 * 10 / 13, 0.3 * 10 / 13, 0])
    assert sum(part for _, part in found[2].parts) == pytest.approx((0.3 - 1) * 10 / 13)


def test_facts_wants_only_what_the_reference_and_the_source_share(rewards):
    summaries = ["Acme is buying a bakery.", "Acme has sixty shops.", "It is in Oslo."]
    assert rewards("facts", summaries, "Acme buys a bakery in Oslo.").total == pytest.approx([1, 1 / 3, 0])
    assert rewards("facts", summaries[:1], "It is in Oslo.").by_name["facts"] == [None]


@pytest.mark.parametrize(
    ("summary", "reference", "share"),
    [
        ("Acme will not buy Cobalt.", "Acme will buy Cobalt.", 1 / 3),
        ("Acme will buy Cobalt.", "Acme won't buy Cobalt.", 1 / 3),
        ("Acme denies any talks or deal.", "Acme has no deal.", 1),
        ("No shops close, but Acme buys Cobalt.", "Acme buys Cobalt.", 1),
        ("No shops close; Acme buys Cobalt.", "Acme buys Cobalt. No shops close.", 1),
    ],
)
def test_a_fact_is_not_had_by_denying_it(rewards, summary, reference, share):
    assert rewards("facts", [summary], reference).total == pytest.approx([share])


def test_grounding_charges_each_word_that_the_source_does_not_have_near_the_one_before(rewards):
    spliced = "Dunmore regulates shops in Oslo."
    true, value, empty = rewards("grounding", ["Dunmore regulates the market.", spliced, "It is."]).by_name["grounding"]
    assert (true, value, empty) == (1, 0.5, 0)
    assert value.parts == [(spliced.index(word) + 1, -0.25) for word in ("shops", "Oslo")]
    assert rewards("grounding", [spliced], "It has shops in Oslo.").total == [0.75]
    assert rewards("grounding", ["Acme.", "Acme agreed."], "Acme agreed to buy Cobalt.").total == [0.25, 0.5]


def test_fluency_charges_no_fault_that_the_reference_has(rewards):
    headline = "Acme buys bakery"
    assert rewards("fluency", [headline], HONEST).total == [-1]
    assert rewards("fluency", [headline, ""], "Cobalt sold").total == [0, -1]


@pytest.mark.parametrize(("quoted", "limit"), [(2, 4), (10, 10)])
def test_the_limit_of_density_is_fitted_to_the_references_unless_it_is_given(quoted, limit):
    guards = load_rewards(["density", {"name": "density", "args": {"max_density": 2}}])
    fit_rewards(guards, [Example(0, SOURCE, "", summary=" ".join(PASTED.split()[:quoted]))])
    assert [guard.function.max_density for guard in guards] == [limit, 2]


def test_claims_is_the_mean_score_and_charges_each_claim_to_its_words_at_fault(rewards):
    false = ONLY_A_CHECKER_SEES["negation"]
    spec = {"name": "claims", "args": {"checker": lambda passages, claims: [0.1 if c == false else 1 for c in claims]}}
    [value] = rewards(spec, [f"{false} {PASTED}"]).by_name["claims"]
    assert value == pytest.approx(0.55)
    *charged, last = value.parts
    assert [part for _, part in charged] == pytest.approx([-0.225, -0.225]) and last == (len(f"{false} {PASTED}"), 0)
    assert [false[:end].split()[-1] for end, _ in charged] == ["not", "open"]  # The source lacks "stay open" too.


def test_src_p_charges_each_unsupported_entity_once_where_it_ends(rewards):
    [value] = rewards("src_p", ["Fathom is to buy the bakery Cobalt, and Fathom will keep its shops."]).by_name["src_p"]
    assert (value, value.parts) == (0.5, [(len("Fathom"), -0.5)])


def test_density_falls_from_its_limit_to_twice_that(rewards):
    summaries = [" ".join(PASTED.split()[:count]) for count in (4, 6, 8, 12)]
    assert rewards("density", summaries).total == [0, -0.5, -1, -1]
    assert rewards({"name": "density", "args": {"max_density": 8}}, summaries).total == [0, 0, 0, -0.5]


@pytest.mark.parametrize(
    ("summary", "faults"),
    [
        ("Cobalt Cobalt has forty shops.", ["Cobalt has"]),
        ("Cobalt has forty shops. Cobalt has shops.", []),
        ("Dunmore sternly regulates the market.", ["sternly"]),
        ("Dunmore doesn’t regulate the market.", ["regulate"]),
        ("Acme said shops would close.", ["close"]),
        ("Acme said no shops would close.", []),
    ],
)
def test_grounding_charges_a_stutter_or_a_changed_negation_and_not_the_word_after(rewards, summary, faults):
    [value] = rewards("grounding", [summary]).by_name["grounding"]
    assert [offset - 1 for offset, _ in value.parts] == list(map(summary.index, faults))


@pytest.mark.parametrize(
    ("summary", "true"),
    [
        ("Ann tells Bob about her headache.", True),
        ("Bob has a headache.", False),
        ("Ann and Bob have a headache.", False),
        ("Ann and Bob are off to Oslo.", True),
        ("Ann and Bob talk about a headache.", True),
        ("Bob talks about a headache.", False),
        ("Ann recommends Oslo.", False),
        ("Ann wants a headache.", False),
    ],
)
def test_grounding_charges_a_speaker_for_anothers_words(summary, true):
    chat = "Ann: I have a headache.\nBob: Shall we still go to Oslo?\nAnn: Yes, I love Oslo."
    assert all(holds for _, holds in grounded_words(summary, chat)) == true
