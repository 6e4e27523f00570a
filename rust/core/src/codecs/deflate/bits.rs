//! Parses a stream of bits that arrives in pieces, one small unit at a time.

/// Why a unit could not be parsed.
#[derive(Debug, PartialEq, Eq)]
pub enum Stop {
    NeedsInput,
    Damaged,
}

/// The longest unit is a block's header, of under 600 bytes.
const MAX_UNIT_BYTES: usize = 1024;

/// Reads the bits of some bytes, lowest first.
pub struct Bits<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl Bits<'_> {
    /// The next 57 bits or more, with zeros past the end.
    pub fn peek(&self) -> u64 {
        let rest = &self.bytes[(self.position / 8).min(self.bytes.len())..];
        let word = rest
            .first_chunk()
            .copied()
            .unwrap_or_else(|| std::array::from_fn(|index| rest.get(index).copied().unwrap_or(0)));
        u64::from_le_bytes(word) >> (self.position % 8)
    }

    pub fn skip(&mut self, count: u32) -> Result<(), Stop> {
        self.position += count as usize;
        if self.position <= 8 * self.bytes.len() { Ok(()) } else { Err(Stop::NeedsInput) }
    }

    /// Reads up to 32 bits.
    pub fn take(&mut self, count: u32) -> Result<u32, Stop> {
        let value = self.peek() & ((1 << count) - 1);
        self.skip(count).map(|()| value as u32)
    }

    pub fn skip_to_byte(&mut self) {
        self.position = self.position.next_multiple_of(8);
    }
}

/// A place in the stream, between two units.
#[derive(Default)]
pub struct Cursor {
    /// The start of a unit that an earlier piece of input ended in.
    pub carried: Vec<u8>,
    /// How many bits of the next byte have been used.
    pub used_bits: usize,
}

impl Cursor {
    /// Parses one unit. If the input ends inside it, all of the input is kept, and the next call
    /// must be for the same unit.
    pub fn parse<T>(
        &mut self,
        input: &mut &[u8],
        unit: impl FnOnce(&mut Bits) -> Result<T, Stop>,
    ) -> Result<T, Stop> {
        let earlier = self.carried.len();
        if earlier > 0 {
            self.carried.extend_from_slice(&input[..input.len().min(MAX_UNIT_BYTES)]);
        }
        let bytes = if earlier > 0 { &self.carried[..] } else { *input };
        let mut bits = Bits { bytes, position: self.used_bits };
        let (parsed, end) = (unit(&mut bits), bits.position);
        if matches!(parsed, Err(Stop::NeedsInput)) {
            self.carried.truncate(earlier);
            self.carried.extend_from_slice(std::mem::take(input));
        } else if parsed.is_ok() {
            self.carried.clear();
            (*input, self.used_bits) = (&input[end / 8 - earlier..], end % 8);
        }
        parsed
    }
}
