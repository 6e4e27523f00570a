//! The `bytes` and `rows` strategies: assigns whole shards, and tries to minimise the load of the
//! busiest worker.

use super::bins::{Bins, Item, effort};
use super::order::Dice;
use super::{Piece, Share};

/// The most restarts. They help where there are few, uneven shards and exchanges get stuck.
const ATTEMPTS: u64 = 64;

pub fn share(pieces: &[Piece], dice: Dice, shares: &mut [Share]) {
    let weights = pieces.iter().map(|piece| piece.len() as i64);
    let items: Vec<Item> = weights.zip(0..).filter(|(weight, _)| *weight > 0).collect();
    // Empty shards still have to be opened, so they are spread evenly too.
    let mut owners: Vec<usize> = (0..shares.len()).cycle().take(pieces.len()).collect();
    for (bin, held) in balanced(&items, shares.len(), dice).items.iter().enumerate() {
        held.iter().for_each(|(_, place)| owners[*place] = bin);
    }
    for (piece, owner) in pieces.iter().zip(owners) {
        shares[owner].pieces.push(*piece);
    }
}

/// Restarts until the highest load is within 0.5% of its lower bound, or the steps run out.
fn balanced(items: &[Item], workers: usize, dice: Dice) -> Bins {
    let weights = || items.iter().map(|(weight, _)| *weight);
    let mean = (weights().sum::<i64>() as u64).div_ceil(workers as u64) as i64;
    let bound = mean.max(weights().max().unwrap_or(0));
    let mut left = effort(items.len());
    let mut best: Option<Bins> = None;
    for attempt in 0..ATTEMPTS {
        let mut bins = Bins::fill(items, vec![0; workers], dice.fork(attempt));
        bins.level(bound + bound / 1000, left);
        left = left.saturating_sub(bins.steps);
        let top = bins.highest().0;
        if best.as_ref().is_none_or(|best| top < best.highest().0) {
            best = Some(bins);
        }
        if top <= bound + bound / 200 || left < 16 * (items.len() + workers) {
            break;
        }
    }
    best.expect("one attempt")
}
