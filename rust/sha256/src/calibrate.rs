//! Times each kernel on this CPU. The fastest one differs even between CPUs with the same features.

use std::time::Instant;

use crate::BLOCK;
use crate::engine::Gear;
use crate::kernels::{Block, INITIAL_STATE, Routine, State};

/// The blocks that each lane hashes in a round. Few enough to keep calibration under a millisecond.
const BLOCKS: usize = 32;
/// The best round is used, because wide vector units warm up slowly and a round may be interrupted.
const ROUNDS: usize = 8;

/// Returns the speed of each routine, in under a millisecond.
///
/// Panics if a routine disagrees with `sha2`, so that a faulty CPU, emulator or compiler stops the
/// work before it produces a wrong digest.
pub(crate) fn measure(routines: &[Routine]) -> Vec<Gear> {
    let sample: Vec<Block> = (0..BLOCKS + crate::MAX_LANES)
        .map(|block| std::array::from_fn(|byte| ((block * BLOCK + byte) % 251) as u8))
        .collect();
    let inputs: Vec<&[Block]> = sample.windows(BLOCKS).collect();
    let expected: Vec<State> = inputs.iter().map(|input| reference(input)).collect();

    let mut gears: Vec<Gear> = routines
        .iter()
        .map(|routine| Gear { kernel: routine.kernel, lanes: routine.lanes, nanos: f64::MAX })
        .collect();
    for _ in 0..ROUNDS {
        for (routine, gear) in routines.iter().zip(&mut gears) {
            let mut states = vec![INITIAL_STATE; routine.lanes];
            let started = Instant::now();
            routine.compress(&mut states, &inputs[..routine.lanes]);
            let nanos = started.elapsed().as_nanos().max(1) as f64 / (BLOCKS * BLOCK) as f64;
            gear.nanos = gear.nanos.min(nanos);
            assert!(
                states == expected[..routine.lanes],
                "the {} SHA-256 kernel gives wrong results on this CPU; set SHARDFLOW_KERNEL=sha2",
                routine.kernel
            );
        }
    }
    gears
}

fn reference(blocks: &[Block]) -> State {
    let mut state = INITIAL_STATE;
    sha2::block_api::compress256(&mut state, blocks);
    state
}
