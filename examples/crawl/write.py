"""Generate the example's made-up crawl: pages about walks, with the menus, junk and contact details of real ones."""

import json
import random
from pathlib import Path

WORDS = {
    "place": [
        f"{start}{end}" for start in ("Ash", "Birch", "Cold", "Fox", "Mill", "Stone") for end in ("by", "ley", "ton")
    ],
    "sight": ["the church", "an old lock", "the weir", "a ruined barn", "the beacon", "a stone circle", "the quarry"],
    "ground": ["open pasture", "beech woods", "wet meadows", "heather", "a sunken lane", "the towpath"],
    "season": ["spring", "summer", "autumn", "winter"],
    "food": ["soup &amp; bread", "tea &amp; cake", "hot pies", "local cheese"],
}
SENTENCES = [
    "This walk of {number} miles starts in {place} and climbs gently to {sight}.",
    "From there the path runs through {ground} for {number} minutes.",
    "Turn left at {sight} and follow the signs that point to {place}.",
    "In {season} you will want boots, because {ground} can be very muddy.",
    "The inn at {place} serves {food} to walkers with dogs.",
    "A bus goes back to {place} about {number} times a day.",
    "Children enjoy {sight} most of all, and there is room to picnic beside {ground}.",
    "We last checked the route one {season}, when {number} of its stiles had been mended.",
]
MENU = "Home\nWalks\nMaps\nSign in"
FOOTER = "We use cookies to count our visitors."
GERMAN = "Diese Wanderung von {number} Kilometern beginnt in {place} und führt durch einen alten Buchenwald zum Fluss."


def fill(form: str, draw: random.Random) -> str:
    return form.format(number=draw.randint(2, 40), **{name: draw.choice(words) for name, words in WORDS.items()})


def write_walk(draw: random.Random) -> str:
    sentences = [fill(form, draw) for form in draw.sample(SENTENCES, 6)]
    return "\n".join([" ".join(sentences[:3]), " ".join(sentences[3:])])


def write_page(number: int, draw: random.Random) -> dict[str, str]:
    site, text = "walks.example", write_walk(draw)
    match number % 20:
        case 0:
            text = fill(GERMAN, draw)
        case 1:
            text = fill("Sorry, we have no walks near {place} of under {number} miles.", draw)
        case 2:
            text = " ".join([fill("The best walks to {sight} are the walks that start in {place}.", draw)] * 12)
        case 3:
            site = "prizes.example"
        case 4 | 5:
            text += f" To book a guide, write to guide{number}@walks.example or call (202) 555-01{number % 100:02}."
    return {"url": f"https://{site}/{number}", "text": f"{MENU}\n{text}\n{FOOTER}"}


def main() -> None:
    draw = random.Random(0)
    lines = [json.dumps(write_page(number, draw), ensure_ascii=False) + "\n" for number in range(200)]
    Path(__file__).with_name("pages.jsonl").write_text("".join(lines), encoding="utf-8")


if __name__ == "__main__":
    main()
