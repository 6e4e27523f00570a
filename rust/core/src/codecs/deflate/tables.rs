//! A block's Huffman codes: reading them from its header, and decoding one symbol with them.

use super::bits::{Bits, Stop};

/// Codes of up to this many bits are found in one look-up. With more, three streams' tables crowd
/// the CPU's cache, and prose took 4% longer.
pub const LENGTH_BITS: u32 = 10;
pub const DISTANCE_BITS: u32 = 9;
/// How far back a match can reach.
pub const MAX_DISTANCE: usize = 32 << 10;
/// Marks a literal's entry.
pub const LITERAL: u32 = 1 << 15;
const MAX_CODE_BITS: usize = 15;
const END_OF_BLOCK: usize = 256;

/// What the next bits stand for.
pub enum Symbol {
    Literal(u8),
    /// The length is from 3 to 258, and the distance from 1 to 32,768.
    Match {
        length: usize,
        distance: usize,
    },
    EndOfBlock,
    Invalid,
}

/// An entry has, from its lowest bit: in 8 bits, the size of the code with its extra bits; in 6,
/// that of the code alone; `LITERAL`; and from bit 16 the value to which the extra bits are added.
/// A literal has the length 1. The entry is 0 for a long code, the end of the block, or no code.
#[repr(C)]
pub struct Tables {
    pub lengths: [u32; 1 << LENGTH_BITS],
    pub distances: [u32; 1 << DISTANCE_BITS],
    /// The byte of each literal's entry. The padding lets one be copied as a match would be.
    pub literals: [u8; (1 << LENGTH_BITS) + 32],
    length_code: Code,
    distance_code: Code,
}

/// The value of an entry, given the bits that begin with its code.
#[inline(always)]
pub fn value_of(entry: u32, bits: u64) -> usize {
    let extra = (bits & !(u64::MAX << (entry & 63))) >> ((entry >> 8) & 63);
    (entry >> 16) as usize + extra as usize
}

fn entry(base: usize, code_bits: u32, extra_bits: u32) -> u32 {
    (base as u32) << 16 | code_bits << 8 | (code_bits + extra_bits)
}

fn length_entry(symbol: usize, code_bits: u32) -> u32 {
    match symbol {
        0..=255 => entry(1, code_bits, 0) | LITERAL,
        257..265 => entry(symbol - 254, code_bits, 0),
        265..285 => {
            let (step, extra) = ((symbol - 261) % 4, (symbol - 261) / 4);
            entry(3 + ((4 + step) << extra), code_bits, extra as u32)
        }
        285 => entry(258, code_bits, 0),
        _ => 0,
    }
}

fn distance_entry(symbol: usize, code_bits: u32) -> u32 {
    match symbol {
        0..4 => entry(symbol + 1, code_bits, 0),
        4..30 => {
            entry(1 + ((2 + symbol % 2) << (symbol / 2 - 1)), code_bits, symbol as u32 / 2 - 1)
        }
        _ => 0,
    }
}

impl Tables {
    pub fn new() -> Box<Tables> {
        Box::new(Tables {
            lengths: [0; _],
            distances: [0; _],
            literals: [0; _],
            length_code: Code::EMPTY,
            distance_code: Code::EMPTY,
        })
    }

    pub fn use_fixed_codes(&mut self) -> Result<(), Stop> {
        let size = |symbol| match symbol {
            144..256 => 9,
            256..280 => 7,
            _ => 8,
        };
        self.build(&std::array::from_fn::<u8, 288, _>(size), &[5; 32])
    }

    /// Reads the rest of a dynamic block's header. It refuses just what zlib does, and as soon.
    pub fn read_codes(&mut self, bits: &mut Bits) -> Result<(), Stop> {
        const ORDER: [usize; 19] =
            [16, 17, 18, 0, 8, 7, 9, 6, 10, 5, 11, 4, 12, 3, 13, 2, 14, 1, 15];
        let counts = bits.take(14)? as usize;
        let (lengths, distances) = (257 + counts % 32, 1 + counts / 32 % 32);
        if lengths > 286 || distances > 30 {
            return Err(Stop::Damaged);
        }
        let mut sizes = [0; 19];
        for symbol in &ORDER[..4 + counts / 1024] {
            sizes[*symbol] = bits.take(3)? as u8;
        }
        let header = Code::new(&sizes, false)?;

        let (mut sizes, mut filled) = ([0; 286 + 30], 0usize);
        let sizes = &mut sizes[..lengths + distances];
        while filled < sizes.len() {
            // With no code at all, zlib takes each bit for a size of 0.
            let (symbol, used) = header.decode(bits.peek()).unwrap_or((0, 1));
            bits.skip(used)?;
            let (repeats, size) = match symbol {
                16 => (3 + bits.take(2)?, sizes[filled.checked_sub(1).ok_or(Stop::Damaged)?]),
                17 => (3 + bits.take(3)?, 0),
                18 => (11 + bits.take(7)?, 0),
                _ => (1, symbol as u8),
            };
            sizes[filled..].get_mut(..repeats as usize).ok_or(Stop::Damaged)?.fill(size);
            filled += repeats as usize;
        }
        if sizes[END_OF_BLOCK] == 0 {
            return Err(Stop::Damaged);
        }
        self.build(&sizes[..lengths], &sizes[lengths..])
    }

    fn build(&mut self, lengths: &[u8], distances: &[u8]) -> Result<(), Stop> {
        (self.length_code, self.distance_code) =
            (Code::new(lengths, true)?, Code::new(distances, true)?);
        self.length_code.fill(&mut self.lengths, length_entry);
        self.length_code.fill(&mut self.literals[..1 << LENGTH_BITS], |symbol, _| symbol as u8);
        self.distance_code.fill(&mut self.distances, distance_entry);
        Ok(())
    }

    /// Decodes any symbol, and returns it with the number of bits that it takes: at most 48.
    #[inline(always)]
    pub fn symbol(&self, bits: u64) -> (Symbol, u32) {
        let index = bits as usize % self.lengths.len();
        let (mut first, mut byte) = (self.lengths[index], self.literals[index]);
        if first == 0 {
            let (symbol, used) = self.length_code.decode(bits).unwrap_or((usize::MAX, 1));
            (first, byte) = (length_entry(symbol, used), symbol as u8);
            if first == 0 {
                return (
                    if symbol == END_OF_BLOCK { Symbol::EndOfBlock } else { Symbol::Invalid },
                    used,
                );
            }
        }
        if first & LITERAL != 0 {
            return (Symbol::Literal(byte), first & 63);
        }
        let rest = bits >> (first & 63);
        let mut second = self.distances[rest as usize % self.distances.len()];
        if second == 0 {
            let (symbol, used) = self.distance_code.decode(rest).unwrap_or((usize::MAX, 1));
            second = distance_entry(symbol, used);
            if second == 0 {
                return (Symbol::Invalid, (first & 63) + used);
            }
        }
        let (length, distance) = (value_of(first, bits), value_of(second, rest));
        (Symbol::Match { length, distance }, (first & 63) + (second & 63))
    }
}

/// A canonical Huffman code.
struct Code {
    /// For each size, the first code after those of that size, with zeros added to make 15 bits.
    limits: [u16; MAX_CODE_BITS + 1],
    /// For each size, where its symbols end in `symbols`.
    ends: [u16; MAX_CODE_BITS + 1],
    /// In the order of their codes.
    symbols: [u16; 288],
}

impl Code {
    const EMPTY: Code = Code { limits: [0; _], ends: [0; _], symbols: [0; _] };

    /// Some bits may be left with no meaning only if there is no code or, with `may_be_single`,
    /// just one of one bit.
    fn new(sizes: &[u8], may_be_single: bool) -> Result<Code, Stop> {
        let (mut code, mut counts, mut limit) = (Code::EMPTY, [0u16; MAX_CODE_BITS + 1], 0u32);
        sizes.iter().for_each(|size| counts[usize::from(*size)] += 1);
        let mut next = [0; MAX_CODE_BITS + 1];
        for size in 1..=MAX_CODE_BITS {
            limit += u32::from(counts[size]) << (MAX_CODE_BITS - size);
            next[size] = code.ends[size - 1];
            (code.limits[size], code.ends[size]) = (limit as u16, next[size] + counts[size]);
        }
        let is_single = may_be_single && counts[1] == 1 && code.ends[MAX_CODE_BITS] == 1;
        if limit != 1 << MAX_CODE_BITS && limit != 0 && !is_single {
            return Err(Stop::Damaged);
        }
        for (symbol, size) in sizes.iter().enumerate().filter(|(_, size)| **size > 0) {
            let place = &mut next[usize::from(*size)];
            code.symbols[usize::from(*place)] = symbol as u16;
            *place += 1;
        }
        Ok(code)
    }

    /// Returns the symbol that the bits begin with, and the size of its code.
    #[inline(always)]
    fn decode(&self, bits: u64) -> Option<(usize, u32)> {
        let code = (bits as u16).reverse_bits() >> 1;
        // Counting, unlike searching, has no branch to mispredict. The first limit is 0.
        let size = self.limits.iter().filter(|limit| **limit <= code).count();
        let later = (self.limits.get(size)? - 1 - code) >> (MAX_CODE_BITS - size);
        Some((self.symbols[usize::from(self.ends[size] - 1 - later)].into(), size as u32))
    }

    /// Makes a table that is indexed by the next bits. It is doubled for each longer size of code.
    fn fill<T: Copy + Default>(&self, table: &mut [T], entry: impl Fn(usize, u32) -> T) {
        table[0] = T::default();
        for size in 1..=table.len().ilog2() as usize {
            table.copy_within(..1 << (size - 1), 1 << (size - 1));
            let symbols = &self.symbols[self.ends[size - 1].into()..self.ends[size].into()];
            for (rank, symbol) in symbols.iter().enumerate() {
                let code = self.limits[size - 1] + ((rank as u16) << (MAX_CODE_BITS - size));
                table[usize::from((code << 1).reverse_bits())] =
                    entry((*symbol).into(), size as u32);
            }
        }
    }
}
