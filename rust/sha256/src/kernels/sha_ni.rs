//! The `sha-ni` kernel: the SHA extensions, with `N` streams interleaved to hide the latency of
//! `sha256rnds2`.

use std::arch::asm;
use std::arch::x86_64::*;
use std::array;

use super::prefetch::prefetch_after;
use crate::constants::{Block, ROUND_CONSTANTS, State};

/// The state in the layout that the instructions use, named from the highest word to the lowest.
#[derive(Clone, Copy)]
pub struct Packed {
    pub abef: __m128i,
    pub cdgh: __m128i,
}

impl Packed {
    #[inline]
    #[target_feature(enable = "sse2")]
    pub fn add(&mut self, other: Packed) {
        self.abef = _mm_add_epi32(self.abef, other.abef);
        self.cdgh = _mm_add_epi32(self.cdgh, other.cdgh);
    }
}

#[target_feature(enable = "sha,sse4.1,ssse3")]
pub fn compress<const N: usize>(states: &mut [State], inputs: &[&[Block]]) {
    let count = inputs[0].len();
    let inputs: [&[Block]; N] = array::from_fn(|lane| &inputs[lane][..count]);
    let mut packed: [Packed; N] = array::from_fn(|lane| pack(&states[lane]));

    for index in 0..count {
        let before = packed;
        let mut words = [[_mm_setzero_si128(); 4]; N];
        for (words, input) in words.iter_mut().zip(inputs) {
            prefetch_after(&input[index]);
            *words = load_words(&input[index]);
        }
        // The loop is unrolled, so that every index is a constant and `words` stays in registers.
        macro_rules! quads {
            ($($quad:literal)*) => {$(four_rounds::<N, $quad>(&mut packed, &mut words);)*};
        }
        quads!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15);
        for (now, before) in packed.iter_mut().zip(before) {
            now.add(before);
        }
    }

    for (state, packed) in states.iter_mut().zip(packed) {
        *state = unpack(packed);
    }
}

/// Rounds `4 * QUAD` onwards. `words` is a ring of each lane's next sixteen schedule words.
#[inline]
#[target_feature(enable = "sha,sse4.1,ssse3")]
fn four_rounds<const N: usize, const QUAD: usize>(
    packed: &mut [Packed; N],
    words: &mut [[__m128i; 4]; N],
) {
    let constant = |i: usize| ROUND_CONSTANTS[4 * QUAD + i] as i32;
    let constants = _mm_setr_epi32(constant(0), constant(1), constant(2), constant(3));
    for (state, ring) in packed.iter_mut().zip(words) {
        // With intrinsics, LLVM undoes the interleaving to save registers, and most of the gain is
        // lost. It does not reorder assembly blocks that are not marked `pure`.
        // SAFETY: this function runs only with these instructions, and they touch only registers.
        unsafe {
            asm!(
                "sha256rnds2 {cdgh}, {abef}",
                "punpckhqdq xmm0, xmm0",
                "sha256rnds2 {abef}, {cdgh}",
                abef = inout(xmm_reg) state.abef,
                cdgh = inout(xmm_reg) state.cdgh,
                inout("xmm0") _mm_add_epi32(ring[QUAD % 4], constants) => _,
                options(nomem, nostack, preserves_flags),
            );
        }
        if QUAD < 12 {
            let [oldest, older, newer, newest] = array::from_fn(|i| ring[(QUAD + i) % 4]);
            // SAFETY: this function runs only with these instructions, which touch only registers.
            unsafe {
                asm!(
                    "sha256msg1 {next}, {older}",
                    "movdqa xmm0, {newest}",
                    "palignr xmm0, {newer}, 4",
                    "paddd {next}, xmm0",
                    "sha256msg2 {next}, {newest}",
                    next = inout(xmm_reg) oldest => ring[QUAD % 4],
                    older = in(xmm_reg) older,
                    newer = in(xmm_reg) newer,
                    newest = in(xmm_reg) newest,
                    out("xmm0") _,
                    options(nomem, nostack, preserves_flags),
                );
            }
        }
    }
}

#[inline]
#[target_feature(enable = "ssse3")]
fn load_words(block: &Block) -> [__m128i; 4] {
    let big_endian = _mm_setr_epi8(3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12);
    // SAFETY: a block is as long as four vectors, and any bytes are valid vectors.
    let raw: [__m128i; 4] = unsafe { block.as_ptr().cast::<[__m128i; 4]>().read_unaligned() };
    array::from_fn(|i| _mm_shuffle_epi8(raw[i], big_endian))
}

#[inline]
#[target_feature(enable = "sse2")]
pub fn pack(state: &State) -> Packed {
    let [a, b, c, d, e, f, g, h] = state.map(|word| word as i32);
    Packed { abef: _mm_set_epi32(a, b, e, f), cdgh: _mm_set_epi32(c, d, g, h) }
}

#[inline]
pub fn unpack(packed: Packed) -> State {
    // SAFETY: the sizes match, and any bytes are valid integers.
    let [[f, e, b, a], [h, g, d, c]]: [[u32; 4]; 2] =
        unsafe { std::mem::transmute([packed.abef, packed.cdgh]) };
    [a, b, c, d, e, f, g, h]
}
