"""An expression has one meaning: in every format, pushed down or not."""

import datetime as dt
import math

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pipelines import TYPED_SUFFIXES, results, save, shards_of

from shardflow._rows.expr.nodes import referenced_columns
from shardflow.dataset import Dataset, col, lit
from shardflow.dataset.expr import to_pyarrow_expr
from shardflow.errors import InputError, ShardError

a, b = col("a"), col("b")


@pytest.mark.parametrize(
    ("expr", "record", "value"),
    [
        (a != 1, {}, None),
        (a == None, {"a": None}, None),  # noqa: E711
        (~(a > 1), {"a": None}, None),
        ((a > 1) & (b > 1), {"b": 0}, False),
        ((a > 1) & (b > 1), {"b": 2}, None),
        ((a > 1) | (b > 1), {"b": 2}, True),
        ((a > 1) | (b > 1), {"b": 0}, None),
        (a / 2, {"a": 1}, 0.5),
        (1 / a, {"a": 0}, None),
        (10 - a * 2 + 1, {"a": 3}, 5),
        (a["x"]["y"], {"a": {"x": {"y": 4}}}, 4),
        (a["x"]["y"], {"a": {"x": 3}}, None),
        (a.is_null(), {}, True),
        (a.is_not_null(), {"a": math.nan}, True),
        (a.is_in({1, 2}), {"a": 2}, True),
        (a.is_in([1]), {"a": [1]}, False),
        (a.is_in([1]), {}, None),
        (a.is_in([1, None]), {"a": 2}, None),
        (a.is_in([math.nan]), {"a": math.nan}, False),
    ],
    ids=repr,
)
def test_value(expr, record, value):
    assert repr(expr.evaluate(record)) == repr(value)


def test_printing_hashing_and_truth():
    assert repr(a > 1) == "(col('a') > lit(1))"
    assert repr(~a["x"].is_in([1])) == "~col('a')['x'].is_in([1])"
    assert len({a > 1, col("a") > lit(1), a > 1.0, a < 1}) == 3
    for misuse in (lambda: (a > 1) and b, lambda: 1 < a < 3, lambda: not a, lambda: a in [1, 2]):
        with pytest.raises(TypeError, match=r"use & \| ~"):
            misuse()


SCHEMA = pa.schema(
    {
        "s": pa.struct({"a": pa.int64(), "t": pa.string()}),
        "a": pa.int64(),
        "b": pa.int8(),
        "f": pa.float64(),
        "g": pa.float32(),
        "t": pa.string(),
        "ok": pa.bool_(),
    }
)
integers = st.sampled_from([0, 1, 2, -1, 2**53 + 1, 2**63 - 1])
floats = st.sampled_from([0.0, -0.0, 0.1, 1.0, 2.0**53, math.nan, math.inf])
texts = st.sampled_from(["", "a", "b", "é", "\U0001f600", "\uffff"])
columns = {
    "s": st.fixed_dictionaries({"a": st.none() | integers, "t": st.none() | texts}),
    "a": integers,
    "b": st.sampled_from([0, 1, 2, 127]),
    "f": floats,
    "g": st.sampled_from([0.0, 1.0, pa.scalar(0.1, pa.float32()).as_py()]),
    "t": texts,
    "ok": st.booleans(),
}
tables = st.lists(st.fixed_dictionaries({k: st.none() | v for k, v in columns.items()}), max_size=8)


def joined(parts, symbols):
    return st.builds(
        lambda x, y, op: getattr(x, f"__{op}__")(y), parts, parts, st.sampled_from(symbols)
    )


FULL_ROW = dict.fromkeys([*SCHEMA.names, "absent"]) | {"s": {"a": None, "t": None}}
number_columns = st.sampled_from([a, a, b, col("f"), col("g"), col("s")["a"], col("absent")])
numbers = st.recursive(
    number_columns | (integers | floats | st.just(2**70)).map(lit),
    lambda inner: joined(inner, ["add", "sub", "mul", "truediv"]),
    max_leaves=2,
)
words = st.sampled_from([col("t"), col("s")["t"]]) | texts.map(lit)
COMPARISONS = ["eq", "ne", "lt", "le", "gt", "ge"]
conditions = st.recursive(
    st.one_of(
        joined(numbers, COMPARISONS),
        joined(words, COMPARISONS),
        joined(numbers | words | st.sampled_from([col("ok"), lit(True)]), ["eq", "ne"]),
        st.sampled_from([col("ok"), b]),
        (numbers | words).flatmap(lambda x: st.sampled_from([x.is_null(), x.is_not_null()])),
        st.builds(
            lambda x, v: x.is_in(v),
            numbers | words,
            st.lists(integers | texts | st.none(), max_size=2),
        ),
    ),
    lambda inner: joined(inner, ["and", "or"]) | inner.map(lambda x: ~x),
    max_leaves=3,
)
names = st.lists(st.sampled_from([*columns, "absent"]), unique=True, max_size=5)
steps = st.lists(
    st.one_of(
        conditions.map(lambda x: ("filter", x)),
        conditions.map(lambda x: ("filter", x)),
        names.map(lambda x: ("select", *x)),
        st.integers(0, 5).map(lambda n: ("take_per_shard", n)),
    ),
    min_size=1,
    max_size=3,
)


def by_hand(rows, name, *arguments):
    if name == "filter":
        return [row for row in rows if arguments[0].evaluate(row)]
    if name == "select":
        return [{key: row[key] for key in arguments if key in row} for row in rows]
    return rows[: arguments[0]]


def comparable(rows):
    # Vortex and Parquet's dictionaries may each take -0.0 for 0.0.
    return repr(rows).replace("-0.0", "0.0")


@settings(max_examples=2 * settings().max_examples)
@given(tables, st.none() | names, steps)
def test_formats_and_plans_agree(tmp_path, rows, loaded, chain):
    rows = pa.Table.from_pylist(rows, SCHEMA).to_pylist()  # with the keys in one order
    expected = rows if loaded is None else by_hand(rows, "select", *loaded)
    kept, is_sound = loaded, True
    for name, *arguments in chain:
        expected = by_hand(expected, name, *arguments)
        used = referenced_columns(*arguments) if name == "filter" else arguments
        is_sound &= kept is None or name == "take_per_shard" or set(used) <= set(kept)
        kept = arguments if name == "select" else kept
    # Some input must have each column that is named.
    other = save(tmp_path / "other.jsonl", [FULL_ROW])
    for suffix in TYPED_SUFFIXES:
        path = save(tmp_path / f"a.{suffix}", rows, SCHEMA)
        source = Dataset.from_list([path, other]).load_file(loaded)
        # Nothing can be pushed down past a user's function.
        opaque = source.map(dict) if "json" in suffix else source.map_batches(lambda batch: batch)
        for dataset in (source, opaque):
            for name, *arguments in chain:
                dataset = getattr(dataset, name)(*arguments)
            if is_sound:
                assert comparable(shards_of(dataset)[0]) == comparable(expected), suffix
            else:
                with pytest.raises(InputError, match=r"has dropped|no record has"):
                    results(dataset)
                break


@pytest.mark.parametrize("suffix", TYPED_SUFFIXES)
def test_known_faults_of_pushdown(suffix, tmp_path):
    rows = [{"s": {"a": 9, "b": 9}, "a": x, "b": y} for x, y in [(1, 1), (2, 1), (None, 1), (3, 2)]]
    dataset = Dataset.from_list([save(tmp_path / f"a.{suffix}", rows, group=1)]).load_file()
    assert results(dataset.filter((a > 1) & (b < 2))) == [rows[1]]
    assert results(dataset.filter(a != 1)) == [rows[1], rows[3]]
    with pytest.raises(InputError, match="dropped the column 'a'; it keeps 'b'"):
        results(dataset.select("b").filter(a > 1))
    with pytest.raises(ShardError, match="cannot be applied to 1 and 'x'"):
        results(dataset.filter(a < "x"))


def test_pushdown_leaves_groups_and_columns_unread(tmp_path):
    path = tmp_path / "a.parquet"
    table = pa.table({"a": range(6), "b": [f"row {n}" for n in range(6)]})
    options = {"compression": "none", "write_page_checksum": True, "write_statistics": ["a"]}
    pq.write_table(table, path, row_group_size=2, **options)
    path.write_bytes(path.read_bytes().replace(b"row 1", b"ROW 1"))
    dataset = Dataset.from_list([path]).load_parquet()
    with pytest.raises(ShardError, match="checksum"):
        results(dataset)
    assert len(results(dataset.select("a"))) == 6
    assert len(results(dataset.filter((a >= 3) | a.is_in([2])))) == 4


def test_as_a_pyarrow_expression():
    rows = [{"a": x, "b": y, "s": {"x": x}} for x in (None, 1, 3) for y in (None, 0, 2)]
    for expr in (a / b > 1, ~a.is_in([1]), ~a.is_in([1, None]), (col("s")["x"] != 1) | b.is_null()):
        kept = pa.Table.from_pylist(rows).filter(to_pyarrow_expr(expr)).to_pylist()
        assert kept == by_hand(rows, "filter", expr)


@pytest.mark.parametrize(
    "expr",
    [
        a.is_in(pa.array([2, 9])),
        a.is_in(pa.chunked_array([[2], [9]])),
        a.is_in(np.array([2, 9])),
        a.is_in([pa.scalar(2)]),
        a == pa.scalar(2),
        col("t") == np.datetime64("2024-01-02T00:00:00", "ns"),
        col("t") > np.datetime64("2024-01-01T23:59:59.999999999"),
        col("t") == pa.scalar(dt.datetime(2024, 1, 2), pa.timestamp("ns")),
        col("t").is_in(np.array(["2024-01-02"], "M8[ns]")),
        col("t") - dt.datetime(2024, 1, 1) == np.timedelta64(86400 * 10**9, "ns"),
    ],
    ids=repr,
)
def test_literals_of_arrow_and_numpy(expr, tmp_path):
    rows = [{"a": day, "t": dt.datetime(2024, 1, day)} for day in (1, 2)]
    dataset = Dataset.from_list([save(tmp_path / "a.parquet", rows, group=1)]).load_file()
    assert results(dataset.filter(expr)) == by_hand(rows, "filter", expr) == rows[1:]


def test_is_in_refuses_expressions():
    for values in (b, [b], [lit(1)]):
        with pytest.raises(TypeError, match="is_in takes"):
            a.is_in(values)


@pytest.mark.parametrize("suffix", ["jsonl", "parquet", "arrow"])
@pytest.mark.parametrize("key", [pa.string(), pa.large_string()], ids=str)
def test_a_key_of_a_map(suffix, key, tmp_path):
    rows = [{"m": each} for each in ({"k": 1, "j": 2}, {"j": 1}, {}, None)]
    path = save(tmp_path / f"a.{suffix}", rows, pa.schema({"m": pa.map_(key, pa.int8())}))
    dataset = Dataset.from_list([path]).load_file()
    assert results(dataset.filter(col("m")["k"] == 1)) == rows[:1]
    assert results(dataset.filter(col("m")["k"].is_null())) == rows[1:]
