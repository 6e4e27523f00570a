//! The eight-lane kernel, for CPUs that have neither the SHA extensions nor AVX-512.

use std::arch::x86_64::*;
use std::mem::transmute;

use super::vector::{self, Vector};
use crate::constants::{Block, State};

#[target_feature(enable = "avx2")]
pub fn compress(states: &mut [State], inputs: &[&[Block]]) {
    // SAFETY: this function runs only with AVX2.
    unsafe { vector::compress::<8, Avx2>(states, inputs) }
}

/// The same code, in which the compiler can use AVX-512's rotates, logic and extra registers.
#[target_feature(enable = "avx2,avx512f,avx512vl")]
pub fn compress_with_avx512(states: &mut [State], inputs: &[&[Block]]) {
    // SAFETY: this function runs only with AVX2.
    unsafe { vector::compress::<8, Avx2>(states, inputs) }
}

#[derive(Clone, Copy)]
struct Avx2(__m256i);

/// Wraps an expression of AVX2 intrinsics, in a method whose `self` proves that they exist.
macro_rules! avx2 {
    ($body:expr) => {
        // SAFETY: an `Avx2` exists only where the CPU has AVX2.
        Avx2(unsafe { $body })
    };
}

macro_rules! rotate {
    ($x:expr, $by:literal) => {
        _mm256_or_si256(_mm256_srli_epi32::<$by>($x), _mm256_slli_epi32::<{ 32 - $by }>($x))
    };
}

macro_rules! xor3 {
    ($x:expr, $y:expr, $z:expr) => {
        _mm256_xor_si256(_mm256_xor_si256($x, $y), $z)
    };
}

impl Vector<8> for Avx2 {
    #[inline(always)]
    unsafe fn from_words(words: [u32; 8]) -> Self {
        // SAFETY: the sizes match, and any bytes are a valid vector.
        Avx2(unsafe { transmute::<[u32; 8], __m256i>(words) })
    }

    #[inline(always)]
    unsafe fn load_blocks(blocks: [&Block; 8]) -> [Self; 16] {
        // SAFETY: the caller guarantees AVX2, and each load is one quarter of a block.
        unsafe {
            let big_endian = _mm256_broadcastsi128_si256(_mm_setr_epi8(
                3, 2, 1, 0, 7, 6, 5, 4, 11, 10, 9, 8, 15, 14, 13, 12,
            ));
            let mut words = [Avx2(_mm256_setzero_si256()); 16];
            for quarter in 0..4 {
                // Lanes n and n + 4 share a row, which leaves a 4x4 transpose in each half.
                let mut rows = [_mm256_setzero_si256(); 4];
                for (lane, row) in rows.iter_mut().enumerate() {
                    let low = blocks[lane].as_ptr().cast::<__m128i>().add(quarter);
                    let high = blocks[lane + 4].as_ptr().cast::<__m128i>().add(quarter);
                    *row = _mm256_shuffle_epi8(_mm256_loadu2_m128i(high, low), big_endian);
                }
                let front01 = _mm256_unpacklo_epi32(rows[0], rows[1]);
                let back01 = _mm256_unpackhi_epi32(rows[0], rows[1]);
                let front23 = _mm256_unpacklo_epi32(rows[2], rows[3]);
                let back23 = _mm256_unpackhi_epi32(rows[2], rows[3]);
                words[4 * quarter] = Avx2(_mm256_unpacklo_epi64(front01, front23));
                words[4 * quarter + 1] = Avx2(_mm256_unpackhi_epi64(front01, front23));
                words[4 * quarter + 2] = Avx2(_mm256_unpacklo_epi64(back01, back23));
                words[4 * quarter + 3] = Avx2(_mm256_unpackhi_epi64(back01, back23));
            }
            words
        }
    }

    #[inline(always)]
    fn to_words(self) -> [u32; 8] {
        // SAFETY: the sizes match, and any bytes are valid integers.
        unsafe { transmute(self.0) }
    }

    #[inline(always)]
    fn add(self, other: Self) -> Self {
        avx2!(_mm256_add_epi32(self.0, other.0))
    }

    #[inline(always)]
    fn add_word(self, word: u32) -> Self {
        avx2!(_mm256_add_epi32(self.0, _mm256_set1_epi32(word as i32)))
    }

    #[inline(always)]
    fn choose(self, if_set: Self, if_clear: Self) -> Self {
        avx2!({
            let differing = _mm256_xor_si256(if_set.0, if_clear.0);
            _mm256_xor_si256(_mm256_and_si256(self.0, differing), if_clear.0)
        })
    }

    #[inline(always)]
    fn majority(self, second: Self, third: Self) -> Self {
        // In this form, one round's first XOR is the next round's second.
        avx2!({
            let first_differs = _mm256_xor_si256(self.0, second.0);
            let third_differs = _mm256_xor_si256(second.0, third.0);
            _mm256_xor_si256(_mm256_and_si256(first_differs, third_differs), second.0)
        })
    }

    #[inline(always)]
    fn big_sigma0(self) -> Self {
        avx2!(xor3!(rotate!(self.0, 2), rotate!(self.0, 13), rotate!(self.0, 22)))
    }

    #[inline(always)]
    fn big_sigma1(self) -> Self {
        avx2!(xor3!(rotate!(self.0, 6), rotate!(self.0, 11), rotate!(self.0, 25)))
    }

    #[inline(always)]
    fn small_sigma0(self) -> Self {
        avx2!(xor3!(rotate!(self.0, 7), rotate!(self.0, 18), _mm256_srli_epi32::<3>(self.0)))
    }

    #[inline(always)]
    fn small_sigma1(self) -> Self {
        avx2!(xor3!(rotate!(self.0, 17), rotate!(self.0, 19), _mm256_srli_epi32::<10>(self.0)))
    }
}
