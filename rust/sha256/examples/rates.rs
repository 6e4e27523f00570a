//! Prints each kernel's rate on one core, on data in the CPU's cache: `kernel lanes GB/s`.

use std::hint::black_box;
use std::time::Instant;

use shardflow_sha256::{Engine, Stream};

const PIECE: usize = 16 << 10;
const BYTES_A_ROUND: usize = 128 << 20;
const ROUNDS: usize = 9;

fn main() {
    for engine in Engine::each_gear() {
        let gear = engine.top_gear();
        let data = vec![0x5a; gear.lanes * PIECE];
        let mut streams = vec![Stream::default(); gear.lanes];
        let repeats = BYTES_A_ROUND / data.len();
        let mut rates = [(); ROUNDS].map(|()| {
            let started = Instant::now();
            for _ in 0..repeats {
                engine.update(streams.iter_mut().zip(black_box(&data).chunks(PIECE)));
            }
            (repeats * data.len()) as f64 / started.elapsed().as_nanos() as f64
        });
        black_box(&streams);
        rates.sort_by(f64::total_cmp);
        println!("{} {} {:.3}", gear.kernel, gear.lanes, rates[ROUNDS / 2]);
    }
}
