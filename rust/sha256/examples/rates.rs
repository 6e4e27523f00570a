//! Prints each kernel's rate on one core, on data in the CPU's cache: `kernel lanes GB/s`.

use std::hint::black_box;
use std::time::Instant;

use shardflow_sha256::{Engine, Stream};

const PIECE_BYTES: usize = 16 << 10;
const BYTES_PER_ROUND: usize = 128 << 20;
const ROUNDS: usize = 9;

fn main() {
    for engine in Engine::one_per_variant() {
        let speed = engine.fastest();
        let data = vec![0x5a; speed.lanes * PIECE_BYTES];
        let mut streams = vec![Stream::default(); speed.lanes];
        let repeats = BYTES_PER_ROUND / data.len();
        let mut rates = [(); ROUNDS].map(|()| {
            let started = Instant::now();
            for _ in 0..repeats {
                engine.update(streams.iter_mut().zip(black_box(&data).chunks(PIECE_BYTES)));
            }
            (repeats * data.len()) as f64 / started.elapsed().as_nanos() as f64
        });
        black_box(&streams);
        rates.sort_by(f64::total_cmp);
        println!("{} {} {:.3}", speed.kernel, speed.lanes, rates[ROUNDS / 2]);
    }
}
