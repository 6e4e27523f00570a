//! The inner loops of decoding, which check their bounds once for each burst of symbols.
//!
//! Each symbol's place depends on the one before, and whether it is a literal or a match cannot be
//! predicted. So one stream leaves most of a core idle. Several streams can be decoded in step with
//! no branch on that at all, each filling the others' waits.

#![allow(unsafe_code)]

use std::hint::select_unpredictable;

use super::tables::{LITERAL, MAX_DISTANCE, Symbol, Tables, value_of};

/// The most symbols of one stream between two checks of its bounds.
const BURST: usize = 64;
/// Bytes are copied this many at a time, however few are needed.
const WORD: usize = 32;
/// How much room a burst needs after the output so far.
pub const OUTPUT_SLACK: usize = BURST * 258 + WORD;
/// The most bytes that a symbol takes.
const SYMBOL_BYTES: usize = 6;
/// The input is loaded in words that may end this far past the last symbol.
const INPUT_SLACK: usize = 24;
/// With less input than this, the kernels do nothing.
pub const MIN_INPUT_BYTES: usize = SYMBOL_BYTES + INPUT_SLACK;

/// A stream that is inside a compressed block.
pub struct Lane<'a> {
    pub tables: &'a Tables,
    pub input: &'a [u8],
    /// How many bits of the input have been used.
    pub position: usize,
    /// From the earliest byte that a match may copy.
    pub window: &'a mut [u8],
    /// How much of the window is output.
    pub filled: usize,
}

/// Decodes until some lane is short of input or room, or has come to a symbol that is for the
/// caller: the end of its block, or a fault.
pub fn run<const N: usize>(lanes: &mut [Lane; N]) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("bmi2") {
        #[target_feature(enable = "avx2,bmi1,bmi2")]
        fn with_avx2<const N: usize>(lanes: &mut [Lane; N]) {
            bursts(lanes);
        }
        // SAFETY: the CPU has these features. Every CPU with BMI2 has BMI1.
        return unsafe { with_avx2(lanes) };
    }
    bursts(lanes);
}

#[inline(always)]
fn bursts<const N: usize>(lanes: &mut [Lane; N]) {
    loop {
        let count = lanes.iter().map(Lane::safe_symbols).min().unwrap_or(0);
        if count == 0 {
            return;
        }
        let is_full = lanes.iter().all(|lane| lane.filled >= MAX_DISTANCE);
        let mut heads = lanes.each_mut().map(Head::of);
        // SAFETY: every lane has the input and the room for `count` symbols.
        let is_whole = unsafe {
            match &mut heads[..] {
                [head] => head.burst_alone(count),
                _ if is_full => burst_in_step::<N, true>(&mut heads, count),
                _ => burst_in_step::<N, false>(&mut heads, count),
            }
        };
        for (lane, head) in lanes.iter_mut().zip(heads) {
            lane.position = (head.at - 8 * lane.input.as_ptr().addr() as u64) as usize;
            lane.filled = head.out.addr() - head.floor.addr();
        }
        if !is_whole {
            return;
        }
    }
}

impl Lane<'_> {
    /// How many symbols can be decoded with no check, whatever they are.
    #[inline(always)]
    fn safe_symbols(&self) -> usize {
        let input = self.input.len().saturating_sub(self.position / 8 + INPUT_SLACK);
        let has_room = self.window.len().saturating_sub(self.filled) >= OUTPUT_SLACK;
        if has_room { BURST.min(input / SYMBOL_BYTES) } else { 0 }
    }
}

/// A lane's state during a burst. Its unsafe methods need the lane to have the input and the room
/// for the symbols that they decode, as `safe_symbols` counts them.
#[derive(Clone, Copy)]
struct Head<'a> {
    tables: &'a Tables,
    /// The address of the next input, in bits, so that one register holds all of the position.
    at: u64,
    out: *mut u8,
    floor: *const u8,
}

#[inline(always)]
unsafe fn burst_in_step<const N: usize, const IS_FULL: bool>(
    heads: &mut [Head; N],
    count: usize,
) -> bool {
    // This is unrolled by hand, and has no closure, which would not get the caller's CPU features.
    macro_rules! step {
        ($($lane:literal)*) => {$(
            if let Some(head) = heads.get_mut($lane) {
                // SAFETY: each lane decodes `count` symbols, which the caller has checked for.
                if !unsafe { head.common_symbol::<IS_FULL>() || head.rare_symbol() } {
                    return false;
                }
            }
        )*};
    }
    const { assert!(N <= 3, "more lanes would not fit in the registers") };
    for _ in 0..count {
        step!(0 1 2);
    }
    true
}

#[inline(always)]
unsafe fn load(address: u64) -> u64 {
    let bytes = std::ptr::with_exposed_provenance::<[u8; 8]>(address as usize);
    // SAFETY: the caller knows that the input has eight bytes there.
    u64::from_le_bytes(unsafe { bytes.read() })
}

#[inline(always)]
unsafe fn copy_word(from: *const u8, to: *mut u8) {
    // SAFETY: the caller knows that both have a word. It is read whole first, so they may overlap.
    unsafe { to.cast::<[u8; WORD]>().write(from.cast::<[u8; WORD]>().read()) }
}

impl<'a> Head<'a> {
    #[inline(always)]
    fn of(lane: &mut Lane<'a>) -> Head<'a> {
        let at = 8 * lane.input.as_ptr().expose_provenance() as u64 + lane.position as u64;
        let floor = lane.window.as_mut_ptr();
        Head { tables: lane.tables, at, out: floor.wrapping_add(lane.filled), floor }
    }

    #[inline(always)]
    fn history(&self) -> usize {
        self.out.addr() - self.floor.addr()
    }

    /// Decodes a literal or a short match with no branch on which it is. Returns false, having done
    /// nothing, for any other symbol. `IS_FULL` promises a history that any distance is within.
    #[inline(always)]
    unsafe fn common_symbol<const IS_FULL: bool>(&mut self) -> bool {
        let Tables { lengths, distances, literals, .. } = self.tables;
        // SAFETY: there is input for a symbol, and slack after it.
        let bits = unsafe { load(self.at / 8) } >> (self.at % 8);
        let index = bits as usize % lengths.len();
        let (first, rest) = (lengths[index], bits >> (lengths[index] & 63));
        let is_literal = first & LITERAL != 0;
        // A literal is treated as a match of one byte, at a distance of one that takes no bits.
        let second = distances[rest as usize % distances.len()];
        let second = select_unpredictable(is_literal, 1 << 16, second);
        let (length, distance) = (value_of(first, bits), value_of(second, rest));
        if length.wrapping_sub(1) >= distance.min(WORD) || !IS_FULL && distance > self.history() {
            return false;
        }
        let literal = literals[index..].as_ptr();
        let from = select_unpredictable(is_literal, literal, self.out.wrapping_sub(distance));
        // SAFETY: `from` is in the padded table or in the history, and there is room for a word.
        unsafe { copy_word(from, self.out) };
        self.out = self.out.wrapping_add(length);
        self.at += u64::from(first.wrapping_add(second) as u8);
        true
    }

    /// Decodes any literal or sound match. Returns false, having done nothing, for anything else.
    #[inline(always)]
    unsafe fn rare_symbol(&mut self) -> bool {
        // It is passed and returned by value, so that the common path keeps it in registers.
        #[cold]
        #[inline(never)]
        unsafe fn decode(
            tables: &Tables,
            at: u64,
            out: *mut u8,
            floor: *const u8,
        ) -> (u64, *mut u8) {
            let mut head = Head { tables, at, out, floor };
            // SAFETY: there is input and room for a symbol, and a match is checked to be in reach.
            unsafe {
                let (symbol, used) = tables.symbol(load(at / 8) >> (at % 8));
                match symbol {
                    Symbol::Literal(byte) => head.push(byte),
                    Symbol::Match { length, distance } if distance <= head.history() => {
                        head.copy_match(length, distance);
                    }
                    _ => return (at, out),
                }
                (at + u64::from(used), head.out)
            }
        }
        let before = self.at;
        // SAFETY: the caller's promise is passed on.
        (self.at, self.out) = unsafe { decode(self.tables, self.at, self.out, self.floor) };
        self.at != before
    }

    #[inline(always)]
    unsafe fn push(&mut self, byte: u8) {
        // SAFETY: there is room for a symbol.
        unsafe { self.out.write(byte) };
        self.out = self.out.wrapping_add(1);
    }

    /// The distance must be from 1 to `history`, and the length at most 258.
    #[inline(always)]
    unsafe fn copy_match(&mut self, length: usize, distance: usize) {
        let (from, end) = (self.out.wrapping_sub(distance), self.out.wrapping_add(length));
        // SAFETY: reads begin in the history, and writes end less than a word past the match.
        unsafe {
            copy_word(from, self.out);
            // A word's first `distance` bytes are right. A short pattern doubles until it fills one.
            let (mut done, mut period) = (distance.min(WORD), distance);
            while done < length {
                period = if period < WORD { distance + done } else { period };
                copy_word(self.out.add(done).sub(period), self.out.add(done));
                done += period.min(WORD);
            }
        }
        self.out = end;
    }

    /// Decodes a lone stream. Branches are then the faster way, as a literal waits for less.
    #[inline(always)]
    unsafe fn burst_alone(&mut self, count: usize) -> bool {
        let Tables { lengths, distances, literals, .. } = self.tables;
        // SAFETY: each round decodes one symbol of up to 48 bits and 258 bytes, or else up to three
        // literals of 10 bits, and loads eight bytes from where it began.
        unsafe {
            let mut bits = load(self.at / 8) >> (self.at % 8);
            for _ in 0..count {
                // The look-up needs only bits that the last round left, so it need not wait for more.
                let mut index = bits as usize % lengths.len();
                let first = lengths[index];
                bits = load(self.at / 8) >> (self.at % 8);
                if first & LITERAL != 0 {
                    let mut entry = first;
                    for _ in 0..3 {
                        self.push(literals[index]);
                        self.at += u64::from(entry as u8);
                        bits >>= entry & 63;
                        index = bits as usize % lengths.len();
                        entry = lengths[index];
                        if entry & LITERAL == 0 {
                            break;
                        }
                    }
                    continue;
                }
                // With the tables' short codes a match takes at most 37 bits, and leaves 20.
                let rest = bits >> (first & 63);
                let second = distances[rest as usize % distances.len()];
                let (length, distance) = (value_of(first, bits), value_of(second, rest));
                if first != 0 && distance.wrapping_sub(1) < self.history() {
                    self.at += u64::from(first.wrapping_add(second) as u8);
                    bits = rest >> (second & 63);
                    self.copy_match(length, distance);
                } else if self.rare_symbol() {
                    bits = load(self.at / 8) >> (self.at % 8);
                } else {
                    return false;
                }
            }
        }
        true
    }
}
