"""Makes the benchmarks' data, from fixed seeds, and keeps it between runs."""

import csv
import functools
import gzip
import hashlib
import io
import itertools
import json
import math
import os
import pydoc_data.topics
import random
import shutil
import subprocess
from pathlib import Path

import layouts
import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import zstandard

MIB = 1 << 20
HOME = Path(os.environ.get("SHARDFLOW_BENCH_DIR", Path(__file__).parent.parent / "build/bench"))


@functools.cache
def vocabulary():
    """The words, and the generator that drew them."""
    rng = np.random.default_rng(0)
    letters = list("eeeeettttaaaooiiinnsssrrhhldcumfpgwybvk")
    words = ["".join(rng.choice(letters, size)) for size in rng.integers(2, 10, 50_000)]
    words[6], words[13], words[40], words[300] = "this,", "it.", "end.\n", '"so"'
    return np.array(words, dtype=object), rng


def texts(rng, count):
    """Texts of about 2 kB in a Zipf vocabulary, which compress about as prose does."""
    words, _ = vocabulary()
    weights = 1 / np.arange(1, len(words) + 1) ** 1.1
    lengths = rng.lognormal(5.6, 0.6, count).astype(int) + 1
    picked = words[rng.choice(len(words), lengths.sum(), p=weights / weights.sum())]
    return [" ".join(part) for part in np.split(picked, lengths.cumsum()[:-1])]


@functools.cache
def documents():
    return texts(vocabulary()[1], 24_000)


@functools.cache
def json_lines():
    records = ({"id": n, "text": text, "label": n % 2} for n, text in enumerate(documents()))
    return [json.dumps(record).encode() + b"\n" for record in records]


def short_lines():
    records = ({"id": n, "text": text[:100], "label": n % 2} for n, text in enumerate(documents()))
    return [json.dumps(record).encode() + b"\n" for record in records]


@functools.cache
def csv_lines():
    def line(*cells):
        text = io.StringIO()
        csv.writer(text, quoting=csv.QUOTE_ALL).writerow(cells)
        return text.getvalue().encode()

    return [line(n, text, n % 2) for n, text in enumerate(documents())]


def prose():
    """The chapters of Python's language reference."""
    return [text.encode() for text in pydoc_data.topics.topics.values()]


@functools.cache
def source_code():
    """The modules of Python's standard library."""
    return [path.read_bytes() for path in sorted(Path(os.__file__).parent.glob("*.py"))]


def fill(lines, size, seed):
    """About `size` bytes of the lines, shuffled, with none twice in a compressor's window."""
    lines = random.Random(seed).sample(lines, len(lines))
    ends = np.cumsum([len(line) for line in lines])
    whole, rest = divmod(size, ends[-1])
    return b"".join(lines * whole + lines[: np.searchsorted(ends, rest) + 1])


def parquet(size, seed):
    texts = random.Random(seed).sample(documents(), len(documents()))

    def encode(count):
        repeated = list(itertools.islice(itertools.cycle(texts), count))
        table = pa.table({"id": range(count), "text": repeated, "label": [0] * count})
        sink = io.BytesIO()
        pq.write_table(table, sink, row_group_size=1000)
        return sink.getvalue()

    return encode(size * 1000 // len(encode(1000)))


@functools.cache
def framed_documents(frame):
    return [frame(text.encode()) for text in documents()]


def mds(size, seed):
    samples = framed_documents(layouts.mds_sample)
    samples = random.Random(seed).sample(samples, len(samples))
    count = np.searchsorted(np.cumsum([len(sample) + 4 for sample in samples]), size)
    return layouts.mds_shard(samples[:count], text="str")


def tokens(size, seed):
    return np.random.default_rng(seed).integers(50_257, size=size // 2, dtype="uint16").tobytes()


def megatron_index(size, seed):
    """For `size` bytes of tokens, in sequences of about 500, which is what 2 kB of text gives."""
    count = size // 2
    cuts = np.sort(np.random.default_rng(seed).integers(count, size=count // 500))
    return layouts.megatron_index(np.diff(cuts, prepend=0, append=count))


MAKERS = {
    "bin": tokens,
    "npy": tokens,
    "mds": mds,
    "tfrecord": lambda size, seed: fill(framed_documents(layouts.tfrecord), size, seed),
    "wet": lambda size, seed: fill(framed_documents(layouts.warc_record), size, seed),
    "jsonl": lambda size, seed: fill(json_lines(), size, seed),
    "ndjson": lambda size, seed: fill(short_lines(), size, seed),
    "jsonl.gz": lambda size, seed: gzip.compress(fill(json_lines(), size, seed), 6, mtime=0),
    "prose.txt.gz": lambda size, seed: gzip.compress(fill(prose(), size, seed), 6, mtime=0),
    "code.txt.gz": lambda size, seed: gzip.compress(fill(source_code(), size, seed), 6, mtime=0),
    "jsonl.zst": lambda size, seed: zstandard.compress(fill(json_lines(), size, seed), 3),
    "csv": lambda size, seed: b'"id","text","label"\r\n' + fill(csv_lines(), size, seed),
    "parquet": parquet,
}


def log_normal_sizes():
    sizes = np.random.default_rng(1).lognormal(np.log(5 * MIB), 1.3, 300)
    return np.minimum(sizes, 128 * MIB).astype(int).tolist()


WORKLOADS = {
    "128x32MiB": ("jsonl", [32 * MIB] * 128),
    "300-log-normal": ("jsonl", log_normal_sizes()),
    "6x256MiB": ("jsonl", [256 * MIB] * 6),
    "1x1GiB": ("jsonl", [1024 * MIB]),
    "zstd": ("jsonl.zst", [32 * MIB] * 16),
    "gzip": ("jsonl.gz", [32 * MIB] * 16),
    "gzip-prose": ("prose.txt.gz", [32 * MIB] * 16),
    "gzip-code": ("code.txt.gz", [32 * MIB] * 16),
    "parquet": ("parquet", [20 * MIB] * 32),
    "128xParquet": ("parquet", [32 * MIB] * 128),
    "csv": ("csv", [32 * MIB] * 64),
    "16x32MiB": ("jsonl", [32 * MIB] * 16),
    "short-lines": ("ndjson", [256 * MIB]),
    "64x32MiB": ("jsonl", [32 * MIB] * 64),
    "megatron": ("bin", [32 * MIB] * 64),
    "tokens": ("npy", [32 * MIB] * 64),
    "mds": ("mds", [32 * MIB] * 64),
    "tfrecord": ("tfrecord", [32 * MIB] * 64),
    "wet": ("wet", [32 * MIB] * 64),
}


def made(name, make):
    """Return a folder under HOME, which `make` fills if it is not there from an earlier run."""
    final = HOME / name
    if not final.exists():
        draft = HOME / f"{name}.draft"
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(parents=True)
        make(draft)
        draft.rename(final)
        os.sync()
    return final


def larger_than_memory():
    """Copies of files of 32 MiB, 1.3 times the memory in all, in a multiple of 32 files."""
    memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGESIZE")
    count = 32 * math.ceil(1.3 * memory / (32 * 32 * MIB))

    def make(draft):
        sources = files_in(folder("128x32MiB"))
        for n in range(count):
            shutil.copyfile(sources[n % len(sources)], draft / f"{n:05}.jsonl")

    return made(f"{count}x32MiB", make)


def lone_files():
    """512 MiB of JSON Lines as one file, in several ways. The xz has an eighth of it."""

    def make(draft):
        text = b"".join(Path(path).read_bytes() for path in files_in(folder("16x32MiB")))
        parts = [text[start : start + 4 * MIB] for start in range(0, len(text), 4 * MIB)]
        compress = zstandard.ZstdCompressor(3, write_checksum=True).compress
        (draft / "frames.jsonl.zst").write_bytes(b"".join(map(compress, parts)))
        (draft / "one.jsonl.zst").write_bytes(compress(text))
        members = (Path(path).read_bytes() for path in files_in(folder("gzip")))
        (draft / "members.jsonl.gz").write_bytes(b"".join(members))
        (draft / "one.jsonl.gz").write_bytes(gzip.compress(text, 1, mtime=0))
        eighth = text[: text.index(b"\n", len(text) // 8) + 1]
        blocks = subprocess.check_output(["xz", "-1", "-T2"], input=eighth)
        (draft / "blocks.jsonl.xz").write_bytes(blocks)

    return made("lone-files", make)


def fresh_documents(seed):
    """32 MiB of records. One text in ten repeats another; none is in any other file."""
    rng = np.random.default_rng([1, seed])
    drawn = texts(rng, 17_000)
    drawn[9::10] = [drawn[n] for n in rng.integers(0, 1500, len(drawn[9::10])) * 10]
    count = np.searchsorted(np.cumsum([len(text) for text in drawn]), 32 * MIB)
    labels = rng.integers(0, 2, count).tolist()
    return [{"id": seed * 10**6 + n, "text": drawn[n], "label": labels[n]} for n in range(count)]


def raw_collection():
    """32 Parquet files, and the first 16 of them also as `.jsonl.gz` and `.jsonl.zst`."""

    def make(draft):
        for seed in range(32):
            records = fresh_documents(seed)
            pq.write_table(pa.Table.from_pylist(records), draft / f"{seed:02}.parquet")
            if seed < 16:
                lines = "".join(json.dumps(record) + "\n" for record in records).encode()
                (draft / f"{seed:02}.jsonl.gz").write_bytes(gzip.compress(lines, 6, mtime=0))
                (draft / f"{seed:02}.jsonl.zst").write_bytes(zstandard.compress(lines, 3))

    return made("raw-collection", make)


def raw_collection_times_ten():
    """Each file ten times over. The copies have other ids in Parquet, and other texts in zstd."""

    def make(draft):
        for path in sorted(raw_collection().glob("*.parquet")):
            table = pq.read_table(path)
            with pq.ParquetWriter(draft / path.name, table.schema) as writer:
                for copy in range(10):
                    ids = pa.array(table["id"].to_numpy() * 10 + copy)
                    writer.write_table(table.set_column(0, "id", ids))
        for path in sorted(raw_collection().glob("*.gz")):
            (draft / path.name).write_bytes(path.read_bytes() * 10)
        for path in sorted(raw_collection().glob("*.zst")):
            lines = zstandard.decompress(path.read_bytes())
            copies = (lines.replace(b'"text": "', b'"text": "%d ' % n) for n in range(10))
            (draft / path.name).write_bytes(b"".join(zstandard.compress(c, 1) for c in copies))

    return made("raw-collection-tenfold", make)


def scores_for(collection):
    """Beside a collection, a score for nine in ten of its ids, in another order and other files."""

    def make(draft):
        ids = np.unique(pq.read_table(sorted(collection.glob("*.parquet")), columns=["id"])["id"])
        rng = np.random.default_rng(0)
        for n, part in enumerate(np.array_split(rng.permutation(ids)[: len(ids) * 9 // 10], 5)):
            table = pa.table({"id": part, "score": rng.random(len(part))})
            pq.write_table(table, draft / f"{n}.parquet")

    return made(f"{collection.name}-scores", make)


def small_files(count):
    """Files of 4 KiB, a thousand to a folder."""

    def make(draft):
        text = b"".join(json.dumps({"text": d[:200]}).encode() + b"\n" for d in documents()[:4000])
        starts = [0, *(np.flatnonzero(np.frombuffer(text, np.uint8) == 10)[:-100] + 1)]
        for n in range(count):
            path = draft / f"{n // 1000:04}/part-{n:07}.jsonl"
            path.parent.mkdir(exist_ok=True)
            lines = b'{"id": %d}\n' % n + text[starts[n % len(starts)] :][:4096]
            path.write_bytes(lines[: lines.rindex(b"\n", 0, 4096)].ljust(4095) + b"\n")

    return made(f"{count}x4KiB", make)


def manifests(count):
    """`old.json`, and `new.json` with 1% of its records changed, 1% removed and 1% added."""

    def record(n, revision):
        digest = hashlib.sha256(b"%d %d" % (n, revision)).hexdigest()
        size = int(digest[:7], 16)
        return {
            "path": f"train/{n // 1000:05}/part-{n:08}.jsonl",
            "size_bytes": size,
            "sha256": digest,
            "shard_id": digest[:16],
            "row_count": size // 2000,
            "media_type": "application/x-ndjson",
            "metadata": {},
        }

    def make(draft):
        revisions = {
            "old": (record(n, 0) for n in range(count)),
            "new": (record(n, n % 100 == 1) for n in range(count * 101 // 100) if n % 100),
        }
        for name, records in revisions.items():
            compact = json.dumps({"records": list(records)}, sort_keys=True).encode()
            (draft / f"{name}.json").write_bytes(msgspec.json.format(compact, indent=2))

    return made(f"{count}-records", make)


def folder(workload):
    """Return the workload's folder, freshly read into the page cache."""

    def make(draft):
        suffix, sizes = WORKLOADS[workload]
        for index, size in enumerate(sizes):
            (draft / f"part-{index:04}.{suffix}").write_bytes(MAKERS[suffix](size, index))
            if workload == "megatron":
                (draft / f"part-{index:04}.idx").write_bytes(megatron_index(size, index))

    final = made(workload, make)
    # How pages got into the cache decides how large they are, and so what mapping them costs.
    evict(final)
    for path in final.iterdir():
        with path.open("rb", buffering=0) as file:
            while file.read(128 << 10):
                pass
    return final


def evict(data):
    for path in files_in(data):
        with open(path, "rb", buffering=0) as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def files_in(data):
    return sorted(os.path.join(top, name) for top, _, names in os.walk(data) for name in names)
