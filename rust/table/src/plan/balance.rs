//! The `bytes` and `rows` strategies: assigns whole shards, and tries to minimise the load of the
//! busiest worker.

use super::assignment::{Assignment, RecordRange};
use super::bins::{Bins, Item, step_budget};
use super::order::SeededOrder;

/// The most restarts. They help where there are few, uneven shards and exchanges get stuck.
const MAX_ATTEMPTS: u64 = 64;

pub fn assign(ranges: &[RecordRange], random: SeededOrder, assignments: &mut [Assignment]) {
    let weights = ranges.iter().map(|range| range.len() as i64);
    let items: Vec<Item> = weights.zip(0..).filter(|(weight, _)| *weight > 0).collect();
    // Empty shards still have to be opened, so they are spread evenly too.
    let mut owners: Vec<usize> = (0..assignments.len()).cycle().take(ranges.len()).collect();
    for (bin, held) in best_of_attempts(&items, assignments.len(), random).items.iter().enumerate()
    {
        held.iter().for_each(|(_, index)| owners[*index] = bin);
    }
    for (range, owner) in ranges.iter().zip(owners) {
        assignments[owner].ranges.push(*range);
    }
}

/// Restarts until the highest load is within 0.5% of its lower bound, or the steps run out.
fn best_of_attempts(items: &[Item], workers: usize, random: SeededOrder) -> Bins {
    let weights = || items.iter().map(|(weight, _)| *weight);
    let mean = (weights().sum::<i64>() as u64).div_ceil(workers as u64) as i64;
    let bound = mean.max(weights().max().unwrap_or(0));
    let mut left = step_budget(items.len());
    let mut best: Option<Bins> = None;
    for attempt in 0..MAX_ATTEMPTS {
        let mut bins = Bins::fill(items, vec![0; workers], random.fork(attempt));
        bins.balance(bound + bound / 1000, left);
        left = left.saturating_sub(bins.steps);
        let highest_load = bins.highest().0;
        if best.as_ref().is_none_or(|best| highest_load < best.highest().0) {
            best = Some(bins);
        }
        if highest_load <= bound + bound / 200 || left < 16 * (items.len() + workers) {
            break;
        }
    }
    best.expect("one attempt")
}
