//! The `exact` strategy: gives workers equal numbers of rows, and splits as few shards as it can.
//!
//! Shards are first packed whole, and the rest are split across the remaining capacity. If some set
//! of shards fits whole, so do equally many of the smallest, so only the largest are ever split.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::bins::{Bins, Item, effort};
use super::order::Dice;
use super::search::{self, Quota};
use super::{Piece, Share};
use crate::table::Table;

/// The most restarts of the packing.
const ATTEMPTS: u64 = 256;
/// No restart begins after this many steps.
const RESTART_STEPS: usize = 2_000_000;

/// Assigns `rows` rows in all. If the shards have more, some are dropped; if they have fewer, some
/// are repeated as padding.
pub fn share(table: &Table, mut pieces: Vec<Piece>, rows: u64, dice: Dice, shares: &mut [Share]) {
    let total: u64 = pieces.iter().map(Piece::len).sum();
    drop_rows(&mut pieces, total.saturating_sub(rows), dice.roll(0).is_multiple_of(2));
    let workers = shares.len();
    let (each, longer) = (rows / workers as u64, rows % workers as u64);
    let quota = Quota { workers, rows: each as i64, longer: longer as usize };

    // A range that is only a part of its shard costs nothing to split again.
    let can_stay_whole =
        |piece: &Piece| (1..=quota.of(0)).contains(&(piece.len() as i64)) && table.is_whole(piece);
    let whole = pieces.iter().zip(0..).filter(|(piece, _)| can_stay_whole(piece));
    let items: Vec<Item> = whole.map(|(piece, place)| (piece.len() as i64, place)).collect();
    let mut bins = pack(items, quota, dice);

    // The fullest bins go to the workers that get one extra row.
    let load = |items: &Vec<Item>| items.iter().map(|item| item.0).sum::<i64>();
    bins.sort_by_cached_key(|items| Reverse(load(items)));
    let mut owners = vec![None; pieces.len()];
    let mut rooms = BTreeSet::new();
    for (worker, items) in bins.iter().enumerate() {
        items.iter().for_each(|(_, place)| owners[*place] = Some(worker));
        rooms.insert(((quota.of(worker) - load(items)) as u64, worker));
    }
    place_loose(&pieces, &mut owners, &mut rooms);

    let mut rooms: Vec<_> = rooms.into_iter().filter(|(room, _)| *room > 0).collect();
    for (place, (piece, owner)) in pieces.iter().zip(owners).enumerate() {
        match owner.or((piece.len() == 0).then_some(place % workers)) {
            Some(worker) => shares[worker].pieces.push(*piece),
            None => pour(*piece, &mut rooms, |worker, part| shares[worker].pieces.push(part)),
        }
    }
    pieces.retain(|piece| piece.len() > 0);
    for piece in pieces.iter().cycle() {
        if rooms.is_empty() {
            break;
        }
        pour(*piece, &mut rooms, |worker, part| {
            shares[worker].pieces.push(part);
            shares[worker].repeats += 1;
        });
    }
}

/// Drops rows from the end of the hash order. If a range is dropped only in part, `from_start` says
/// which end it loses.
fn drop_rows(pieces: &mut Vec<Piece>, mut rows: u64, from_start: bool) {
    let mut empty = Vec::new();
    while rows > 0 {
        let mut piece = pieces.pop().expect("as many rows as are dropped");
        let dropped = rows.min(piece.len());
        if piece.len() == 0 {
            empty.push(piece);
        } else if dropped < piece.len() {
            if from_start {
                piece.start += dropped
            } else {
                piece.end -= dropped
            }
            pieces.push(piece);
        }
        rows -= dropped;
    }
    pieces.extend(empty.into_iter().rev());
}

/// Returns the items that each worker gets whole. Items that are in no bin have to be split.
fn pack(mut items: Vec<Item>, quota: Quota, dice: Dice) -> Vec<Vec<Item>> {
    let (mut bins, mut packed, mut steps) = (Vec::new(), 0, 0);
    for attempt in 0..ATTEMPTS {
        let tried = pack_by_exchanges(&items, quota, dice.fork(1).fork(attempt));
        let count = tried.items.iter().map(Vec::len).sum();
        steps += tried.steps;
        if attempt == 0 || count > packed {
            (bins, packed) = (tried.items, count);
        }
        if packed == items.len() || steps > RESTART_STEPS {
            break;
        }
    }
    if items.len() <= search::MOST_ITEMS {
        items.sort_unstable();
        for count in packed + 1..=items.len() {
            let Some(better) = search::fit(&items[..count], quota, dice.fork(2)) else { break };
            bins = better;
        }
    }
    bins
}

/// Balances the bins, and removes heavy items until every bin is within its quota. A load here is
/// the excess over the quota.
fn pack_by_exchanges(items: &[Item], quota: Quota, dice: Dice) -> Bins {
    let empty = (0..quota.workers).map(|worker| -quota.of(worker)).collect();
    let mut bins = Bins::fill(items, empty, dice);
    let limit = bins.steps + effort(items.len());
    loop {
        // Half of the steps are kept for after more room has been made.
        bins.level(0, bins.steps.midpoint(limit));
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
fn place_loose(pieces: &[Piece], owners: &mut [Option<usize>], rooms: &mut BTreeSet<(u64, usize)>) {
    let is_loose = |place: &usize| owners[*place].is_none() && pieces[*place].len() > 0;
    let mut loose: Vec<_> = (0..pieces.len()).filter(is_loose).collect();
    loose.sort_by_key(|place| Reverse(pieces[*place].len()));
    for place in loose {
        let rows = pieces[place].len();
        if let Some(&(room, worker)) = rooms.range((rows, 0)..).next() {
            rooms.remove(&(room, worker));
            rooms.insert((room - rows, worker));
            owners[place] = Some(worker);
        }
    }
}

/// Splits a range across the workers with free capacity, from the last. Each split fills a worker,
/// so there are fewer splits than workers.
fn pour(mut piece: Piece, rooms: &mut Vec<(u64, usize)>, mut give: impl FnMut(usize, Piece)) {
    while piece.len() > 0 {
        let Some((room, worker)) = rooms.pop() else { return };
        let rows = room.min(piece.len());
        give(worker, Piece { end: piece.start + rows, ..piece });
        piece.start += rows;
        rooms.extend((rows < room).then_some((room - rows, worker)));
    }
}
