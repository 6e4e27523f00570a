//! Reproduces Python's `random.shuffle`, with its Mersenne Twister. In Python, the shuffle takes as
//! long as loading the manifest.

/// The size of MT19937's state.
pub const STATE_WORDS: usize = 624;

struct Mt19937 {
    state: [u32; STATE_WORDS],
    next: usize,
}

impl Mt19937 {
    fn draw(&mut self) -> u32 {
        let (at, after) = (self.next, (self.next + 1) % STATE_WORDS);
        let joined = self.state[at] & 0x8000_0000 | self.state[after] & 0x7fff_ffff;
        let mut word =
            self.state[(at + 397) % STATE_WORDS] ^ (joined >> 1) ^ ((joined & 1) * 0x9908_b0df);
        (self.state[at], self.next) = (word, after);
        word ^= word >> 11;
        word ^= word << 7 & 0x9d2c_5680;
        word ^= word << 15 & 0xefc6_0000;
        word ^ word >> 18
    }

    fn below(&mut self, bound: u32) -> u32 {
        loop {
            let number = self.draw() >> bound.leading_zeros();
            if number < bound {
                return number;
            }
        }
    }
}

/// Shuffles the items. `state` must be that of a generator that was seeded and not yet used.
pub fn shuffle<T>(items: &mut [T], state: &[u32; STATE_WORDS]) {
    let mut generator = Mt19937 { state: *state, next: 0 };
    for last in (1..items.len()).rev() {
        items.swap(last, generator.below(last as u32 + 1) as usize);
    }
}
