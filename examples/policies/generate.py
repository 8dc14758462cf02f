"""Writes the sample of privacy policies beside this file. All its text is model-written, and every company invented.

A policy is sentences from the templates below, filled at random and in varying order. Beside the facts that
its summary gives, it names other firms, places and periods, so that a summarizer must pick the right ones.
No company name is in two splits.
"""

import json
import random
from pathlib import Path

SIZES = {"train": 240, "validation": 16, "test": 40}

STARTS = (
    "Bram Cael Dorv Elth Fenn Gors Halv Isk Jorr Kelv Lorn Mirv Norl Orsk Pell Quor Ravn Selk Tavr Ulm Vesk Wyrn "
    "Yarl Zeph"
).split()
MIDDLES = "a e i o u ar en il om".split()
ENDS = "dex lith mora nyx quist rion thal vane wick zara".split()
KINDS = "Labs Systems Group Media Health Networks Analytics Partners Software Holdings".split()
CITIES = (
    "Lisbon Dublin Toronto Oslo Nairobi Melbourne Denver Vienna Osaka Helsinki Madrid Seattle Prague Lagos"
).split()
COUNTRIES = [
    "Germany",
    "Canada",
    "Ireland",
    "Japan",
    "Brazil",
    "Sweden",
    "Singapore",
    "Australia",
    "France",
    "India",
    "Norway",
    "Spain",
    "Kenya",
]
PERIODS = [
    "30 days",
    "45 days",
    "90 days",
    "six months",
    "12 months",
    "18 months",
    "two years",
    "three years",
    "five years",
]
PRODUCTS = [
    "a fitness app",
    "an online bookshop",
    "a ride-sharing service",
    "a budgeting tool",
    "a recipe website",
    "a language course",
    "a photo storage service",
    "a job board",
    "a ticket marketplace",
    "a smart thermostat",
]
DATA = [
    "email address",
    "phone number",
    "postal address",
    "date of birth",
    "precise location",
    "payment details",
    "browsing history",
    "contact list",
    "device identifier",
    "purchase history",
    "voice recordings",
    "profile photo",
]
PURPOSES = [
    "process payments",
    "show you adverts",
    "detect fraud",
    "measure usage",
    "send newsletters",
    "deliver orders",
    "verify your identity",
    "answer support requests",
]

OPENINGS = [
    "{company} runs {product} from its offices in {city}. This policy explains what we do with your data.",
    "This notice applies to {product} offered by {company}, a business registered in {city}.",
    "Welcome to {company}. We are based in {city}, and this page says how we treat the people who use {product}.",
    "Your privacy matters to {company}, the {city} firm behind {product}.",
]
# For each topic, the things that a policy can say: how its summary puts one, and the ways that the policy does.
FACTS = [
    {
        "{company} collects your {data} and {more_data}": [
            "When you sign up, we collect your {data} and your {more_data}.",
            "To open an account you must give us your {data}, and we also record your {more_data}.",
            "The information that we gather includes your {data} as well as your {more_data}.",
        ]
    },
    {
        ", and shares them with {partner} to {purpose}.": [
            "We share this information with {partner} in order to {purpose}.",
            "{partner} receives your details from us, and uses them to {purpose}.",
            "So that we can {purpose}, your data is disclosed to {partner}.",
        ],
        ", and sells them to {partner} and {buyer}.": [
            "We sell your details to {partner} and to {buyer}.",
            "Two firms, {partner} and {buyer}, pay us for this information.",
        ],
        ", and shares them with nobody.": [
            "We do not pass your data to anyone, not even to our parent company {partner}.",
            "No other business receives your information.",
        ],
    },
    {
        " Data is kept in {country} for {period}.": [
            "Your records are stored in {country} and are deleted after {period}.",
            "We keep personal data for {period} on servers located in {country}.",
            "After {period}, we erase your information from our data centre in {country}.",
        ],
        " Data is kept in {country} until you close your account.": [
            "Your information stays on our servers in {country} for as long as you have an account.",
            "We store your records in {country}, and erase them when you leave the service.",
        ],
    },
]
ASIDES = [
    "We no longer work with {rival}, which holds none of your data.",
    "Our pages may link to {rival}, whose practices this policy does not cover.",
    "Our security is audited by {auditor}, which has no access to personal data.",
    "The typeface on our site is licensed from {auditor}.",
    "We answer every request for access within {other_period}.",
    "You will get {other_period} of notice before this policy changes.",
    "The service is not available in {other_country}.",
    "Letters about privacy should go to our office in {other_city}.",
    "We never ask for your {no_data}.",
    "Cookies keep you signed in, and you can clear them in your browser.",
    "You may correct or download your information from the settings page.",
]


def policy(rng: random.Random, names: list[str]) -> dict[str, str]:
    """One row. Its company names are taken out of `names`."""
    slots = {role: f"{names.pop()} {rng.choice(KINDS)}" for role in ("company", "partner", "buyer", "rival", "auditor")}
    for roles, choices in [
        (("city", "other_city"), CITIES),
        (("country", "other_country"), COUNTRIES),
        (("period", "other_period"), PERIODS),
        (("data", "more_data", "no_data"), DATA),
        (("product",), PRODUCTS),
        (("purpose",), PURPOSES),
    ]:
        slots.update(zip(roles, rng.sample(choices, len(roles)), strict=True))
    facts = [rng.choice(list(topic.items())) for topic in FACTS]
    body = [rng.choice(forms) for _, forms in facts] + rng.sample(ASIDES, rng.randint(3, 5))
    rng.shuffle(body)
    document = " ".join([rng.choice(OPENINGS), *body])
    return {"document": document.format(**slots), "summary": "".join(gist for gist, _ in facts).format(**slots)}


def write(folder: Path) -> None:
    rng = random.Random(0)
    names = [start + middle + end for start in STARTS for middle in MIDDLES for end in ENDS]
    rng.shuffle(names)
    for split, size in SIZES.items():
        rows = [{"id": f"{split}-{n}", **policy(rng, names), "origin": "model-written"} for n in range(1, size + 1)]
        (folder / f"{split}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows), encoding="utf-8")


if __name__ == "__main__":
    write(Path(__file__).parent)
