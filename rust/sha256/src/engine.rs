//! Chooses kernels by their measured speed, and feeds streams of unequal length to them.

use once_cell::race::OnceBox;

use crate::calibrate::{self, KernelSpeed};
use crate::constants::{BLOCK, Block, State};
use crate::kernels::{Kernel, MAX_LANES, Variant};
use crate::stream::{Digest, Stream};

/// The input for one lane: a stream, and its next bytes.
pub type Lane<'a> = (&'a mut Stream, &'a [u8]);

/// A set of kernels, with the best choice among them for each number of streams.
#[derive(Clone, Debug)]
pub struct Engine {
    speeds: Vec<KernelSpeed>,
    /// The fastest variant for each number of streams, indexed by that number minus one.
    best: [Variant; MAX_LANES],
}

impl Engine {
    /// The engine that chooses among all kernels that this CPU can run. It is calibrated on first
    /// use.
    pub fn auto() -> &'static Engine {
        // Unlike `OnceLock`, this never waits, so a fork during the first call cannot hang.
        static AUTO: OnceBox<Engine> = OnceBox::new();
        AUTO.get_or_init(|| {
            Box::new(Engine::new(Kernel::available().into_iter().flat_map(Kernel::variants)))
        })
    }

    /// An engine that uses only this kernel, even where another would be faster.
    pub fn only(kernel: Kernel) -> Engine {
        Engine::new(kernel.variants())
    }

    /// An engine for each kernel at each of its widths, for tests and benchmarks.
    pub fn one_per_variant() -> Vec<Engine> {
        let variants = Kernel::available().into_iter().flat_map(Kernel::variants);
        variants.map(|variant| Engine::new([variant])).collect()
    }

    fn new(variants: impl IntoIterator<Item = Variant>) -> Engine {
        let variants: Vec<Variant> = variants.into_iter().collect();
        let mut measured: Vec<_> =
            calibrate::measure(&variants).into_iter().zip(variants).collect();
        measured.sort_by(|(a, _), (b, _)| a.lanes.cmp(&b.lanes).then(a.nanos.total_cmp(&b.nanos)));

        // More lanes keep more files open and more data in cache, so they must be clearly faster.
        const MIN_SPEEDUP: f64 = 1.04;
        let mut kept: Vec<(KernelSpeed, Variant)> = Vec::new();
        for (speed, variant) in measured {
            let beats = |(last, _): &(KernelSpeed, _)| {
                speed.rate(MAX_LANES) > last.rate(MAX_LANES) * MIN_SPEEDUP
            };
            if kept.last().is_none_or(beats) {
                kept.push((speed, variant));
            }
        }

        let best = std::array::from_fn(|index| {
            let rate = |speed: &KernelSpeed| speed.rate(index + 1);
            let fastest = kept.iter().reduce(|a, b| if rate(&b.0) > rate(&a.0) { b } else { a });
            fastest.expect("an engine has a variant").1
        });
        Engine { speeds: kept.into_iter().map(|(speed, _)| speed).collect(), best }
    }

    /// The speeds of the variants that are worth using, narrowest first. With all lanes filled,
    /// each is faster than the one before.
    pub fn speeds(&self) -> &[KernelSpeed] {
        &self.speeds
    }

    /// The speed of the variant with the highest throughput, given enough streams.
    pub fn fastest(&self) -> KernelSpeed {
        self.speeds[self.speeds.len() - 1]
    }

    /// Appends bytes to any number of streams. Equal lengths keep the most lanes busy.
    pub fn update<'a>(&self, lanes: impl IntoIterator<Item = Lane<'a>>) {
        let mut batch = Batch { states: [[0; 8]; MAX_LANES], inputs: [&[]; MAX_LANES], busy: 0 };
        let mut destinations: [Option<&mut State>; MAX_LANES] = Default::default();
        let mut waiting = lanes.into_iter().fuse();
        loop {
            while batch.busy < MAX_LANES
                && let Some((stream, mut input)) = waiting.next()
            {
                if stream.fill_partial(&mut input) {
                    self.compress_alone(&mut stream.state, &[stream.partial]);
                }
                let blocks = stream.whole_blocks(input);
                if !blocks.is_empty() {
                    batch.states[batch.busy] = stream.state;
                    batch.inputs[batch.busy] = blocks;
                    destinations[batch.busy] = Some(&mut stream.state);
                    batch.busy += 1;
                }
            }
            if batch.busy == 0 {
                return;
            }
            batch.advance(&self.best[batch.busy - 1]);
            for lane in (0..batch.busy).rev() {
                if batch.inputs[lane].is_empty() {
                    *destinations[lane].take().expect("a busy lane has a stream") =
                        batch.states[lane];
                    batch.busy -= 1;
                    batch.states.swap(lane, batch.busy);
                    batch.inputs.swap(lane, batch.busy);
                    destinations.swap(lane, batch.busy);
                }
            }
        }
    }

    /// The digest of all that the stream has been given.
    pub fn finish(&self, stream: &Stream) -> Digest {
        let mut state = stream.state;
        self.compress_alone(&mut state, stream.padded(&mut [[0; BLOCK]; 2]));
        Digest::from_state(state)
    }

    fn compress_alone(&self, state: &mut State, blocks: &[Block]) {
        let variant = &self.best[0];
        let mut states = [*state; MAX_LANES];
        variant.compress(&mut states[..variant.lanes], &[blocks; MAX_LANES][..variant.lanes]);
        *state = states[0];
    }
}

/// The streams that are being hashed. They occupy the first `busy` lanes.
struct Batch<'a> {
    states: [State; MAX_LANES],
    inputs: [&'a [Block]; MAX_LANES],
    busy: usize,
}

impl Batch<'_> {
    /// Runs the variant until one of its lanes has no input left. Unused lanes hash a copy of the
    /// first lane's input, and their results are ignored.
    fn advance(&mut self, variant: &Variant) {
        let filled = self.busy.min(variant.lanes);
        let count = self.inputs[..filled].iter().map(|input| input.len()).min().unwrap_or(0);
        let mut taken = [&self.inputs[0][..count]; MAX_LANES];
        for (taken, input) in taken.iter_mut().zip(&mut self.inputs[..filled]) {
            (*taken, *input) = input.split_at(count);
        }
        variant.compress(&mut self.states[..variant.lanes], &taken[..variant.lanes]);
    }
}
