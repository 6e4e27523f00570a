//! A backtracking search that fits a few items whole into the bins, filling one bin after another.

use super::bins::Item;
use super::order::SeededOrder;

/// Bounds the recursion, which has one level for each item.
pub const MAX_ITEMS: usize = 500;
/// The search gives up after this many steps, which is enough to finish for any ten items.
const MAX_STEPS: usize = 4_000_000;

/// The workers' capacities: `rows` each, and one more for the first `longer` of them.
#[derive(Clone, Copy)]
pub struct Quota {
    pub workers: usize,
    pub rows: i64,
    pub longer: usize,
}

impl Quota {
    pub fn of(self, worker: usize) -> i64 {
        self.rows + i64::from(worker < self.longer)
    }

    fn total(self) -> i64 {
        self.workers as i64 * self.rows + self.longer.min(self.workers) as i64
    }

    /// The capacities that remain once one worker has taken this load.
    fn after(self, load: i64) -> Quota {
        let longer = self.longer - usize::from(load > self.rows);
        Quota { workers: self.workers - 1, longer, ..self }
    }
}

/// Returns each bin's items, or None if they do not fit or the search takes too long.
pub fn fit(items: &[Item], quota: Quota, random: SeededOrder) -> Option<Vec<Vec<Item>>> {
    let mut items = items.to_vec();
    // Equal weights stay together, so that only one of them is tried in each place.
    items.sort_unstable_by_key(|item| (random.roughly_descending(item.0, item.0 as u64), *item));
    let mut search = Search { bins: vec![None; items.len()], items, steps: 0 };
    search.open(quota, search.items.iter().map(|item| item.0).sum()).then(|| {
        let mut bins = vec![Vec::new(); quota.workers];
        for (item, bin) in search.items.iter().zip(&search.bins) {
            bins[bin.expect("placed")].push(*item);
        }
        bins
    })
}

struct Search {
    items: Vec<Item>,
    /// The bin of each item, if it has one yet.
    bins: Vec<Option<usize>>,
    steps: usize,
}

impl Search {
    /// Starts the next bin. `unplaced` is the total weight of the items that have no bin.
    fn open(&mut self, quota: Quota, unplaced: i64) -> bool {
        let Some(first) = self.bins.iter().position(Option::is_none) else { return true };
        self.add(quota, first, 0, unplaced, 0)
    }

    /// Puts an item in the current bin, and then tries later items. `passed` is the weight of the
    /// items that this bin has skipped, which must fit in the other bins.
    fn add(&mut self, quota: Quota, at: usize, load: i64, unplaced: i64, mut passed: i64) -> bool {
        let (load, unplaced) = (load + self.items[at].0, unplaced - self.items[at].0);
        if load > quota.of(0) || self.steps > MAX_STEPS {
            return false;
        }
        self.bins[at] = Some(quota.workers - 1);
        let (mut tried, elsewhere) = (0, quota.after(0).total());
        for next in at + 1..self.items.len() {
            self.steps += 1;
            let weight = self.items[next].0;
            if passed > elsewhere {
                break;
            }
            if self.bins[next].is_none() {
                if weight != tried && self.add(quota, next, load, unplaced, passed) {
                    return true;
                }
                (tried, passed) = (weight, passed + weight);
            }
        }
        let others = quota.after(load);
        if unplaced <= others.total() && self.open(others, unplaced) {
            return true;
        }
        self.bins[at] = None;
        false
    }
}
