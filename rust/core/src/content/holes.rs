//! Detects runs of zeros in a text file, as left by a download that preallocated the file and did
//! not finish.

use serde::{Deserialize, Serialize};

use crate::problem::Problem;

/// One byte in this many is sampled. The number is odd, so that in UTF-16 the samples alternate
/// between the high and low bytes of characters.
const STRIDE: u64 = 1021;
/// A hole of 4 KiB or more contains at least this many consecutive samples.
const SAMPLES_PER_HOLE: u8 = 4;
/// This many zeros at the end count as a hole. A list of NUL-terminated names ends in fewer.
const MIN_TRAILING_ZEROS: usize = 8;

/// Samples the text for a run of zeros, and counts the zeros at its end.
#[derive(Default, Serialize, Deserialize, Clone)]
pub struct HoleDetector {
    position: u64,
    zero_samples: u8,
    trailing: usize,
}

impl HoleDetector {
    pub fn update(&mut self, bytes: &[u8]) {
        let first = (STRIDE - self.position % STRIDE) % STRIDE;
        for byte in bytes.iter().skip(first as usize).step_by(STRIDE as usize) {
            if self.zero_samples < SAMPLES_PER_HOLE {
                self.zero_samples = if *byte == 0 { self.zero_samples + 1 } else { 0 };
            }
        }
        self.position += bytes.len() as u64;
        let zeros =
            bytes.iter().rev().take(MIN_TRAILING_ZEROS).take_while(|byte| **byte == 0).count();
        self.trailing = if zeros == bytes.len() { self.trailing + zeros } else { zeros };
    }

    pub fn finish(&self) -> Result<(), Problem> {
        let has_hole = self.zero_samples == SAMPLES_PER_HOLE || self.trailing >= MIN_TRAILING_ZEROS;
        if has_hole { Err(Problem::zero_filled("the text")) } else { Ok(()) }
    }
}
