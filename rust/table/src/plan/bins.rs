//! Bin packing with a bin for each worker: a greedy fill, followed by exchanges that even out the
//! loads.

use std::cmp::Reverse;
use std::collections::{BTreeSet, BinaryHeap};

use super::order::SeededOrder;

/// A positive weight, and the index of its shard in the hash order.
pub type Item = (i64, usize);

/// How many of the least loaded bins the most loaded one tries to exchange items with. This bounds
/// the cost of one exchange when there are many workers.
const MAX_PARTNERS: usize = 256;

/// The number of steps that balancing may take for this many items. It grows linearly, and so does
/// the time to plan.
pub fn step_budget(items: usize) -> usize {
    8_000_000 + 48 * items
}

/// The items and the load of each worker's bin.
pub struct Bins {
    /// Each bin's items, lightest first.
    pub items: Vec<Vec<Item>>,
    /// Each bin's load and index, in order of load.
    by_load: BTreeSet<(i64, usize)>,
    loads: Vec<i64>,
    /// The work done so far, roughly in items visited.
    pub steps: usize,
}

impl Bins {
    /// Gives each item, roughly from the heaviest down, to the least loaded bin. `loads` holds the
    /// bins' initial loads.
    pub fn fill(items: &[Item], mut loads: Vec<i64>, random: SeededOrder) -> Bins {
        let key = |item: &Item| (random.roughly_descending(item.0, item.1 as u64), *item);
        let mut order: Vec<_> = items.iter().map(key).collect();
        order.sort_unstable();
        let mut lowest: BinaryHeap<_> = loads.iter().copied().zip(0..).map(Reverse).collect();
        let mut held: Vec<Vec<Item>> = vec![Vec::new(); loads.len()];
        for (_, item) in order {
            let Reverse((load, bin)) = &mut *lowest.peek_mut().expect("a worker");
            *load += item.0;
            loads[*bin] = *load;
            held[*bin].push(item);
        }
        held.iter_mut().for_each(|items| items.sort_unstable());
        let by_load = loads.iter().copied().zip(0..).collect();
        Bins { items: held, by_load, steps: 16 * (items.len() + loads.len()), loads }
    }

    /// The load and index of the most loaded bin.
    pub fn highest(&self) -> (i64, usize) {
        *self.by_load.last().expect("a worker")
    }

    /// The bin that holds the heaviest item. The most loaded one wins a tie.
    pub fn with_heaviest_item(&mut self) -> usize {
        self.steps += self.loads.len() / 4 + 1;
        let key = |bin: &usize| (self.items[*bin].last().map(|item| item.0), self.loads[*bin]);
        (0..self.loads.len()).max_by_key(key).expect("a worker")
    }

    /// Makes exchanges until the highest load is at most `goal`, no exchange helps, or `steps`
    /// reaches `limit`.
    pub fn balance(&mut self, goal: i64, limit: usize) {
        while self.highest().0 > goal && self.steps < limit && self.exchange_once() {}
    }

    pub fn remove(&mut self, bin: usize, at: usize) -> Item {
        let item = self.items[bin].remove(at);
        self.add_load(bin, -item.0);
        item
    }

    fn insert(&mut self, bin: usize, item: Item) {
        let at = self.items[bin].partition_point(|held| *held < item);
        self.items[bin].insert(at, item);
        self.add_load(bin, item.0);
    }

    fn add_load(&mut self, bin: usize, by: i64) {
        self.by_load.remove(&(self.loads[bin], bin));
        self.loads[bin] += by;
        self.by_load.insert((self.loads[bin], bin));
    }

    /// Makes one exchange that lightens the most loaded bin. Returns false if none is found.
    fn exchange_once(&mut self) -> bool {
        let (highest_load, high) = self.highest();
        let mut partners =
            self.by_load.iter().take(MAX_PARTNERS).take_while(|(load, _)| highest_load - load > 1);
        let found = partners.find_map(|&(load, low)| {
            self.steps += self.items[high].len() + self.items[low].len();
            best_exchange(&self.items[high], &self.items[low], highest_load - load)
                .map(|best| (low, best))
        });
        let Some((low, (give, take))) = found else { return false };
        let given = self.remove(high, give);
        if let Some(taken) = take.map(|at| self.remove(low, at)) {
            self.insert(high, taken);
        }
        self.insert(low, given);
        true
    }
}

/// Finds the item to give, and any to take back, that bring two bins' loads closest. Returns None
/// if no exchange narrows the gap.
fn best_exchange(high: &[Item], low: &[Item], gap: i64) -> Option<(usize, Option<usize>)> {
    let (mut best, mut least) = (None, gap);
    // How many of `low` are light enough to shift at least half the gap.
    let mut light = 0;
    for (give, (weight, _)) in high.iter().enumerate() {
        while low.get(light).is_some_and(|(other, _)| 2 * (weight - other) >= gap) {
            light += 1;
        }
        for take in [light.checked_sub(1), Some(light).filter(|at| *at < low.len())] {
            let left = (gap - 2 * (weight - take.map_or(0, |at| low[at].0))).abs();
            if left < least {
                (best, least) = (Some((give, take)), left);
            }
        }
    }
    best
}
