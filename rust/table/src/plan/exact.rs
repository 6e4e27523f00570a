//! The `exact` strategy: gives workers equal numbers of rows, and splits as few shards as it can.
//!
//! Shards are first packed whole, and the rest are split across the remaining capacity. If some set
//! of shards fits whole, so do equally many of the smallest, so only the largest are ever split.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::assignment::{Assignment, RecordRange};
use super::bins::{Bins, Item, step_budget};
use super::order::SeededOrder;
use super::search::{self, Quota};
use crate::table::Table;

/// The most restarts of the packing. Small cases reach this limit, and large ones the next.
const MAX_ATTEMPTS: u64 = 256;
/// No restart begins after this many steps.
const RESTART_STEPS: usize = 2_000_000;

/// Assigns `rows` rows in all. If the shards have more, some are dropped; if they have fewer, some
/// are repeated as padding.
pub fn assign(
    table: &Table,
    mut ranges: Vec<RecordRange>,
    rows: u64,
    random: SeededOrder,
    assignments: &mut [Assignment],
) {
    let total: u64 = ranges.iter().map(RecordRange::len).sum();
    drop_rows(&mut ranges, total.saturating_sub(rows), random.draw(0).is_multiple_of(2));
    let workers = assignments.len();
    let (each, longer) = (rows / workers as u64, rows % workers as u64);
    let quota = Quota { workers, rows: each as i64, longer: longer as usize };

    // A range that is only a part of its shard costs nothing to split again.
    let can_stay_whole = |range: &RecordRange| {
        (1..=quota.of(0)).contains(&(range.len() as i64)) && range.is_whole(table)
    };
    let whole = ranges.iter().zip(0..).filter(|(range, _)| can_stay_whole(range));
    let items: Vec<Item> = whole.map(|(range, index)| (range.len() as i64, index)).collect();
    let mut bins = pack(items, quota, random);

    // The fullest bins go to the workers that get one extra row.
    let load = |items: &Vec<Item>| items.iter().map(|item| item.0).sum::<i64>();
    bins.sort_by_cached_key(|items| Reverse(load(items)));
    let mut owners = vec![None; ranges.len()];
    let mut capacities = BTreeSet::new();
    for (worker, items) in bins.iter().enumerate() {
        items.iter().for_each(|(_, index)| owners[*index] = Some(worker));
        capacities.insert(((quota.of(worker) - load(items)) as u64, worker));
    }
    assign_leftovers(&ranges, &mut owners, &mut capacities);

    let mut capacities: Vec<_> =
        capacities.into_iter().filter(|(capacity, _)| *capacity > 0).collect();
    for (index, (range, owner)) in ranges.iter().zip(owners).enumerate() {
        match owner.or((range.len() == 0).then_some(index % workers)) {
            Some(worker) => assignments[worker].ranges.push(*range),
            None => split_across(*range, &mut capacities, |worker, part| {
                assignments[worker].ranges.push(part)
            }),
        }
    }
    ranges.retain(|range| range.len() > 0);
    for range in ranges.iter().cycle() {
        if capacities.is_empty() {
            break;
        }
        split_across(*range, &mut capacities, |worker, part| {
            assignments[worker].ranges.push(part);
            assignments[worker].repeats += 1;
        });
    }
}

/// Drops rows from the end of the hash order. If a range is dropped only in part, `from_start` says
/// which end it loses.
fn drop_rows(ranges: &mut Vec<RecordRange>, mut rows: u64, from_start: bool) {
    let mut empty = Vec::new();
    while rows > 0 {
        let mut range = ranges.pop().expect("as many rows as are dropped");
        let dropped = rows.min(range.len());
        if range.len() == 0 {
            empty.push(range);
        } else if dropped < range.len() {
            if from_start {
                range.start += dropped
            } else {
                range.end -= dropped
            }
            ranges.push(range);
        }
        rows -= dropped;
    }
    ranges.extend(empty.into_iter().rev());
}

/// Returns the items that each worker gets whole. Items that are in no bin have to be split.
fn pack(mut items: Vec<Item>, quota: Quota, random: SeededOrder) -> Vec<Vec<Item>> {
    let (mut bins, mut packed, mut steps) = (Vec::new(), 0, 0);
    for attempt in 0..MAX_ATTEMPTS {
        let tried = pack_by_exchanges(&items, quota, random.fork(1).fork(attempt));
        let count = tried.items.iter().map(Vec::len).sum();
        steps += tried.steps;
        if attempt == 0 || count > packed {
            (bins, packed) = (tried.items, count);
        }
        if packed == items.len() || steps > RESTART_STEPS {
            break;
        }
    }
    if items.len() <= search::MAX_ITEMS {
        items.sort_unstable();
        for count in packed + 1..=items.len() {
            let Some(better) = search::fit(&items[..count], quota, random.fork(2)) else { break };
            bins = better;
        }
    }
    bins
}

/// Balances the bins, and removes heavy items until every bin is within its quota. A load here is
/// the excess over the quota.
fn pack_by_exchanges(items: &[Item], quota: Quota, random: SeededOrder) -> Bins {
    let empty = (0..quota.workers).map(|worker| -quota.of(worker)).collect();
    let mut bins = Bins::fill(items, empty, random);
    let limit = bins.steps + step_budget(items.len());
    loop {
        // Half of the steps are kept for after more room has been made.
        bins.balance(0, bins.steps.midpoint(limit));
        let (excess, fullest) = bins.highest();
        if excess <= 0 {
            return bins;
        }
        // Removing the heaviest item frees the most capacity, but only exchanges can move that
        // capacity to the fullest bin, and they need steps.
        let chosen = if bins.steps < limit { bins.with_heaviest_item() } else { fullest };
        bins.remove(chosen, bins.items[chosen].len() - 1);
    }
}

/// Gives each unassigned range to the worker with the least free capacity that holds it whole.
fn assign_leftovers(
    ranges: &[RecordRange],
    owners: &mut [Option<usize>],
    capacities: &mut BTreeSet<(u64, usize)>,
) {
    let is_leftover = |index: &usize| owners[*index].is_none() && ranges[*index].len() > 0;
    let mut leftovers: Vec<_> = (0..ranges.len()).filter(is_leftover).collect();
    leftovers.sort_by_key(|index| Reverse(ranges[*index].len()));
    for index in leftovers {
        let rows = ranges[index].len();
        if let Some(&(capacity, worker)) = capacities.range((rows, 0)..).next() {
            capacities.remove(&(capacity, worker));
            capacities.insert((capacity - rows, worker));
            owners[index] = Some(worker);
        }
    }
}

/// Splits a range across the workers with free capacity, from the last. Each split fills a worker,
/// so there are fewer splits than workers.
fn split_across(
    mut range: RecordRange,
    capacities: &mut Vec<(u64, usize)>,
    mut give: impl FnMut(usize, RecordRange),
) {
    while range.len() > 0 {
        let Some((capacity, worker)) = capacities.pop() else { return };
        let rows = capacity.min(range.len());
        give(worker, RecordRange { end: range.start + rows, ..range });
        range.start += rows;
        capacities.extend((rows < capacity).then_some((capacity - rows, worker)));
    }
}
