"""Writes the small dataset that the manual's examples use: `python make_corpus.py corpus`.

It is 12,000 made-up reviews as JSON Lines. As in many real datasets, the files differ in size,
and each has one topic. Every run gives the same bytes.
"""

import itertools
import json
import random
import sys
from pathlib import Path

SHARDS = {
    "train/books.jsonl": ("book", 4000),
    "train/films.jsonl": ("film", 3000),
    "train/games.jsonl": ("game", 2000),
    "train/music.jsonl": ("album", 2000),
    "test/shows.jsonl": ("show", 1000),
}
VERDICTS = ["dreadful", "dull", "fine", "good", "superb"]


def main(folder: Path) -> None:
    folder.mkdir(parents=True)
    (folder / "README.md").write_text("# Reviews\n\nMade-up reviews, with one to five stars.\n")
    ids, chance = itertools.count(), random.Random(0)
    for name, (topic, rows) in SHARDS.items():
        (folder / name).parent.mkdir(exist_ok=True)
        with open(folder / name, "w") as file:
            for _ in range(rows):
                stars = 1 + int(chance.random() * len(VERDICTS))
                text = f"This {topic} is {VERDICTS[stars - 1]}."
                row = {"id": next(ids), "topic": topic, "stars": stars, "text": text}
                file.write(json.dumps(row) + "\n")


if __name__ == "__main__":
    if len(sys.argv) != 2 or sys.argv[1].startswith("-") or Path(sys.argv[1]).exists():
        sys.exit("usage: make_corpus.py FOLDER, where FOLDER does not exist yet")
    main(Path(sys.argv[1]))
