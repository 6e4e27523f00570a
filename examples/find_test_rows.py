"""Finds a test set's rows in a training set, and writes the training set without them.

    python examples/find_test_rows.py examples/data/train examples/data/test.csv build/checked \\
        --column question

Those two sets share no row. Two texts count as the same if they differ only in letter case, spacing
and punctuation. The rows that are found go to `found/`, with their file and the test set's text,
and the rest to `clean/`.
"""

import argparse
import re
import unicodedata
from typing import Any

from shardflow import Context, Dataset


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("train", help="a folder, or a pattern in quotes")
    parser.add_argument("test", help="the same, for the test set")
    parser.add_argument("output", help="a folder for the results")
    parser.add_argument("--column", default="text")
    arguments = parser.parse_args()
    column, output = arguments.column, arguments.output

    def words(record: dict[str, Any]) -> str | None:
        """Return the key of a record. That of an empty text is None, which matches nothing."""
        text = unicodedata.normalize("NFKC", record[column] or "").casefold()
        return " ".join(re.findall(r"\w+", text)) or None

    train = Dataset.from_files(arguments.train)
    test = Dataset.from_files(arguments.test).load_file(columns=[column]).deduplicate(words)
    found = train.load_file(include_file_paths=True).join(test, on=words, suffix="_in_test")
    clean = train.load_file().join(test, on=words, how="anti")

    with Context() as context:
        for name, dataset in {"found": found, "clean": clean}.items():
            job = dataset.write_jsonl(f"{output}/{name}/{{shard:05d}}.jsonl")
            print(f"{name}: {context.execute(job).manifest.total_rows:,} rows")


if __name__ == "__main__":
    main()
