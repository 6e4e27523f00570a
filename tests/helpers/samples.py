"""A shard of each format, large enough to have many seek points."""

import csv
import functools
import gzip
import io
import json
import random
import tarfile

import layouts
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from pipelines import HAS_VORTEX
from support import CODECS, write


@functools.cache
def texts(count=1500):
    """They compress about as prose does, and have all that ends a cell or a line."""
    rng = random.Random(count)
    words = [rng.randbytes(rng.randint(1, 4)).hex() for _ in range(3000)]
    words += ["é", ",", '"', "\n", "\r\n", "\t", "]", "\\"] * 20
    return [" ".join(rng.choices(words, k=rng.choice([1, 9, 40, 150]))) for _ in range(count)]


def records(count=1500):
    return [{"id": n, "text": text} for n, text in enumerate(texts(count))]


def lines(count=1500, ending="\n"):
    return "".join(json.dumps(row) + ending for row in records(count)).encode()


def table(title="", **dialect):
    out = io.StringIO(newline="")
    csv.writer(out, **dialect).writerows([("id", "text"), *enumerate(texts())])
    return (title + out.getvalue()).encode()


def tar(format):
    out = io.BytesIO()
    with tarfile.open(fileobj=out, mode="w", format=format) as archive:
        for n, text in enumerate(texts(900)):
            for suffix in ("txt", "cls"):
                member = tarfile.TarInfo(f"{'long/' * 30 * (n % 2)}{n}.{suffix}")
                member.size = len(text.encode())
                archive.addfile(member, io.BytesIO(text.encode()))
    return out.getvalue()


def arrow(new, dictionary=False):
    data, out = pa.Table.from_pylist(records()), io.BytesIO()
    if dictionary:
        data = data.append_column("kind", pa.array(["a", "b"] * 750).dictionary_encode())
    with new(out, data.schema) as writer:
        for batch in data.to_batches(70):
            writer.write_batch(batch)
            writer.write_batch(batch.slice(0, 0))
    return out.getvalue()


def arrow_with_changing_dictionaries():
    out, schema = io.BytesIO(), pa.schema([("text", pa.dictionary(pa.int32(), pa.string()))])
    with pa.ipc.new_stream(out, schema) as writer:
        for start in range(0, 1500, 100):
            column = pa.array(texts()[start : start + 100]).dictionary_encode()
            writer.write_batch(pa.record_batch([column], schema=schema))
    return out.getvalue()


def parquet():
    pq.write_table(pa.Table.from_pylist(records()), out := io.BytesIO(), row_group_size=110)
    return out.getvalue()


def npy(order="C"):
    np.save(out := io.BytesIO(), np.arange(60_000, dtype="<i4").reshape((1500, 40), order=order))
    return out.getvalue()


def in_members(codec, data, size=70_000):
    return b"".join(CODECS[codec][1](data[at : at + size]) for at in range(0, len(data), size))


def unquoted_tsv():
    return b"id\ttext\n" + b"".join(b'%d\t"so %d" and on\n' % (n, n) for n in range(9000))


SAMPLES = {
    "a.jsonl": lines,
    "bom-crlf-blank.jsonl": lambda: b"\xef\xbb\xbf\n" + lines(ending="\r\n \r\n")[:-5],
    "utf-16.jsonl": lambda: lines().decode().encode("utf-16"),
    "lines.json": lines,
    "array.json": lambda: json.dumps(records(), indent=1).encode(),
    "one-line.json": lambda: json.dumps(texts()).encode(),
    "a.txt": lambda: "\n".join(texts()).encode(),
    "cr.txt": lambda: lines(ending="\r"),
    "a.csv": table,
    "titled.csv": lambda: b"\xef\xbb\xbf" + table("sep=;\r\n", delimiter=";"),
    "a.tsv": lambda: table(delimiter="\t", lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC),
    "unquoted.tsv": unquoted_tsv,
    "pax.tar": lambda: tar(tarfile.PAX_FORMAT),
    "gnu.tar": lambda: tar(tarfile.GNU_FORMAT),
    "a.tfrecord": lambda: b"".join(layouts.tfrecord(b"\xff" + t.encode()) for t in texts()),
    "a.warc": lambda: b"".join(layouts.warc_record(text.encode()) for text in texts()),
    "a.warc.gz": lambda: b"".join(gzip.compress(layouts.warc_record(t.encode())) for t in texts()),
    "a.mds": lambda: layouts.mds_shard([layouts.mds_sample(t.encode()) for t in texts()], t="str"),
    "a.parquet": parquet,
    "a.parquet.gz": lambda: gzip.compress(parquet()),
    "a.arrow": lambda: arrow(pa.ipc.new_file, dictionary=True),
    "a.arrows": lambda: arrow(pa.ipc.new_stream, dictionary=True),
    "changing.arrows": arrow_with_changing_dictionaries,
    "a.npy": npy,
    "fortran.npy": lambda: npy("F"),
    "windows.jsonl.gz": lambda: gzip.compress(lines(60_000), 1),
    "one-frame.jsonl.zst": lambda: CODECS["zst"][1](lines()),
    **{
        f"members.jsonl.{codec}": functools.partial(lambda c: in_members(c, lines(6000)), codec)
        for codec in CODECS
    },
}
for _name in ("a.csv", "pax.tar", "a.mds", "a.arrow", "a.arrows", "a.npy", "array.json"):
    SAMPLES[f"{_name}.zst"] = functools.partial(lambda n: in_members("zst", SAMPLES[n]()), _name)
NAMES = [*SAMPLES, "a.bin", *["a.vortex"] * HAS_VORTEX]


def write_sample(folder, name):
    """Return the path of the shard."""
    if name == "a.bin":
        lengths = [len(text) for text in texts(6000)]
        write(folder / "a.idx", layouts.megatron_index(lengths))
        return write(folder / name, np.arange(sum(lengths)).astype("<u2").tobytes())
    if name == "a.vortex":
        import vortex

        folder.mkdir(exist_ok=True)
        vortex.io.write(pa.Table.from_pylist(records()), str(folder / name))
        return folder / name
    return write(folder / name, SAMPLES[name]())


def plain(rows):
    """Make rows comparable, as an array is not."""
    return [row.tolist() if isinstance(row, np.ndarray) else row for row in rows]
