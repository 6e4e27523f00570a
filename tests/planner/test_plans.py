"""Every row is in one plan, and the plans are level."""

import dataclasses
import hashlib
import itertools
import random
from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st
from planning import entries_of, log_normal, rows_in, shard, shards, span

from shardflow import (
    Checkpoint,
    ShardManifest,
    ShardSlice,
    build_worker_plan,
    plan_all_workers,
    plan_epoch,
)
from shardflow.errors import InputError, ShardflowWarning

HASHED = ["bytes", "rows", "exact"]
STRATEGIES = ["shuffle", *HASHED]

counts = st.lists(st.one_of(st.integers(0, 12), st.integers(0, 200)), max_size=25)
choices = st.fixed_dictionaries(
    {
        "seed": st.integers(-(10**30), 10**30),
        "epoch": st.integers(0, 3),
        "worker_count": st.integers(1, 12),
    }
)


def exact(records, workers, seed=0, **options):
    return plan_all_workers(records, seed=seed, worker_count=workers, strategy="exact", **options)


def groups(plans):
    return {frozenset(entry.path for entry in plan.records) for plan in plans.values()}


@given(counts, choices, st.sampled_from(STRATEGIES))
def test_every_row_and_shard_is_planned_once(counts, choice, strategy):
    records = shards(counts)
    plans = plan_all_workers(records, strategy=strategy, **choice)
    entries = entries_of(plans)
    assert rows_in(entries) == rows_in(records)
    assert {entry.path for entry in entries} == {record.path for record in records}
    cuts = len(entries) - len(records)
    assert cuts <= (len(plans) - 1 if strategy == "exact" else 0)
    for worker, plan in plans.items():
        options = {**choice, "worker_id": worker, "strategy": strategy}
        assert build_worker_plan(ShardManifest(records), **options) == plan
        assert plan_epoch(iter(records), **options) == plan.records
    if strategy == "exact":
        loads = [plan.total_rows for plan in plans.values()]
        assert max(loads) - min(loads) <= 1
        assert plans[0].cut_shards == len({e.path for e in entries if len(span(e)) < e.row_count})


@pytest.mark.filterwarnings("ignore:every row is dropped")
@given(counts, choices, st.integers(1, 40), st.sampled_from(["drop", "pad"]))
def test_batches_are_whole_and_the_remainder_is_declared(counts, choice, batch, remainder):
    records = shards(counts)
    plans = plan_all_workers(
        records, strategy="exact", batch_size=batch, remainder=remainder, **choice
    )
    (load,) = {plan.total_rows for plan in plans.values()}
    ((dropped, repeated),) = {(p.dropped_rows, p.repeated_rows) for p in plans.values()}
    assert load % batch == 0
    assert (repeated if remainder == "drop" else dropped) == 0
    assert dropped + repeated < batch * len(plans)

    entries, everything = entries_of(plans), rows_in(records)
    once = rows_in(entry for entry in entries if not entry.repeated)
    again = rows_in(entry for entry in entries if entry.repeated)
    assert not once - everything
    assert ((everything - once).total(), again.total()) == (dropped, repeated)
    assert again.keys() <= everything.keys()
    assert max(again.values(), default=0) - min((again[row] for row in everything), default=0) <= 1


def test_ten_one_and_one():
    records = shards([10, 1, 1])
    assert [plan.total_rows for plan in exact(records, 2).values()] == [6, 6]
    dropped, padded = (exact(records, 5, batch_size=2, remainder=r) for r in ("drop", "pad"))
    assert {(p.total_rows, p.dropped_rows) for p in dropped.values()} == {(2, 2)}
    assert {(p.total_rows, p.repeated_rows) for p in padded.values()} == {(4, 8)}


def test_a_drop_that_leaves_nothing_warns():
    with pytest.warns(ShardflowWarning, match="every row is dropped"):
        plans = exact(shards([3]), 2, batch_size=2, remainder="drop")
    assert (entries_of(plans), plans[0].dropped_rows) == ([], 3)


@pytest.mark.parametrize("counts", [[101], [25, 25, 25, 26]])
@pytest.mark.parametrize("varied", ["seed", "epoch"])
def test_no_row_is_always_dropped(counts, varied):
    read = Counter()
    for number in range(12):
        options = {"batch_size": 8, "remainder": "drop", varied: number}
        read += rows_in(entries_of(exact(shards(counts), 2, **options)))
    assert read.keys() == rows_in(shards(counts)).keys()


@pytest.mark.parametrize("sigma", [0.1, 0.5, 1, 2, 3])
@pytest.mark.parametrize("workers", [2, 3, 8, 64, 300])
@pytest.mark.parametrize("each", [16, 16.5, 40])
def test_the_busiest_worker_is_within_a_hundredth_of_the_best(sigma, workers, each):
    for seed in range(4 if workers < 64 else 1):
        records = log_normal(int(each * workers), sigma, seed)
        # Sizes that say nothing of the rows show which of the two is balanced.
        sizes = [record.size_bytes for record in reversed(records)]
        records = [
            dataclasses.replace(r, size_bytes=n) for r, n in zip(records, sizes, strict=True)
        ]
        for strategy, key in (("rows", "row_count"), ("bytes", "size_bytes")):
            plans = plan_all_workers(records, seed=seed, worker_count=workers, strategy=strategy)
            weights = [getattr(record, key) for record in records]
            busiest = max(sum(getattr(r, key) for r in plan.records) for plan in plans.values())
            assert busiest <= 1.01 * max(sum(weights) / workers, max(weights))
            assert plans[0].imbalance == pytest.approx(busiest * workers / sum(weights), abs=1e-6)


@pytest.mark.parametrize("strategy", STRATEGIES)
@pytest.mark.parametrize("other", [{"seed": 2}, {"epoch": 1}])
@pytest.mark.parametrize("workers", [4, 32])
def test_seed_and_epoch_change_which_shards_share_a_worker(strategy, other, workers):
    def pairs(**options):
        options = {"seed": 1, "worker_count": workers, "strategy": strategy, **options}
        together = groups(plan_all_workers(log_normal(16 * workers, 0.7), **options))
        return {pair for group in together for pair in itertools.combinations(sorted(group), 2)}

    assert len(pairs() & pairs(**other)) < (0.15 + 1 / workers) * len(pairs())


@pytest.mark.parametrize("strategy", HASHED)
def test_the_largest_shard_goes_round_the_workers(strategy):
    def owner(epoch):
        options = {"seed": 0, "epoch": epoch, "worker_count": 3, "strategy": strategy}
        plans = plan_all_workers(shards([900, 5, 4]), **options).values()
        return next(p.worker_id for p in plans if ("d/0000.jsonl", 0) in rows_in(p.records))

    assert set(map(owner, range(20))) == {0, 1, 2}


@given(counts, choices, st.sampled_from(HASHED), st.randoms())
def test_manifest_order_and_folder_do_not_matter(counts, choice, strategy, generator):
    def outline(records):
        plans = plan_all_workers(records, strategy=strategy, **choice).values()
        return [[(entry.sha256, span(entry)) for entry in plan.records] for plan in plans]

    moved = [dataclasses.replace(r, path=f"/mnt/é{r.path}") for r in shards(counts)]
    generator.shuffle(moved)
    assert outline(moved) == outline(shards(counts))


@pytest.mark.parametrize("strategy", HASHED)
def test_a_worker_reads_in_the_order_of_the_documented_hash(strategy):
    def key(entry):
        text = f"shardflow.plan.v1\n-7\n3\n{entry.path.removeprefix('d/')}\0{entry.shard_id}"
        return hashlib.sha256(text.encode()).digest()

    plans = plan_all_workers(log_normal(60, 1), seed=-7, epoch=3, worker_count=3, strategy=strategy)
    assert all(plan.records == sorted(plan.records, key=key) for plan in plans.values())


@pytest.mark.parametrize("count", [0, 1, 2, 64, 65, 3000])
@pytest.mark.parametrize("seed", [0, -42, 10**40])
def test_the_native_shuffle_is_python_s(count, seed):
    records = shards([1] * count)
    expected = list(records)
    random.Random(seed).shuffle(expected)
    assert build_worker_plan(records, seed=seed).records == expected


PINNED = {
    "shuffle": ("7 4 5 | 1 6 2 | 0 3", "865dfba86d587616"),
    "bytes": ("5 2 3 | 4 7 6 1 | 0", "ac78e89bb31e0f7d"),
    "rows": ("5 2 3 | 4 7 6 1 | 0", "ac78e89bb31e0f7d"),
    "exact": ("0[0:14] 2 3 | 0[14:27] 6 1 | 5 0[27:40] 4 7", "4057ff092afff561"),
    "exact drop": ("5 0[20:36] 2 | 0[0:20] 4 7 | 0[36:40] 6 3[0:12]", "1a24695e131d3cd9"),
    "exact pad": ("0[16:32] 2 3 | 0[0:16] 6 1 | 5 0[32:40] 4 7 5[0:7]", "7932b23a88fa5c9a"),
}


@pytest.mark.parametrize("name", PINNED)
def test_plans_are_pinned(name):
    strategy, _, remainder = name.partition(" ")
    options = {"batch_size": 7, "remainder": remainder} if remainder else {}

    def outline(counts, workers):
        plans = plan_all_workers(
            shards(counts), seed=42, epoch=1, worker_count=workers, strategy=strategy, **options
        )
        return " | ".join(" ".join(map(name_of, plan.records)) for plan in plans.values())

    def name_of(entry):
        is_cut = len(span(entry)) < entry.row_count
        return f"{int(entry.path[2:6])}" + (
            f"[{entry.row_start}:{entry.row_end}]" if is_cut else ""
        )

    large = (outline([n**3 % 9973 * 11 for n in range(count)], 12) for count in (30, 200, 2000))
    digest = hashlib.sha256("".join(large).encode()).hexdigest()[:16]
    assert (outline([40, 7, 0, 19, 3, 12, 12, 5], 3), digest) == PINNED[name]


def fewest_cut(counts, workers):
    """Give each shard to a worker or to the knife, in every way."""
    each, longer = divmod(sum(counts), workers)
    quotas = [each + (worker < longer) for worker in range(workers)]
    best = len(counts)
    for owners in itertools.product(range(workers + 1), repeat=len(counts)):
        loads = [0] * (workers + 1)
        for owner, rows in zip(owners, counts, strict=True):
            loads[owner] += rows
        if all(load <= quota for load, quota in zip(loads, quotas, strict=False)):
            best = min(best, owners.count(workers))
    return best


@given(st.lists(st.integers(1, 30), max_size=6), st.integers(1, 4), st.integers())
def test_no_plan_of_a_few_shards_cuts_fewer(counts, workers, seed):
    assert exact(shards(counts), workers, seed)[0].cut_shards == fewest_cut(counts, workers)


@pytest.mark.parametrize(("workers", "each", "rows"), [(2, 5, 10**9), (5, 2, 10**9), (6, 4, 1000)])
@pytest.mark.parametrize("seed", range(5))
def test_an_exact_fit_is_found(workers, each, rows, seed):
    generator, counts = random.Random(seed), []
    for _ in range(workers):
        edges = [0, *sorted(generator.sample(range(1, rows), each - 1)), rows]
        counts += [end - start for start, end in itertools.pairwise(edges)]
    assert exact(shards(counts), workers, seed)[0].cut_shards == 0


@pytest.mark.parametrize(
    ("counts", "workers", "cut"),
    [
        ([100] * 4096, 64, 0),
        ([100] * 4100, 64, 4),
        ([100] * 1000 + [50] * 1000 + [25] * 2000, 500, 0),
        ([10**6] + [100] * 1000, 16, 1),
    ],
)
def test_plain_cases_cut_the_least(counts, workers, cut):
    assert exact(shards(counts), workers)[0].cut_shards == cut


@pytest.mark.parametrize("strategy", ["rows", "exact"])
def test_unknown_row_counts_are_named(strategy):
    records = [shard("a.bin", None), shard("b", 1), shard("c.bin", None)]
    with pytest.raises(InputError, match=r"2 shards: a\.bin, c\.bin$"):
        plan_epoch(records, seed=1, strategy=strategy)
    done = Checkpoint({records[0].shard_id, records[2].shard_id})
    assert len(plan_epoch(records, seed=1, strategy=strategy, checkpoint=done)) == 1


@pytest.mark.parametrize(
    ("counts", "options", "fault"),
    [
        ([1], {"strategy": "size"}, "must be one of"),
        ([1], {"epoch": -1}, "epoch"),
        ([1], {"strategy": "rows", "batch_size": 2, "remainder": "pad"}, "exact"),
        ([1], {"strategy": "exact", "batch_size": 2}, "together"),
        ([1], {"strategy": "exact", "batch_size": 2, "remainder": "wrap"}, "drop or pad"),
        ([1], {"max_attempts": 2}, "checkpoint"),
        ([1], {"strategy": "exact", "batch_size": 10**9, "remainder": "pad"}, "limit"),
        ([1 << 59] * 5, {"strategy": "rows"}, "limit"),
    ],
)
def test_what_cannot_be_planned_is_refused(counts, options, fault):
    with pytest.raises(InputError, match=fault):
        plan_epoch(shards(counts), seed=1, **options)


def test_arguments_of_the_wrong_kind():
    for planner in (plan_epoch, build_worker_plan):
        with pytest.raises(TypeError, match=r"m\.json; use load_manifest"):
            planner("m.json", seed=1)
        with pytest.raises(TypeError, match="Checkpoint or its path, not set"):
            planner([], seed=1, checkpoint={"an id"})
        with pytest.raises(InputError, match="cannot go with"):
            planner([], seed=1, from_env=True, worker_count=2)


def test_slices_are_not_taken_for_whole_shards():
    part = exact(shards([10]), 2)[0].records
    assert isinstance(part[0], ShardSlice)
    with pytest.raises(InputError, match="slices"):
        plan_epoch(part, seed=1, strategy="exact")


@pytest.mark.parametrize("strategy", STRATEGIES)
@given(counts=counts, choice=choices, generator=st.randoms(use_true_random=True))
def test_stable_workers_that_crash_and_replan_read_each_row_once(
    strategy, counts, choice, generator
):
    manifest, checkpoint, read = ShardManifest(shards(counts)), Checkpoint(), Counter()
    waiting = list(range(choice["worker_count"]))
    while waiting:
        worker = generator.choice(waiting)
        options = {"strategy": strategy, "checkpoint": checkpoint, "stable": True, **choice}
        for entry in plan_epoch(manifest, worker_id=worker, **options):
            crashes = generator.random() < 0.2
            if crashes and strategy == "exact":
                middle = generator.randint(entry.row_start, entry.row_end)
                entry = dataclasses.replace(entry, row_end=middle)
            if not crashes or strategy == "exact":
                checkpoint.mark_processed(entry)
                read += rows_in([entry])
            if crashes:
                break
        else:
            waiting.remove(worker)
    assert read == rows_in(manifest.records)
    assert plan_epoch(manifest, seed=0, checkpoint=checkpoint) == []


@pytest.mark.parametrize("strategy", STRATEGIES)
@given(counts=counts, choice=choices, generator=st.randoms(use_true_random=True))
def test_a_new_number_of_workers_gets_all_that_is_left(strategy, counts, choice, generator):
    records, checkpoint = shards(counts), Checkpoint()
    left = rows_in(records)
    for record in generator.choices(records, k=len(records)) if records else ():
        start, end = sorted(generator.randint(0, record.row_count) for _ in range(2))
        checkpoint.mark_processed(record, rows=(start, end))
        left -= Counter((record.path, row) for row in range(start, end))
    plans = plan_all_workers(records, strategy=strategy, checkpoint=checkpoint, **choice)
    if strategy == "exact":
        loads = [plan.total_rows for plan in plans.values()]
        assert max(loads) - min(loads) <= 1
    else:
        begun = {path for path, _ in left}
        left = rows_in(record for record in records if record.path in begun)
    assert rows_in(entries_of(plans)) == left


def padded(counts, choice, batch, checkpoint):
    options = {"batch_size": batch, "remainder": "pad", "checkpoint": checkpoint, "stable": True}
    return lambda worker: plan_epoch(
        shards(counts), strategy="exact", worker_id=worker, **choice, **options
    )


def in_order(entries):
    return [(entry.path, row, entry.repeated) for entry in entries for row in span(entry)]


@given(counts, choices, st.integers(1, 40), st.integers(1, 4))
def test_padded_workers_in_step_resume_with_just_their_other_batches(counts, choice, batch, steps):
    checkpoint = Checkpoint()
    plan, workers = padded(counts, choice, batch, checkpoint), range(choice["worker_count"])
    plans = list(map(plan, workers))
    expected = list(map(in_order, plans))
    steps = max(steps, len(expected[0]) // batch // 3)
    while expected[0]:
        for entries in plans:
            room = steps * batch
            for entry in entries:
                if rows := span(entry)[:room]:
                    checkpoint.mark_processed(entry, rows=(rows.start, rows.stop))
                    room -= len(rows)
        plans, expected = list(map(plan, workers)), [rows[steps * batch :] for rows in expected]
        assert list(map(in_order, plans)) == expected


@given(counts, choices, st.integers(1, 40), st.randoms())
def test_padding_and_its_rows_do_not_stand_in_for_each_other(counts, choice, batch, generator):
    checkpoint = Checkpoint()
    plan = padded(counts, choice, batch, checkpoint)
    first = list(enumerate(map(plan, range(choice["worker_count"]))))
    for worker, entries in generator.sample(first, len(first)):
        if any(span(entry) and not entry.repeated for entry in entries):
            assert in_order(plan(worker)) == in_order(entries)
        for entry in entries:
            checkpoint.mark_processed(entry)
    assert [entry for worker, _ in first for entry in plan(worker)] == []


def test_a_shard_that_is_given_up_is_no_padding():
    (record,), checkpoint = shards([3]), Checkpoint()
    checkpoint.mark_failed(record, "why")
    options = {"batch_size": 4, "remainder": "pad", "stable": True, "max_attempts": 1}
    with pytest.warns(ShardflowWarning, match="leaving out"):
        assert entries_of(exact([record], 2, checkpoint=checkpoint, **options)) == []


def test_only_one_worker_of_several_is_stable_by_default():
    records, checkpoint = shards([1] * 12), Checkpoint()
    options = {"seed": 1, "checkpoint": checkpoint}
    first, second = (plan_epoch(records, seed=1, worker_count=2, worker_id=n) for n in (0, 1))
    for record in first:
        checkpoint.mark_processed(record)
    assert plan_epoch(records, worker_count=2, worker_id=1, **options) == second
    plan = build_worker_plan(records, worker_count=2, **options)
    assert (plan.stable, plan.records) == (True, [])
    with pytest.warns(ShardflowWarning, match="not stable"):
        plan = build_worker_plan(records, worker_count=2, stable=False, **options)
    assert (plan.stable, len(plan.records)) == (False, 3)
    assert plan_all_workers(records, worker_count=2, **options)[0] == plan
    assert not build_worker_plan(records, **options).stable
    assert not build_worker_plan(records, seed=1, worker_count=2).stable
