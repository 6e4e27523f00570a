//! The `armv8` kernel: Arm's SHA-2 instructions, with `N` streams interleaved to hide the latency
//! of `sha256h`.

use std::arch::aarch64::*;
use std::array;

use crate::constants::{Block, ROUND_CONSTANTS, State};

/// The words a to d of a state, and then e to h.
type Halves = [uint32x4_t; 2];

#[target_feature(enable = "sha2")]
pub fn compress<const N: usize>(states: &mut [State], inputs: &[&[Block]]) {
    let count = inputs[0].len();
    let inputs: [&[Block]; N] = array::from_fn(|lane| &inputs[lane][..count]);
    // SAFETY: the sizes match, and any bytes are valid vectors.
    let pack = |lane: usize| unsafe { std::mem::transmute::<State, Halves>(states[lane]) };
    let mut packed: [Halves; N] = array::from_fn(pack);

    for index in 0..count {
        let before = packed;
        let mut words = inputs.map(|input| load_words(&input[index]));
        // The loop is unrolled, so that every index is a constant and `words` stays in registers.
        macro_rules! quads {
            ($($quad:literal)*) => {$(four_rounds::<N, $quad>(&mut packed, &mut words);)*};
        }
        quads!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        for (now, before) in packed.iter_mut().zip(before) {
            *now = [vaddq_u32(now[0], before[0]), vaddq_u32(now[1], before[1])];
        }
    }

    for (state, packed) in states.iter_mut().zip(packed) {
        // SAFETY: the sizes match, and any bytes are valid integers.
        *state = unsafe { std::mem::transmute::<Halves, State>(packed) };
    }
}

/// Rounds `4 * QUAD` onwards. `words` is a ring of each lane's next sixteen schedule words.
#[inline]
#[target_feature(enable = "sha2")]
fn four_rounds<const N: usize, const QUAD: usize>(
    packed: &mut [Halves; N],
    words: &mut [[uint32x4_t; 4]; N],
) {
    // SAFETY: the slice has the four words that are loaded.
    let constants = unsafe { vld1q_u32(ROUND_CONSTANTS[4 * QUAD..][..4].as_ptr()) };
    for (state, ring) in packed.iter_mut().zip(words) {
        let [oldest, older, newer, newest] = array::from_fn(|i| ring[(QUAD + i) % 4]);
        let ([abcd, efgh], added) = (*state, vaddq_u32(oldest, constants));
        *state = [vsha256hq_u32(abcd, efgh, added), vsha256h2q_u32(efgh, abcd, added)];
        if QUAD < 12 {
            ring[QUAD % 4] = vsha256su1q_u32(vsha256su0q_u32(oldest, older), newer, newest);
        }
    }
}

#[inline]
#[target_feature(enable = "neon")]
fn load_words(block: &Block) -> [uint32x4_t; 4] {
    // SAFETY: each slice has the sixteen bytes that are loaded.
    let load = |i: usize| unsafe { vld1q_u8(block[16 * i..][..16].as_ptr()) };
    array::from_fn(|i| vreinterpretq_u32_u8(vrev32q_u8(load(i))))
}
