"""examples/tokenize_corpus.py, with the real tokenizer."""

import json
from pathlib import Path

from pipelines import results, save
from support import output_of, run_example

from shardflow import Dataset

# This runs in a process of its own, as the tests' process may not use the network.
DECODE = """
import json, shardflow, tokenizers
tokenizer = tokenizers.Tokenizer.from_pretrained("openai-community/gpt2").compile()
rows = shardflow.Dataset.from_manifest("out/manifest.json").load_file()
print(json.dumps([tokenizer.decode(row[:-1].tolist()) for row in rows]))
"""


def test_the_shards_decode_to_each_text_once(cli):
    texts = [f"Document {n}: größer, 東京." for n in range(600)] + ["It ends at <|endoftext|>."]
    save("raw/a.jsonl.gz", [{"text": text} for text in [*texts, "", None]])
    save("raw/b.parquet", [{"text": text} for text in texts[::2]])
    command = ["tokenize_corpus.py", "raw", "out", "--shards", "3"]
    assert run_example(*command).startswith("601 documents")

    decoded = json.loads(output_of(DECODE))
    assert sorted(decoded) == sorted(texts) != decoded
    for row in results(Dataset.from_files("out").load_file()):
        assert row.tolist().index(50256) == len(row) - 1

    times = {path: path.stat().st_mtime_ns for path in Path("out").glob("*.bin")}
    run_example(*command)
    assert times == {path: path.stat().st_mtime_ns for path in times}
