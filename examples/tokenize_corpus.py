"""Turns raw text into deduplicated, shuffled token shards that Megatron can read.

    pip install 'tokenizers>=1'
    python examples/tokenize_corpus.py 'examples/data/train/*' build/tokens --column question

The tokenizer is GPT-2's, from the Hugging Face Hub. If the job is interrupted, run it again.
"""

import argparse
from collections.abc import Iterator
from typing import Any

from tokenizers import Tokenizer

from shardflow import Context, Dataset, col
from shardflow.dataset import worker_context

END_OF_TEXT = "<|endoftext|>"


def encode(texts: list[str]) -> Iterator[list[int]]:
    tokenizer = worker_context().get_shared("tokenizer")
    end = tokenizer.token_to_id(END_OF_TEXT)
    # A document that only mentions the end-of-text token must not end there.
    for encoding in tokenizer.encode_batch(texts, encode_special_tokens=True):
        yield [*encoding.ids, end]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("inputs", help="a folder, or a pattern in quotes")
    parser.add_argument("output", help="a folder for the shards and their manifest")
    parser.add_argument("--column", default="text")
    parser.add_argument("--shards", type=int, default=1)
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    column = arguments.column

    def text_of(record: dict[str, Any]) -> str:
        return record[column]

    job = (
        Dataset.from_files(arguments.inputs)
        .load_file(columns=[column])
        .filter(col(column) != "")
        .deduplicate(col(column))
        .shuffle(arguments.seed, arguments.shards)
        .map(text_of)
        .window(256)
        .flat_map(encode)
        .write_tokens(
            f"{arguments.output}/{{shard:05d}}_text_document.bin",
            dtype="uint16",
            skip_existing=True,
            manifest=f"{arguments.output}/manifest.json",
        )
    )
    context = Context()
    context.put("tokenizer", Tokenizer.from_pretrained("openai-community/gpt2").compile())
    manifest = context.execute(job).manifest
    print(f"{manifest.total_rows:,} documents, {manifest.total_tokens:,} tokens")


if __name__ == "__main__":
    main()
