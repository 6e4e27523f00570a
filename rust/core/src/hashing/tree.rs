//! Computes BLAKE3 as a sequence of equal subtrees. The `blake3` crate does the hashing, but its
//! own hasher cannot be saved, which a scan needs in order to resume inside a large file.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Mutex, OnceLock};

use blake3::Hasher;
use blake3::hazmat::{
    ChainingValue, HasherExt, Mode, merge_subtrees_non_root, merge_subtrees_root,
};
use rayon::prelude::*;
use serde::{Deserialize, Serialize};
use shardflow_sha256::Digest;

/// The subtrees that are complete. This is all that has to be saved.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Subtrees {
    count: u64,
    /// Two neighbours are merged only once another subtree follows, because the last merge must be
    /// flagged as the root.
    stack: Vec<ChainingValue>,
}

/// A BLAKE3 hasher that can be saved between subtrees, and can use several threads.
#[derive(Default)]
pub struct Tree {
    complete: Subtrees,
    current: Hasher,
}

impl Subtrees {
    fn push(&mut self, value: ChainingValue) {
        while self.stack.len() > self.count.count_ones() as usize
            && let [.., left, right] = &mut self.stack[..]
        {
            *left = merge_subtrees_non_root(left, right, Mode::Hash);
            self.stack.pop();
        }
        self.stack.push(value);
        self.count += 1;
    }
}

fn subtree_hasher(index: u64) -> Hasher {
    let mut hasher = Hasher::new();
    hasher.set_input_offset(index * Tree::SUBTREE as u64);
    hasher
}

impl Tree {
    /// The unit of work for one thread. With smaller units, threads cost more than they gain.
    pub const SUBTREE: usize = 256 << 10;

    pub fn update(&mut self, mut bytes: &[u8]) {
        while !bytes.is_empty() {
            self.complete_if_full();
            let (now, later) = bytes.split_at(bytes.len().min(self.room()));
            self.current.update(now);
            bytes = later;
        }
    }

    /// Like `update`, on the threads of the current Rayon pool. All the bytes are also passed to
    /// `consume` in order, mostly by the thread that has just hashed them and has them in its
    /// cache.
    pub fn update_in_parallel(&mut self, bytes: &[u8], mut consume: impl FnMut(&[u8]) + Send) {
        let (front, rest) = bytes.split_at(bytes.len().min(self.room() % Self::SUBTREE));
        let (subtrees, back) = rest.as_chunks::<{ Self::SUBTREE }>();
        // A lone subtree may be the whole input, and so the root.
        if subtrees.len() < 2 {
            self.update(bytes);
            return consume(bytes);
        }
        self.update(front);
        consume(front);
        self.complete_if_full();

        let (first, next) = (self.complete.count, AtomicUsize::new(0));
        let values: Vec<OnceLock<ChainingValue>> =
            subtrees.iter().map(|_| OnceLock::new()).collect();
        let consumer = Mutex::new((0, &mut consume));
        // No thread waits for the lock: a later call passes on whatever this one cannot.
        let catch_up = || {
            let Ok(mut guard) = consumer.try_lock() else { return };
            let (passed, consume) = &mut *guard;
            while values.get(*passed).is_some_and(|value| value.get().is_some()) {
                consume(&subtrees[*passed]);
                *passed += 1;
            }
        };
        (0..rayon::current_num_threads()).into_par_iter().for_each(|_| {
            let claims = std::iter::repeat_with(|| next.fetch_add(1, Relaxed));
            for index in claims.take_while(|index| *index < subtrees.len()) {
                let mut hasher = subtree_hasher(first + index as u64);
                let _ = values[index].set(hasher.update(&subtrees[index]).finalize_non_root());
                catch_up();
            }
        });
        catch_up();

        values.iter().filter_map(OnceLock::get).for_each(|value| self.complete.push(*value));
        self.current = subtree_hasher(self.complete.count);
        self.update(back);
        consume(back);
    }

    pub fn finish(&self) -> Digest {
        if self.complete.count == 0 {
            return Digest(self.current.finalize().into());
        }
        let Subtrees { stack, .. } = self.save();
        let merge = |right, left: &_| merge_subtrees_non_root(left, &right, Mode::Hash);
        let right = stack[1..stack.len() - 1].iter().rev().fold(stack[stack.len() - 1], merge);
        Digest(merge_subtrees_root(&stack[0], &right, Mode::Hash).into())
    }

    /// Returns the state, with the current subtree completed. The input must either end here or be
    /// at a multiple of `SUBTREE`.
    pub(super) fn save(&self) -> Subtrees {
        let mut complete = self.complete.clone();
        if self.current.count() > 0 {
            complete.push(self.current.finalize_non_root());
        }
        complete
    }

    pub(super) fn resume(complete: Subtrees) -> Tree {
        Tree { current: subtree_hasher(complete.count), complete }
    }

    fn room(&self) -> usize {
        Self::SUBTREE - self.current.count() as usize
    }

    fn complete_if_full(&mut self) {
        if self.room() == 0 {
            self.complete.push(self.current.finalize_non_root());
            self.current = subtree_hasher(self.complete.count);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn agrees_with_the_crate_however_the_input_is_cut_shared_or_resumed() {
        const UNIT: usize = Tree::SUBTREE;
        let bytes: Vec<u8> = (0..9 * UNIT + 1).map(|i| (i % 251) as u8).collect();
        for length in (0..=9).flat_map(|n| [(n * UNIT).saturating_sub(1), n * UNIT, n * UNIT + 1]) {
            let input = &bytes[..length];
            let expected = Digest(blake3::hash(input).into());
            for piece in [1000, UNIT, 2 * UNIT, 3 * UNIT + 7, usize::MAX] {
                for parallel in [false, true] {
                    let (mut tree, mut passed) = (Tree::default(), Vec::new());
                    for (index, part) in input.chunks(piece).enumerate() {
                        if index > 0 && piece % UNIT == 0 {
                            tree = Tree::resume(tree.save());
                        }
                        if parallel {
                            tree.update_in_parallel(part, |bytes| passed.extend_from_slice(bytes));
                        } else {
                            tree.update(part);
                        }
                    }
                    assert!(!parallel || passed == input);
                    assert_eq!(tree.finish(), expected, "{length} in pieces of {piece}");
                }
            }
        }
    }
}
