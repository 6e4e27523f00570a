"""Random pipelines, killed at random moments and resumed, against lists in memory."""

import os
import signal
import warnings
from collections import Counter
from pathlib import Path

import pyarrow.parquet as pq
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines import execute, results, rows_in, save

from shardflow.dataset import Dataset, col
from shardflow.dataset._shuffle import spill

# Each has the columns `key` and `n`. Those that would need an order keep only what any order gives.
STEPS = {
    "map": (
        lambda ds, _: ds.map(lambda r: r | {"n": r["n"] / 2 if r["n"] % 3 == 0 else r["n"] + 1}),
        lambda rows, _: [r | {"n": r["n"] / 2 if r["n"] % 3 == 0 else r["n"] + 1} for r in rows],
    ),
    "late key": (
        lambda ds, _: ds.map(lambda r: r | {"late": "x"} if r["n"] > 5 else r),
        lambda rows, _: [r | {"late": "x"} if r["n"] > 5 else r for r in rows],
    ),
    "filter": (
        lambda ds, _: ds.filter(col("n") > 2),
        lambda rows, _: [r for r in rows if r["n"] > 2],
    ),
    "flat_map": (
        lambda ds, _: ds.flat_map(lambda r: [r] * int(r["n"] % 3)),
        lambda rows, _: [r for r in rows for _ in range(int(r["n"] % 3))],
    ),
    "reshard": (lambda ds, _: ds.reshard(3), lambda rows, _: rows),
    "shuffle": (lambda ds, _: ds.shuffle(5), lambda rows, _: rows),
    "by chance": (
        lambda ds, _: ds.group_by(lambda _: os.urandom(1), reducer=lambda _, rows: rows),
        lambda rows, _: rows,
    ),
    "deduplicate": (
        lambda ds, _: ds.select("key").deduplicate(col("key")).map(lambda r: r | {"n": 3}),
        lambda rows, _: [
            {"key": key, "n": 3}
            for key, count in Counter(r["key"] for r in rows).items()
            for _ in range(count if key is None else 1)
        ],
    ),
    "group_by": (
        lambda ds, _: ds.group_by(
            col("key"), reducer=lambda key, rows: {"key": key, "n": max(r["n"] for r in rows)}
        ),
        lambda rows, _: [
            {"key": key, "n": max(r["n"] for r in rows if r["key"] == key)}
            for key in {r["key"] for r in rows}
        ],
    ),
    "concat": (lambda ds, other: ds.concat(other), lambda rows, others: rows + others),
    "inner": (
        lambda ds, other: ds.select("key").join(other, "key"),
        lambda rows, others: [o for r in rows for o in matches(r, others)],
    ),
    "left": (
        lambda ds, other: ds.join(other.select("key"), "key", "left"),
        lambda rows, others: [r for r in rows for _ in matches(r, others) or [None]],
    ),
    "anti": (
        lambda ds, other: ds.join(other, "key", "anti"),
        lambda rows, others: [r for r in rows if not matches(r, others)],
    ),
}


def matches(row, others):
    return [other for other in others if row["key"] is not None and other["key"] == row["key"]]


def bag(rows):
    """A table gives absent keys as None, and may give integers as floats."""
    return Counter(frozenset(pair for pair in row.items() if pair[1] is not None) for row in rows)


def run_until_killed(job, folder, moment):
    """Run the job in a child, which dies just before it renames or removes a file this often."""
    with warnings.catch_warnings():
        warnings.simplefilter(
            "ignore", DeprecationWarning
        )  # The child uses no other thread's lock.
        child = os.fork()
    if child:
        assert os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) in (0, -signal.SIGKILL)
        return
    moments = iter(range(moment))

    def deadly(call):
        def counted(*arguments, **options):
            if next(moments, None) is None:
                os.kill(os.getpid(), signal.SIGKILL)
            return call(*arguments, **options)

        return counted

    try:
        os.replace, os.unlink = deadly(os.replace), deadly(os.unlink)
        execute(job, spill_dir=folder / "spill")
        os._exit(0)
    finally:
        os._exit(1)


records = st.fixed_dictionaries({"key": st.none() | st.integers(0, 4), "n": st.integers(0, 9)})
files = st.lists(
    st.tuples(st.sampled_from(["jsonl", "parquet"]), st.lists(records, min_size=1, max_size=8)),
    min_size=1,
    max_size=3,
)


@settings(max_examples=settings().max_examples // 2)
@given(
    inputs=files,
    other_inputs=files,
    steps=st.lists(st.sampled_from(list(STEPS)), max_size=4),
    output=st.sampled_from(["jsonl", "parquet", "tokens"]),
    kills=st.lists(st.integers(0, 45), max_size=3),
    buffer_bytes=st.sampled_from([600, 1 << 20]),
)
def test_random_pipelines(
    tmp_path_factory, monkeypatch, inputs, other_inputs, steps, output, kills, buffer_bytes
):
    monkeypatch.setattr(spill, "BUFFER_BYTES", buffer_bytes)
    folder = tmp_path_factory.mktemp("job")

    def source(name, files):
        paths = [save(folder / f"{name}{n}.{kind}", rows) for n, (kind, rows) in enumerate(files)]
        return Dataset.from_list(paths).load_file(), [row for _, rows in files for row in rows]

    (dataset, expected), (other, other_rows) = source("a", inputs), source("b", other_inputs)
    for name in steps:
        dataset, expected = STEPS[name][0](dataset, other), STEPS[name][1](expected, other_rows)
    assert bag(results(dataset)) == bag(expected)

    out = Path(folder, "out")
    if output == "tokens":
        dataset = dataset.map(lambda row: [int(row["n"])] * (row["key"] or 0))
    suffix = "bin" if output == "tokens" else output
    job = getattr(dataset, f"write_{output}")(f"{out}/{{shard}}.{suffix}", skip_existing=True)
    for moment in kills:
        run_until_killed(job, folder, moment)
    assert execute(job, spill_dir=folder / "spill").manifest.total_rows == len(expected)

    if output == "tokens":
        written = results(Dataset.from_files(out).load_file().map(tuple))
        assert Counter(written) == Counter((int(r["n"]),) * (r["key"] or 0) for r in expected)
    else:
        assert bag(rows_in(out)) == bag(expected)
    if output == "parquet":
        assert len({str(pq.read_schema(path)) for path in out.glob("*.parquet")}) == 1
    assert not list(folder.glob("spill/.shardflow-kept*"))
