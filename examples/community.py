"""Makes up a small cooking forum. No person, question or vote in it is real.

Run this file to write threads.jsonl and questions.jsonl beside it.
"""

import json
import random
from datetime import UTC, datetime, timedelta
from pathlib import Path

START = datetime(2025, 1, 1, tzinfo=UTC)
# For each topic: what people make, what goes wrong, and what helps.
TOPICS = {
    "bread": (
        ["rye dough", "sourdough loaf", "focaccia", "baguette", "starter"],
        ["stay flat", "tear in the oven", "turn out gummy", "overproof"],
        ["a longer autolyse", "stronger flour", "more steam", "a cooler final proof"],
    ),
    "coffee": (
        ["espresso", "pour-over", "moka pot brew", "cold brew", "light roast"],
        ["taste bitter", "channel", "have no crema", "drip so slowly"],
        ["a coarser grind", "fresher beans", "an even tamp", "softer water"],
    ),
    "cheese": (
        ["mozzarella", "cheddar wheel", "brie", "ricotta curd", "halloumi"],
        ["go rubbery", "crack at the rind", "weep whey", "refuse to set"],
        ["less rennet", "unhomogenised milk", "a damper cave", "gentler pressing"],
    ),
    "fermenting": (
        ["kimchi", "sauerkraut", "kombucha", "miso", "pickle brine"],
        ["grow a white film", "go mushy", "stop bubbling", "smell of sulphur"],
        ["two percent salt", "a glass weight", "an airlock", "a cooler shelf"],
    ),
    "knives": (
        ["carbon steel blade", "cleaver", "paring knife", "santoku", "whetstone"],
        ["rust overnight", "chip", "lose its edge", "wear unevenly"],
        ["a steadier angle", "a leather strop", "an end-grain board", "a coat of oil"],
    ),
    "preserving": (
        ["marmalade", "plum jam", "quince jelly", "chutney", "lemon preserve"],
        ["stay runny", "crystallise", "darken in the jar", "lose its seal"],
        ["more pectin", "a harder boil", "hot lids", "a sugar thermometer"],
    ),
}
# Name, topic, how often they answer, and the part of the history in which they are around.
MEMBERS = [
    ("ryeowl", "bread", 6, 0, 1),
    ("crumbshot", "bread", 2, 0, 1),
    ("burrgrinder", "coffee", 6, 0, 0.6),
    ("ristretta", "coffee", 6, 0.5, 1),
    ("drip_drop", "coffee", 1, 0, 1),
    ("curdnerd", "cheese", 6, 0, 1),
    ("whey_out", "cheese", 2, 0.3, 1),
    ("brinemind", "fermenting", 6, 0, 1),
    ("kojikid", "fermenting", 2, 0, 1),
    ("edgecase", "knives", 6, 0, 1),
    ("strop_it", "knives", 1, 0, 0.4),
    ("jamjar", "preserving", 6, 0, 1),
    ("pipandpeel", "preserving", 2, 0, 1),
]
TITLES = ["Why does my {} {}?", "What makes a {} {}?", "My {} seems to {}", "Is it normal for {} to {}?"]
WHEN = ["since I moved house", "only in winter", "every second time", "whatever recipe I follow"]
CHATTER = ["Mine does that too, no idea why.", "Following, good luck!", "I gave up and bought some instead."]


def make_threads(count=600, seed=0, days=200):
    chance = random.Random(seed)
    return [_thread(number, count, days, chance) for number in range(count)]


def _thread(number, count, days, chance):
    topic = chance.choice(list(TOPICS))
    things, troubles, remedies = TOPICS[topic]
    thing, trouble = chance.choice(things), chance.choice(troubles)
    asked = START + timedelta(minutes=int((number + chance.random()) * days * 1440 / count))
    around = [member for member in MEMBERS if member[3] <= number / count <= member[4]]
    experts = [member for member in around if member[1] == topic]
    expert = chance.choices(experts, [member[2] for member in experts])[0][0]
    replies = [(expert, f"Try {chance.choice(remedies)}. That is the usual cure when {thing} starts to {trouble}.", 3)]
    for name, *_ in chance.sample(around, chance.choice([0, 1, 1, 2])):
        if name != expert:
            replies.append((name, chance.choice(CHATTER), 0))
    chance.shuffle(replies)
    answers = [
        {
            "id": f"{number + 1}-{place}",
            "user": user,
            "text": text,
            "votes": votes + chance.randrange(3),
            "created": _stamp(asked + timedelta(minutes=20 * place + chance.randrange(20))),
        }
        for place, (user, text, votes) in enumerate(replies, 1)
    ]
    return {
        "id": str(number + 1),
        "title": chance.choice(TITLES).format(thing, trouble),
        "body": f"It has happened {chance.choice(WHEN)}.",
        "tags": [topic],
        "asker": f"visitor{chance.randrange(count // 4 + 1)}",
        "created": _stamp(asked),
        "answers": answers,
    }


def _stamp(moment):
    return moment.strftime("%Y-%m-%dT%H:%M:%SZ")


if __name__ == "__main__":
    threads = make_threads()
    for name, part in (("threads", threads[:-20]), ("questions", threads[-20:])):
        Path(__file__).with_name(f"{name}.jsonl").write_text("".join(json.dumps(thread) + "\n" for thread in part))
