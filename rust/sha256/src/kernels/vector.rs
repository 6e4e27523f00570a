//! The algorithm that the AVX2 and AVX-512 kernels share: SHA-256 with one stream in each 32-bit
//! element of a vector.

use std::array;

use super::prefetch::prefetch_after;
use crate::constants::{Block, ROUND_CONSTANTS, State};

/// One word from each of `N` streams, and the functions of FIPS 180-4 section 4.1.2 on them.
///
/// Only the unsafe constructors make a value, so holding one proves that the CPU has the
/// instructions behind the safe methods.
pub trait Vector<const N: usize>: Copy {
    /// # Safety
    /// The CPU must support the implementing type.
    unsafe fn from_words(words: [u32; N]) -> Self;

    /// Transposes one block from each stream into sixteen big-endian words.
    ///
    /// # Safety
    /// The CPU must support the implementing type.
    unsafe fn load_blocks(blocks: [&Block; N]) -> [Self; 16];

    fn to_words(self) -> [u32; N];
    fn add(self, other: Self) -> Self;
    fn add_word(self, word: u32) -> Self;
    fn choose(self, if_set: Self, if_clear: Self) -> Self;
    fn majority(self, second: Self, third: Self) -> Self;
    fn big_sigma0(self) -> Self;
    fn big_sigma1(self) -> Self;
    fn small_sigma0(self) -> Self;
    fn small_sigma1(self) -> Self;
}

/// # Safety
/// The CPU must support `V`.
#[inline(always)]
pub unsafe fn compress<const N: usize, V: Vector<N>>(states: &mut [State], inputs: &[&[Block]]) {
    let count = inputs[0].len();
    let inputs: [&[Block]; N] = array::from_fn(|lane| &inputs[lane][..count]);
    // SAFETY: the caller guarantees that the CPU supports `V`.
    let mut state: [V; 8] =
        array::from_fn(|word| unsafe { V::from_words(array::from_fn(|lane| states[lane][word])) });

    for index in 0..count {
        let mut blocks = [&inputs[0][index]; N];
        for (block, input) in blocks.iter_mut().zip(inputs) {
            *block = &input[index];
            prefetch_after(block);
        }
        // SAFETY: the caller guarantees that the CPU supports `V`.
        let mut words = unsafe { V::load_blocks(blocks) };
        let mut working = state;
        let (constants, _) = ROUND_CONSTANTS.as_chunks::<16>();
        for constants in &constants[..3] {
            sixteen_rounds::<N, V, true>(&mut working, &mut words, constants);
        }
        sixteen_rounds::<N, V, false>(&mut working, &mut words, &constants[3]);
        for (total, worked) in state.iter_mut().zip(working) {
            *total = total.add(worked);
        }
    }

    for (word, vector) in state.into_iter().enumerate() {
        for (state, value) in states.iter_mut().zip(vector.to_words()) {
            state[word] = value;
        }
    }
}

/// With `EXTEND`, each word is replaced, once used, by the one that is due sixteen rounds later.
#[inline(always)]
fn sixteen_rounds<const N: usize, V: Vector<N>, const EXTEND: bool>(
    working: &mut [V; 8],
    words: &mut [V; 16],
    constants: &[u32; 16],
) {
    // The loop is unrolled, so that every index is a constant and the arrays stay in registers.
    macro_rules! rounds {
        ($($i:literal)*) => {$(
            let [a, b, c, d, e, f, g, h] = *working;
            let first = h.add(words[$i].add_word(constants[$i]));
            let first = first.add(e.choose(f, g)).add(e.big_sigma1());
            let second = a.big_sigma0().add(a.majority(b, c));
            *working = [first.add(second), a, b, c, d.add(first), e, f, g];
            if EXTEND {
                extend::<N, V>(words, $i);
            }
        )*};
    }
    rounds!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
}

/// Replaces a word in a ring of sixteen with the one that is due sixteen rounds later.
#[inline(always)]
pub fn extend<const N: usize, V: Vector<N>>(words: &mut [V; 16], index: usize) {
    words[index] = words[index]
        .add(words[(index + 1) % 16].small_sigma0())
        .add(words[(index + 9) % 16])
        .add(words[(index + 14) % 16].small_sigma1());
}
