"""With `shuffle="shards"`: every row once, on any number of ranks, however often that changes."""

import functools
import itertools
import json
import os
import pickle
import threading
import time
from collections import Counter
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st
from pipelines import TYPED_SUFFIXES
from streams import ids, indexed
from support import DATA, json_lines, output_of, python, wait_for, write

import shardflow
from shardflow import RowStream
from shardflow.dataset.readers import InputFileSpec, load_file
from shardflow.errors import FormatError, InputError
from shardflow_native import scan

sizes = st.lists(st.integers(0, 25), min_size=1, max_size=5).map(tuple)
settings = st.fixed_dictionaries(
    {
        "world_size": st.integers(1, 5),
        "batch_size": st.none() | st.integers(1, 4),
        "remainder": st.sampled_from(["drop", "pad"]),
        "shuffle_buffer": st.sampled_from([0, 0, 1, 3, 8, 1000]),
    }
)


def has_a_step(sizes, settings):
    """With too few rows for one, a stream refuses."""
    size = settings["batch_size"] if settings["remainder"] == "drop" else None
    return not (size and 0 < sum(sizes) < size * settings["world_size"])


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    return functools.cache(lambda sizes: indexed(tmp_path_factory.mktemp("shards"), sizes))


def ranks(manifest, world_size, state=None, seed=7, **options):
    options = {"shuffle": "shards"} | options
    streams = [
        RowStream(manifest, seed=seed, rank=rank, world_size=world_size, **options)
        for rank in range(world_size)
    ]
    for stream in streams if state is not None else ():
        stream.load_state_dict(state)
    return streams


def take(stream, steps):
    return ids(itertools.islice(stream, steps))


def saved(streams):
    states = [stream.state_dict() for stream in streams]
    assert json.loads(json.dumps(states)) == states
    return states


@given(sizes, settings, st.integers(0, 3))
def test_an_epoch_has_every_row_once(dataset, sizes, settings, seed):
    assume(has_a_step(sizes, settings))
    streams = ranks(dataset(sizes), seed=seed, **settings)
    lengths, steps = [len(stream) for stream in streams], [list(stream) for stream in streams]
    seen, total, size = ids(itertools.chain(*steps)), sum(sizes), settings["batch_size"]
    assert lengths == [len(each) for each in steps]
    assert size is None or {len(step) for each in steps for step in each} <= {size}

    block = settings["world_size"] * (size or 1)
    dropped = total % block if size and settings["remainder"] == "drop" else 0
    repeated = -total % block if settings["remainder"] == "pad" else 0
    assert {(each.dropped_rows, each.repeated_rows) for each in streams} == {(dropped, repeated)}
    assert (len(set(seen)), len(seen)) == (total - dropped, total - dropped + repeated)
    assert max(lengths) - min(lengths) == bool(len(seen) % block)


@given(sizes, settings, st.lists(st.integers(0, 12), max_size=4), st.booleans())
def test_an_interrupted_run_keeps_its_order(dataset, sizes, settings, stops, as_list):
    assume(has_a_step(sizes, settings))
    streams = ranks(dataset(sizes), **settings)
    for stream in streams:
        stream.set_epoch(3)
    expected, seen = [ids(stream) for stream in streams], [[] for _ in streams]
    for steps in [*stops, None]:
        for stream, rows in zip(streams, seen, strict=True):
            rows += take(stream, steps)
        states, streams = saved(streams), ranks(dataset(sizes), **settings)
        for stream, state in zip(streams, states, strict=True):
            stream.load_state_dict(states if as_list else state)
    assert seen == expected


@given(sizes, st.lists(settings, min_size=2, max_size=6), st.data())
def test_any_history_of_resumes_gives_every_row_once(dataset, sizes, history, data):
    history = [each for each in history if has_a_step(sizes, each)]
    assume(history)
    seen, states, padding = Counter(), None, 0
    for number, each in enumerate(history, 1):
        streams = ranks(dataset(sizes), state=states, **each)
        if each["batch_size"]:
            assert len({len(stream) for stream in streams}) == 1
        for stream in streams:
            steps = data.draw(st.integers(0, 6)) if number < len(history) else None
            length, rows = len(stream), take(stream, steps)
            assert len(rows) == min(length, length if steps is None else steps) * (
                each["batch_size"] or 1
            )
            seen.update(rows)
        padding, dropped = padding + streams[0].repeated_rows, streams[0].dropped_rows
        states = data.draw(st.permutations(saved(streams)))
    # A row that is dropped in the end may have been padding before.
    assert sum(sizes) - dropped <= len(seen) <= seen.total() <= sum(sizes) - dropped + padding


@pytest.mark.parametrize("shuffle_buffer", [0, 5])
def test_one_rank_then_two_then_three(dataset, shuffle_buffer):
    seen, states = [], None
    for world_size, steps in [(1, 4), (2, 2), (3, None)]:
        streams = ranks(dataset((7, 9)), world_size, states, shuffle_buffer=shuffle_buffer)
        seen += [row for stream in streams for row in take(stream, steps)]
        states = saved(streams)
    assert sorted(seen) == list(range(16))


def test_hundreds_of_resumes_in_one_epoch(dataset):
    seen, states = [], None
    for number in range(300):
        streams = ranks(dataset((350,)), 1, states, shuffle_buffer=number % 2)
        seen += take(streams[0], 1)
        states = saved(streams)
    assert seen + ids(ranks(dataset((350,)), 1, states)[0]) == list(range(350))


def test_the_rows_are_those_of_an_exact_plan(dataset):
    manifest = dataset((10, 1, 1, 30))
    plans = shardflow.plan_all_workers(manifest, seed=7, worker_count=3, strategy="exact")
    for stream, plan in zip(ranks(manifest, 3), plans.values(), strict=True):
        planned = shardflow.Dataset.from_plan(plan).load_file()
        assert list(stream) == list(planned)


def test_seed_and_epoch_decide_the_order(dataset):
    def order(seed, epoch):
        (stream,) = ranks(dataset((50,)), 1, seed=seed, shuffle_buffer=20)
        stream.set_epoch(epoch)
        assert ids(stream) == ids(stream)
        return tuple(ids(stream))

    assert len({order(seed, epoch) for seed in (0, 1) for epoch in (0, 1, 0)}) == 4


def test_a_released_state_goes_on_in_its_order(dataset):
    golden = json.loads((DATA / "stream-v1.json").read_text())
    streams = ranks(dataset(tuple(golden["sizes"])), state=golden["states"], **golden["settings"])
    assert [ids(stream) for stream in streams] == golden["rest"]


@pytest.mark.parametrize("world_size", [2, 3])
@pytest.mark.parametrize("sets_first", [False, True])
def test_after_the_very_end_the_next_epoch_is_whole(dataset, world_size, sets_first):
    ended = ranks(dataset((7, 12)), 2, batch_size=3)
    for stream in ended:
        take(stream, len(stream))
    assert [list(s) for s in ranks(dataset((7, 12)), 1, saved(ended), batch_size=3)] == [[]]
    streams = ranks(dataset((7, 12)), world_size, batch_size=3)
    for stream in streams:
        calls = [lambda s: s.load_state_dict(saved(ended)), lambda s: s.set_epoch(1)]
        for call in reversed(calls) if sets_first else calls:
            call(stream)
    assert len({row for stream in streams for row in ids(stream)}) == 18
    assert {stream.epoch for stream in streams} == {1}


def test_a_state_serves_one_iteration_and_outlasts_naming_its_epoch(dataset):
    (first,) = ranks(dataset((9,)), 1)
    first.set_epoch(2)
    take(first, 4)
    (second,) = ranks(dataset((9,)), 1, first.state_dict())
    second.set_epoch(2)
    assert ids(pickle.loads(pickle.dumps(second))) == [4, 5, 6, 7, 8]
    assert (len(second), len(ids(second)), len(second), len(ids(second))) == (5, 5, 9, 9)


def test_an_unused_iterator_does_not_spend_the_state(dataset):
    (first,) = ranks(dataset((9,)), 1)
    take(first, 4)
    (second,) = ranks(dataset((9,)), 1, first.state_dict())
    iter(second)
    assert (len(second), ids(second)) == (5, [4, 5, 6, 7, 8])
    second.load_state_dict(second.state_dict())
    assert (take(second, len(second)), len(ids(second))) == ([], 9)


@pytest.mark.parametrize("steps", [0, 1, 8])
@pytest.mark.parametrize("loads", [False, True])
def test_an_iterator_does_not_ignore_a_new_epoch_or_state(dataset, steps, loads):
    (stream,) = ranks(dataset((9,)), 1)
    start, rows = stream.state_dict(), iter(stream)
    take(rows, steps)
    stream.load_state_dict(start) if loads else stream.set_epoch(1)
    with pytest.raises(InputError, match="after this iteration had begun"):
        next(rows)
    rows = iter(stream)
    assert len(take(rows, 9)) == 9
    stream.set_epoch(2)
    assert list(rows) == []


@pytest.mark.parametrize("stop", range(1, 8))
def test_segments_that_have_drifted_apart_keep_their_order(dataset, stop):
    start = ranks(dataset((18,)), 1)[0].state_dict()
    start["place"] |= {"lanes": 3, "taken": [[0, 1], [1, 4], [2, 2]]}
    (first,) = ranks(dataset((18,)), 1, start)
    seen = take(first, stop) + ids(ranks(dataset((18,)), 1, first.state_dict())[0])
    assert seen == ids(ranks(dataset((18,)), 1, start)[0])


def test_the_state_is_small(dataset):
    streams = ranks(dataset((400, 300)), 64, batch_size=2, shuffle_buffer=1000)
    for stream in streams:
        take(stream, 2)
    assert len(json.dumps(ranks(dataset((400, 300)), 1, saved(streams))[0].state_dict())) < 600


@pytest.mark.parametrize(("world_size", "shuffle_buffer"), [(2, 0), (3, 0), (2, 4), (3, 4)])
def test_no_finished_shard_is_opened(tmp_path, world_size, shuffle_buffer):
    manifest = indexed(tmp_path, [2] * 20)
    streams = ranks(manifest, 2, shuffle_buffer=shuffle_buffer)
    seen = [row for stream in streams for row in take(stream, 11)]
    finished = [shard for shard, rows in Counter(row // 2 for row in seen).items() if rows == 2]
    assert len(finished) >= 8
    for shard in finished:
        os.remove(tmp_path / f"{shard:02}.jsonl")
    for stream in ranks(manifest, world_size, saved(streams), shuffle_buffer=shuffle_buffer):
        seen += ids(stream)
    assert sorted(seen) == list(range(40))


def test_wrong_states_are_refused(dataset):
    streams = ranks(dataset((7, 9)), 2)
    take(streams[0], 3)
    first, second = saved(streams)
    streams[1].set_epoch(1)
    too_far = first | {"place": first["place"] | {"taken": [[0, 9]]}}
    for stream, state, kind, words in [
        (ranks(dataset((9, 7)), 2)[0], first, InputError, "another dataset"),
        (ranks(dataset((7, 9)), 2, seed=8)[0], first, InputError, "seed 7, not 8"),
        (streams[1], first, InputError, "list of all ranks"),
        (ranks(dataset((7, 9)), 3)[0], first, InputError, "list of all ranks"),
        (ranks(dataset((7, 9)), 2, batch_size=2)[0], first, InputError, "settings have changed"),
        (streams[0], [first, first, second], InputError, "rank 0's state is given twice"),
        (streams[0], saved(streams), InputError, "different epochs"),
        (streams[0], [], InputError, "empty"),
        (streams[0], {}, FormatError, "not a stream's state"),
        (streams[0], json.dumps(first), FormatError, "not a stream's state"),
        (streams[0], first | {"state_version": "shardflow.stream.v9"}, FormatError, "upgrade"),
        (streams[0], first | {"place": None}, FormatError, "damaged"),
        (streams[0], too_far, FormatError, "damaged"),
    ]:
        before = stream.state_dict()
        with pytest.raises(kind, match=words):
            stream.load_state_dict(state)
        assert stream.state_dict() == before


@pytest.mark.parametrize(
    "options",
    [
        {"rank": 1},
        {"world_size": 0},
        {"batch_size": 0},
        {"remainder": "all"},
        {"shuffle": "rows"},
        {"transform": 3},
        {"cache_limit": 10**9},
        {"shuffle_buffer": -1},
        {"seed": None},
        {"columns": "id"},
    ],
    ids=str,
)
def test_bad_arguments(dataset, options):
    with pytest.raises((InputError, TypeError), match=next(iter(options))):
        RowStream(dataset((3,)), **{"seed": 0} | options)


def test_what_is_no_manifest_is_refused(tmp_path, dataset):
    plan = shardflow.plan_all_workers(dataset((9,)), seed=0, worker_count=2, strategy="exact")[1]
    for given_, kind, words in [
        (tmp_path, InputError, "is a folder; index it"),
        (plan, TypeError, "manifest must be .* not WorkerPlan"),
        (shardflow.ShardManifest(plan.records), InputError, "not slices"),
    ]:
        with pytest.raises(kind, match=words):
            RowStream(given_, seed=0)


def test_columns_of_a_record_that_has_none(tmp_path):
    manifest = shardflow.build_manifest([write(tmp_path / "a.jsonl", b'{"id": 1}\n[2]\n')])
    with pytest.raises(FormatError, match=r"a\.jsonl: columns needs .* not \[2\]"):
        list(RowStream(manifest, seed=0, columns=["id"]))


@pytest.mark.parametrize("suffix", TYPED_SUFFIXES)
@pytest.mark.parametrize("columns", [["txt"], ["id", "Text"]])
def test_a_mistyped_column_is_refused(tmp_path, suffix, columns):
    manifest = indexed(tmp_path, [11, 0, 2], suffix)
    words = f"column '{columns[-1]}'; the nearest names are 'text'"
    with pytest.raises(InputError, match=words):
        RowStream(manifest, seed=0, columns=columns)
    with pytest.raises(InputError, match=words):
        shardflow.Rows(manifest, columns=columns)


def test_a_rare_key_is_not_taken_for_a_mistake(tmp_path):
    path = write(tmp_path / "a.jsonl", json_lines(50_000) + b'{"id": -1, "error": "x"}\n')
    manifest, deep = (shardflow.build_manifest([path], deep=deep) for deep in (False, True))
    with pytest.warns(shardflow.errors.ShardflowWarning, match="no column 'error'"):
        assert shardflow.Rows(manifest, columns=["id", "error"])[-1] == {"id": -1, "error": "x"}
    with pytest.raises(InputError, match=r"first rows have no column 'error'.* --deep"):
        shardflow.Rows(manifest, columns=["error"])
    assert shardflow.Rows(deep, columns=["error"])[-2:] == [{}, {"error": "x"}]
    with pytest.raises(InputError, match="no shard has a column 'absent'"):
        shardflow.Rows(deep, columns=["id", "absent"])


def test_one_source_of_a_mixture_that_has_a_column_is_enough(tmp_path):
    files = [write(tmp_path / f"{key}.jsonl", f'{{"{key}": 1}}\n') for key in ("text", "texts")]
    mixture = shardflow.Mixture([(shardflow.build_manifest([each]), 1) for each in files])
    rows = RowStream(mixture, seed=0, columns=["texts"])
    assert sorted(rows, key=len) == [{}, {"texts": 1}]


@pytest.mark.parametrize("base_dir", [None, "."])
def test_relative_paths_outlast_a_change_of_folder(tmp_path, monkeypatch, base_dir):
    write(tmp_path / "a.jsonl", b"1\n")
    write(tmp_path / "other/a.jsonl", b"2\n")
    monkeypatch.chdir(tmp_path)
    stream = RowStream(shardflow.build_manifest(["a.jsonl"]), seed=0, base_dir=base_dir)
    monkeypatch.chdir("other")
    assert list(stream) == [1]


def test_unknown_counts_and_too_few_rows(tmp_path, dataset):
    write(tmp_path / "README.md")
    write(tmp_path / "notes.pdf")
    with pytest.raises(InputError, match=r"none for 1 shard: notes\.pdf"):
        RowStream(indexed(tmp_path, [3]), seed=0)
    with pytest.raises(InputError, match="every row would be dropped"):
        list(RowStream(dataset((3,)), seed=0, batch_size=4))
    assert len(ids(RowStream(dataset((3,)), seed=0, batch_size=4, remainder="pad"))) == 4


@pytest.mark.parametrize("suffix", TYPED_SUFFIXES)
def test_columns_from_a_manifest_file_and_moved_data(tmp_path, suffix):
    shardflow.save_manifest(indexed(tmp_path / "old", [11, 2], suffix), tmp_path / "m.json")
    os.rename(tmp_path / "old", tmp_path / "new")
    streams = ranks(tmp_path / "m.json", 3, columns=["text"], base_dir=tmp_path / "new")
    rows = [row for stream in streams for row in stream]
    assert sorted(rows, key=str) == sorted(({"text": f"row {n}"} for n in range(13)), key=str)


SOUND_CASES = [
    Path(found.path).name
    for found in scan(sorted((DATA / "cases/files").iterdir()))
    if found.row_count and not found.problem
]


@pytest.mark.filterwarnings("ignore::shardflow.errors.ShardflowWarning")
@pytest.mark.parametrize("name", SOUND_CASES)
def test_every_format_can_be_cut_anywhere(name):
    path = DATA / "cases/files" / name
    manifest, whole = shardflow.build_manifest([path], as_shard="*"), list(load_file(path))
    rows = [row for stream in ranks(manifest, min(len(whole), 4)) for row in stream]
    assert sorted(map(repr, rows)) == sorted(map(repr, whole))


@pytest.mark.parametrize("blank", [b"", b"\n", b" \r\n"])
@pytest.mark.parametrize("name", ["a.jsonl", "a.txt"])
def test_skipping_far_keeps_the_count_and_the_line(tmp_path, name, blank):
    data = json_lines(30_000) + blank + json_lines(30_000, 30_000) + b"\xff\n{}\n"
    path, extra = write(tmp_path / name, data), bool(blank) and name == "a.txt"
    for start in (1, 9_000, 29_999, 30_001, 59_990):
        (row,) = load_file(InputFileSpec(path, row_start=start, row_end=start + 1))
        expected = start - (extra and start > 30_000)
        assert (row if name == "a.jsonl" else json.loads(row["text"]))["id"] == expected
    with pytest.raises(FormatError, match=f"line {60_001 + bool(blank)}:"):
        list(load_file(InputFileSpec(path, row_start=59_999)))


@pytest.mark.parametrize(
    ("new", "words"),
    [
        (b"1\n2\n3\n4\n5\n6\n7\n", "Size mismatch"),
        (b"111\n222\n333\n", "it has 3 rows"),
        (b"1\n2\n3\n4\n5\n6\n", "it has 6 rows"),
        (None, "Missing"),
    ],
)
@pytest.mark.parametrize("batch_size", [None, 3])
def test_a_changed_shard_is_named_within_the_epochs_steps(tmp_path, new, words, batch_size):
    path = write(tmp_path / "a.jsonl", b"11\n22\n33\n44\n")
    stream = RowStream(shardflow.build_manifest([tmp_path]), seed=0, batch_size=batch_size)
    path.unlink() if new is None else write(path, new)
    with pytest.raises(FormatError, match=words) as caught:
        list(itertools.islice(stream, len(stream)))
    assert str(path) in str(caught.value)
    assert not stream.state_dict()["finished"]


def test_an_empty_shard_that_has_grown_is_named(tmp_path):
    manifest = indexed(tmp_path, [2, 0])
    write(tmp_path / "01.jsonl")
    with pytest.raises(FormatError, match=r"01\.jsonl"):
        list(RowStream(manifest, seed=0))


def test_it_reads_ahead_but_not_far_and_stops_when_dropped(tmp_path):
    def bytes_read():
        return int(Path("/proc/self/io").read_text().split()[1])

    write(tmp_path / "a.jsonl", (b'"' + b"x" * 1000 + b'"\n') * 30_000)
    stream = RowStream(shardflow.build_manifest([tmp_path]), seed=0, shuffle="shards")
    next(iter(stream))  # for the imports
    wait_for(lambda: threading.active_count() == 1)
    before, rows = bytes_read(), iter(stream)
    next(rows)
    wait_for(lambda: bytes_read() - before > 2_000_000)
    time.sleep(0.2)
    assert bytes_read() - before < 8_000_000
    del rows
    wait_for(lambda: threading.active_count() == 1)


def test_a_script_may_end_or_fork_in_the_middle(tmp_path):
    shardflow.save_manifest(indexed(tmp_path / "d", [40] * 20, "parquet"), tmp_path / "m.json")
    script = """
        import os, sys, shardflow
        stream = shardflow.RowStream(sys.argv[1], seed=0, shuffle="shards")
        rows = iter(stream)
        next(rows)
        if not os.fork():
            try:
                list(rows)
            except RuntimeError:
                os._exit(len(list(stream)) != 800)
            os._exit(2)
        print(os.wait()[1])
    """
    assert output_of(script, tmp_path / "m.json") == "0"


def test_without_pytorch_the_wrapper_says_what_to_install():
    done = python("import sys; sys.modules['torch'] = None; import shardflow.torch")
    assert "pip install torch" in done.stderr


def test_exit_waits_until_an_abandoned_thread_has_freed_its_readers():
    script = """
        import itertools, threading, time
        from shardflow.stream._prefetch import prefetch

        freeing = threading.Event()

        def chunks():
            try:
                yield from itertools.repeat([1])
            finally:
                freeing.set()
                time.sleep(0.3)
                print("freed")

        rows = prefetch(chunks(), 1)
        next(rows)
        rows.close()
        freeing.wait()
    """
    assert output_of(script) == "freed"


def test_a_column_that_only_one_format_has(tmp_path):
    for n in range(40):
        write(tmp_path / f"{n:02}.jsonl", b'{"texts": 1}\n')
    write(tmp_path / "02.txt", "a line\n")
    rows = shardflow.Rows(shardflow.build_manifest([tmp_path]), columns=["text"])
    assert [row for row in rows if row] == [{"text": "a line"}]
