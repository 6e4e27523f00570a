//! The sixteen-lane kernel. AVX-512 has single instructions for rotates and three-input logic.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::vector::{self, Vector};
use crate::constants::{Block, ROUND_CONSTANTS, State};

#[target_feature(enable = "avx512f,avx512bw")]
pub fn compress(states: &mut [State], inputs: &[&[Block]]) {
    // SAFETY: this function runs only with AVX-512 F and BW.
    unsafe { vector::compress::<16, Avx512>(states, inputs) }
}

/// The message schedules of sixteen blocks, with the round constants added. Each row holds the
/// words for two rounds.
#[derive(Clone, Copy)]
#[repr(align(64))]
pub struct Schedule(pub [[u64; 16]; 32]);

impl Schedule {
    /// Where a block's two words lie in each row.
    pub fn column(block: usize) -> usize {
        (block & 2) << 2 | (block & 12) >> 1 | block & 1
    }

    #[target_feature(enable = "avx512f,avx512bw")]
    pub fn fill(&mut self, blocks: &[Block; 16]) {
        // SAFETY: this function runs only with AVX-512 F and BW.
        let mut words = unsafe { Avx512::load_blocks(blocks.each_ref()) };
        // The loop is unrolled, so that every index is a constant and `words` stays in registers.
        macro_rules! rows {
            ($($row:literal)*) => {$(
                let [even, odd] = [2 * $row, 2 * $row + 1];
                let first = words[even % 16].add_word(ROUND_CONSTANTS[even]).0;
                let second = words[odd % 16].add_word(ROUND_CONSTANTS[odd]).0;
                let pairs =
                    [_mm512_unpacklo_epi32(first, second), _mm512_unpackhi_epi32(first, second)];
                // SAFETY: the sizes match, and any bytes are valid integers.
                self.0[$row] = unsafe { transmute::<[__m512i; 2], [u64; 16]>(pairs) };
                if odd < 48 {
                    vector::extend(&mut words, even % 16);
                    vector::extend(&mut words, odd % 16);
                }
            )*};
        }
        rows!(0 1 2 3 4 5 6 7 8 9 10 11 12 13 14 15 16 17 18 19 20 21 22 23 24 25 26 27 28 29 30 31);
    }
}

#[derive(Clone, Copy)]
struct Avx512(__m512i);

// Truth tables for `vpternlogd`.
const XOR: i32 = 0x96;
const CHOOSE: i32 = 0xca;
const MAJORITY: i32 = 0xe8;

// Selectors for `vshufi32x4`: two 128-bit quarters of each operand.
const EVEN_QUARTERS: i32 = 0b10_00_10_00;
const ODD_QUARTERS: i32 = 0b11_01_11_01;

/// Wraps an expression of AVX-512 intrinsics, in a method whose `self` proves that they exist.
macro_rules! avx512 {
    ($body:expr) => {
        // SAFETY: an `Avx512` exists only where the CPU has AVX-512 F and BW.
        Avx512(unsafe { $body })
    };
}

/// Two rotations of `x`, and a third rotation or shift, combined by XOR.
macro_rules! sigma {
    ($x:expr, $first:literal, $second:literal, $third:expr) => {
        avx512!(_mm512_ternarylogic_epi32::<XOR>(
            _mm512_ror_epi32::<$first>($x),
            _mm512_ror_epi32::<$second>($x),
            $third($x),
        ))
    };
}

impl Vector<16> for Avx512 {
    #[inline(always)]
    unsafe fn from_words(words: [u32; 16]) -> Self {
        // SAFETY: the sizes match, and any bytes are a valid vector.
        Avx512(unsafe { transmute::<[u32; 16], __m512i>(words) })
    }

    #[inline(always)]
    unsafe fn load_blocks(blocks: [&Block; 16]) -> [Self; 16] {
        // SAFETY: the caller guarantees AVX-512, and each load is exactly one block.
        unsafe {
            let big_endian = _mm512_broadcast_i32x4(_mm_setr_epi8(
                3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12,
            ));
            let mut rows = [_mm512_setzero_si512(); 16];
            for (row, block) in rows.iter_mut().zip(blocks) {
                *row = _mm512_shuffle_epi8(_mm512_loadu_si512(block.as_ptr().cast()), big_endian);
            }

            // After this, quarter q of row 4g + w holds word 4q + w of lanes 4g to 4g + 3.
            for group in rows.as_chunks_mut::<4>().0 {
                let front01 = _mm512_unpacklo_epi32(group[0], group[1]);
                let back01 = _mm512_unpackhi_epi32(group[0], group[1]);
                let front23 = _mm512_unpacklo_epi32(group[2], group[3]);
                let back23 = _mm512_unpackhi_epi32(group[2], group[3]);
                *group = [
                    _mm512_unpacklo_epi64(front01, front23),
                    _mm512_unpackhi_epi64(front01, front23),
                    _mm512_unpacklo_epi64(back01, back23),
                    _mm512_unpackhi_epi64(back01, back23),
                ];
            }

            let mut words = [Avx512(_mm512_setzero_si512()); 16];
            for w in 0..4 {
                let even01 = _mm512_shuffle_i32x4::<EVEN_QUARTERS>(rows[w], rows[4 + w]);
                let odd01 = _mm512_shuffle_i32x4::<ODD_QUARTERS>(rows[w], rows[4 + w]);
                let even23 = _mm512_shuffle_i32x4::<EVEN_QUARTERS>(rows[8 + w], rows[12 + w]);
                let odd23 = _mm512_shuffle_i32x4::<ODD_QUARTERS>(rows[8 + w], rows[12 + w]);
                words[w] = Avx512(_mm512_shuffle_i32x4::<EVEN_QUARTERS>(even01, even23));
                words[4 + w] = Avx512(_mm512_shuffle_i32x4::<EVEN_QUARTERS>(odd01, odd23));
                words[8 + w] = Avx512(_mm512_shuffle_i32x4::<ODD_QUARTERS>(even01, even23));
                words[12 + w] = Avx512(_mm512_shuffle_i32x4::<ODD_QUARTERS>(odd01, odd23));
            }
            words
        }
    }

    #[inline(always)]
    fn to_words(self) -> [u32; 16] {
        // SAFETY: the sizes match, and any bytes are valid integers.
        unsafe { transmute(self.0) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        avx512!(_mm512_add_epi32(self.0, other.0))
    }

    #[inline(always)]
    fn add_word(self, word: u32) -> Self {
        avx512!(_mm512_add_epi32(self.0, _mm512_set1_epi32(word as i32)))
    }

    #[inline(always)]
    fn choose(self, if_set: Self, if_clear: Self) -> Self {
        avx512!(_mm512_ternarylogic_epi32::<CHOOSE>(self.0, if_set.0, if_clear.0))
    }

    #[inline(always)]
    fn majority(self, second: Self, third: Self) -> Self {
        avx512!(_mm512_ternarylogic_epi32::<MAJORITY>(self.0, second.0, third.0))
    }

    #[inline(always)]
    fn big_sigma0(self) -> Self {
        sigma!(self.0, 2, 13, _mm512_ror_epi32::<22>)
    }

    #[inline(always)]
    fn big_sigma1(self) -> Self {
        sigma!(self.0, 6, 11, _mm512_ror_epi32::<25>)
    }

    #[inline(always)]
    fn small_sigma0(self) -> Self {
        sigma!(self.0, 7, 18, _mm512_srli_epi32::<3>)
    }

    #[inline(always)]
    fn small_sigma1(self) -> Self {
        sigma!(self.0, 17, 19, _mm512_srli_epi32::<10>)
    }
}
