//! The `sha-ni-avx512` kernel: the SHA extensions run the rounds, and AVX-512 computes the message
//! schedule.
//!
//! On Intel's cores, `sha256msg1` and `sha256msg2` are so slow that interleaving streams gains
//! nothing. A block's schedule does not depend on earlier blocks, so this kernel computes it for
//! sixteen blocks of a stream at once, and leaves only the rounds to the SHA unit.
//!
//! On Ice Lake it hashes 1.6 to 1.7 GB/s a core with 2 or 3 streams, against at most 1.2 GB/s for
//! `sha-ni`. On Zen 4 the two index six large files equally fast. On Zen 5 it is slower than
//! `sha-ni`, and calibration never picks it.

use std::arch::asm;
use std::array;

use super::avx512::Schedule;
use super::prefetch::prefetch_after;
use super::sha_ni::{self, Packed, pack, unpack};
use crate::constants::{Block, State};

/// AVX-512 is not enabled here, so `fill` stays a call and clears the upper halves of the registers
/// on its return. The SHA instructions are slow while those are in use.
///
/// # Safety
/// The CPU must also have AVX-512 F and BW.
#[target_feature(enable = "sha,sse4.1,ssse3")]
pub unsafe fn compress<const N: usize>(states: &mut [State], inputs: &[&[Block]]) {
    let parts: [_; N] = array::from_fn(|lane| inputs[lane].as_chunks::<16>());
    let mut packed: [Packed; N] = array::from_fn(|lane| pack(&states[lane]));
    let mut schedules = [Schedule([[0; 16]; 32]); N];

    for batch in 0..parts[0].0.len() {
        let batches = parts.map(|(batches, _)| &batches[batch]);
        for (schedule, blocks) in schedules.iter_mut().zip(batches) {
            // SAFETY: the caller guarantees AVX-512.
            unsafe { schedule.fill(blocks) };
        }
        for block in 0..16 {
            for blocks in batches {
                prefetch_after(&blocks[block]);
            }
            rounds(&mut packed, &schedules, Schedule::column(block));
        }
    }

    for (state, packed) in states.iter_mut().zip(packed) {
        *state = unpack(packed);
    }
    sha_ni::compress::<N>(states, &parts.map(|(_, rest)| rest));
}

#[inline]
#[target_feature(enable = "sha,sse4.1,ssse3")]
fn rounds<const N: usize>(packed: &mut [Packed; N], schedules: &[Schedule; N], column: usize) {
    let before = *packed;
    for row in 0..32 {
        for (Packed { abef, cdgh }, schedule) in packed.iter_mut().zip(schedules) {
            // Assembly keeps the lanes interleaved, as in `sha_ni`.
            // SAFETY: this function runs only with this instruction, which touches only registers.
            unsafe {
                asm!(
                    "sha256rnds2 {cdgh}, {abef}",
                    abef = in(xmm_reg) *abef,
                    cdgh = inout(xmm_reg) *cdgh,
                    in("xmm0") schedule.0[row][column],
                    options(nomem, nostack, preserves_flags),
                );
            }
            std::mem::swap(abef, cdgh);
        }
    }
    for (now, before) in packed.iter_mut().zip(before) {
        now.add(before);
    }
}
