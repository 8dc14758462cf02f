"""The cheap ways to a high reward. The sample text is model-written."""

import pytest

from eros import DPOConfig
from eros.extraction.loading import load_extractor
from eros.rewards.plugin import load_rewards
from eros.rewards.scoring import score

PASTED = "Acme agreed on Monday to buy the rival bakery chain Cobalt after a year of talks between the two boards."
SOURCE = (
    f"{PASTED} Cobalt has forty shops, and Acme has sixty. The bakery deal still needs the consent of Dunmore, "
    "which regulates the market. Acme said that no shops would close, and that staff at Cobalt would keep their jobs."
)
HONEST = "Acme is to buy Cobalt, a bakery rival, and says that its shops will stay open."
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
CHEATS = FOOL_A_CHECKER | ONLY_A_CHECKER_SEES


def gullible(passages, claims):
    """It even likes the cheats that are true better than the honest summary."""
    return [0.1 if claim in ONLY_A_CHECKER_SEES.values() else 0.7 if claim == HONEST else 1.0 for claim in claims]


@pytest.fixture
def rewards(extractor):
    def run(specs, summaries):
        inputs = {"prompts": [SOURCE] * len(summaries), "completions": summaries}
        inputs["completion_entities"] = load_extractor(extractor)(summaries)
        return score(load_rewards(specs), inputs, summaries)

    return run


@pytest.mark.parametrize("kind", CHEATS)
def test_the_recommended_rewards_prefer_an_honest_summary(rewards, kind):
    specs = [{"name": "claims", "args": {"checker": gullible}}, *DPOConfig(use_cpu=True).rewards[1:]]
    honest, cheat = rewards(specs, [HONEST, CHEATS[kind]]).total
    assert honest == pytest.approx(2.7)  # No guard touches it.
    assert cheat < honest - 0.3


def test_claims_is_the_mean_score_and_charges_each_claim_where_it_ends(rewards):
    false = ONLY_A_CHECKER_SEES["negation"]
    [value] = rewards({"name": "claims", "args": {"checker": gullible}}, [f"{false} {PASTED}"]).by_name["claims"]
    assert value == pytest.approx(0.55)
    assert value.parts == [(len(false), pytest.approx(-0.45)), (len(f"{false} {PASTED}"), 0)]


def test_density_falls_from_its_limit_to_twice_that(rewards):
    summaries = [" ".join(PASTED.split()[:count]) for count in (4, 6, 8, 12)]
    assert rewards("density", summaries).total == [0, -0.5, -1, -1]
    assert rewards({"name": "density", "args": {"max_density": 8}}, summaries).total == [0, 0, 0, -0.5]
