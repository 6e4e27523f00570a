//! Times each kernel on this CPU. The fastest one differs even between CPUs with the same features.

use std::time::Instant;

use crate::constants::{BLOCK, Block, INITIAL_STATE, State};
use crate::kernels::{MAX_LANES, Variant};

/// The blocks that each lane hashes in a round. Few enough to keep calibration under a millisecond.
const BLOCKS: usize = 32;
/// The best round is used, because wide vector units warm up slowly and a round may be interrupted.
const ROUNDS: usize = 8;

/// The measured speed of one kernel at one width.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct KernelSpeed {
    /// The kernel's name.
    pub kernel: &'static str,
    /// How many streams it advances together.
    pub lanes: usize,
    /// The nanoseconds in which every lane advances by one byte, however many lanes are filled.
    pub nanos: f64,
}

impl KernelSpeed {
    /// The throughput in bytes a nanosecond, which is GB/s, when there are `streams` to hash.
    pub fn rate(&self, streams: usize) -> f64 {
        self.lanes.min(streams) as f64 / self.nanos
    }
}

/// Returns the speed of each variant, in under a millisecond.
///
/// Panics if a variant disagrees with `sha2`, so that a faulty CPU, emulator or compiler stops the
/// work before it produces a wrong digest.
pub(crate) fn measure(variants: &[Variant]) -> Vec<KernelSpeed> {
    let sample: Vec<Block> = (0..BLOCKS + MAX_LANES)
        .map(|block| std::array::from_fn(|byte| ((block * BLOCK + byte) % 251) as u8))
        .collect();
    let inputs: Vec<&[Block]> = sample.windows(BLOCKS).collect();
    let expected: Vec<State> = inputs.iter().map(|input| reference(input)).collect();

    let mut speeds: Vec<KernelSpeed> = variants
        .iter()
        .map(|variant| KernelSpeed {
            kernel: variant.kernel,
            lanes: variant.lanes,
            nanos: f64::MAX,
        })
        .collect();
    for _ in 0..ROUNDS {
        for (variant, speed) in variants.iter().zip(&mut speeds) {
            let mut states = vec![INITIAL_STATE; variant.lanes];
            let started = Instant::now();
            variant.compress(&mut states, &inputs[..variant.lanes]);
            let nanos = started.elapsed().as_nanos().max(1) as f64 / (BLOCKS * BLOCK) as f64;
            speed.nanos = speed.nanos.min(nanos);
            assert!(
                states == expected[..variant.lanes],
                "the {} SHA-256 kernel gives wrong results on this CPU; set SHARDFLOW_KERNEL=sha2",
                variant.kernel
            );
        }
    }
    speeds
}

fn reference(blocks: &[Block]) -> State {
    let mut state = INITIAL_STATE;
    sha2::block_api::compress256(&mut state, blocks);
    state
}
