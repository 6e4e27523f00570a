//! Finds the quotes, delimiters and line breaks of CSV, 64 bytes at a time.

#[cfg(target_arch = "x86_64")]
use std::arch::x86_64::*;

/// The special bytes that differ between tables.
#[derive(Clone, Copy)]
pub struct Marks {
    pub delimiter: u8,
    pub escape: u8,
}

/// Bit masks over a block of 64 bytes. The lowest bit is for the first byte.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Classes {
    pub quotes: u64,
    pub delimiters: u64,
    /// CR and LF.
    pub breaks: u64,
    pub escapes: u64,
    pub spaces: u64,
    /// Spaces and control characters, with tabs and line breaks among them.
    pub blanks: u64,
    /// Set where the quotes so far in the block, this byte included, are odd in number.
    pub odd_quotes: u64,
}

/// Consumes the masks of each block. It is passed by value, so that its state stays in registers.
pub trait BlockVisitor {
    /// Mark it `#[inline(always)]`, so that it is compiled with the kernel's instructions.
    fn visit(&mut self, classes: Classes);
}

/// Passes each block's masks to `visitor`, using the widest instructions that the CPU has.
pub fn visit_blocks<V: BlockVisitor>(blocks: &[[u8; 64]], marks: Marks, visitor: V) -> V {
    #[cfg(target_arch = "x86_64")]
    if has_avx2_and_bit_instructions() && is_x86_feature_detected!("avx512bw") {
        // SAFETY: the CPU has these features.
        return unsafe { avx512(blocks, marks, visitor) };
    }
    without_avx512(blocks, marks, visitor)
}

fn without_avx512<V: BlockVisitor>(blocks: &[[u8; 64]], marks: Marks, mut visitor: V) -> V {
    #[cfg(target_arch = "x86_64")]
    if has_avx2_and_bit_instructions() {
        // SAFETY: the CPU has these features.
        return unsafe { avx2(blocks, marks, visitor) };
    }
    for block in blocks {
        visitor.visit(portable(block, marks));
    }
    visitor
}

fn portable(block: &[u8; 64], marks: Marks) -> Classes {
    let bits = |flags: [u8; 64]| {
        // The product gathers the lowest bit of eight bytes in its top byte.
        let gather =
            |eight: &[u8; 8]| u64::from_le_bytes(*eight).wrapping_mul(0x0102_0408_1020_4080) >> 56;
        flags.as_chunks().0.iter().rev().fold(0, |bits, eight| bits << 8 | gather(eight))
    };
    let find = |wanted: u8| bits(block.map(|byte| u8::from(byte == wanted)));
    classify(find, bits(block.map(|byte| u8::from(byte <= b' '))), prefix_xor, marks)
}

/// `find` gives the mask of one byte, and `parity` is as `prefix_xor`.
#[inline(always)]
fn classify(
    find: impl Fn(u8) -> u64,
    blanks: u64,
    parity: impl Fn(u64) -> u64,
    marks: Marks,
) -> Classes {
    let quotes = find(b'"');
    Classes {
        quotes,
        delimiters: find(marks.delimiter),
        breaks: find(b'\n') | find(b'\r'),
        escapes: find(marks.escape),
        spaces: find(b' '),
        blanks,
        odd_quotes: parity(quotes),
    }
}

/// Sets each bit to the XOR of itself and all lower bits.
#[inline(always)]
pub fn prefix_xor(bits: u64) -> u64 {
    [1, 2, 4, 8, 16, 32].iter().fold(bits, |bits, shift| bits ^ bits << shift)
}

#[cfg(target_arch = "x86_64")]
fn has_avx2_and_bit_instructions() -> bool {
    use std::arch::is_x86_feature_detected as has;
    let bits = has!("popcnt") && has!("bmi1") && has!("bmi2") && has!("lzcnt");
    bits && has!("avx2") && has!("pclmulqdq")
}

/// Multiplying by all ones without carries is a running XOR.
#[cfg(target_arch = "x86_64")]
#[inline]
#[target_feature(enable = "pclmulqdq")]
fn running_parity(bits: u64) -> u64 {
    let product = _mm_clmulepi64_si128::<0>(_mm_cvtsi64_si128(bits as i64), _mm_set1_epi8(-1));
    _mm_cvtsi128_si64(product) as u64
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw,pclmulqdq,popcnt,bmi1,bmi2,lzcnt")]
fn avx512<V: BlockVisitor>(blocks: &[[u8; 64]], marks: Marks, mut visitor: V) -> V {
    for block in blocks {
        // SAFETY: the sizes match, and any bytes are a valid vector.
        let block: __m512i = unsafe { std::mem::transmute(*block) };
        let find = |wanted: u8| _mm512_cmpeq_epi8_mask(block, _mm512_set1_epi8(wanted as i8));
        let blanks = _mm512_cmple_epu8_mask(block, _mm512_set1_epi8(b' ' as i8));
        visitor.visit(classify(find, blanks, |quotes| running_parity(quotes), marks));
    }
    visitor
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2,pclmulqdq,popcnt,bmi1,bmi2,lzcnt")]
fn avx2<V: BlockVisitor>(blocks: &[[u8; 64]], marks: Marks, mut visitor: V) -> V {
    let equal = |half, wanted: u8| _mm256_cmpeq_epi8(half, _mm256_set1_epi8(wanted as i8));
    let bits = |low, high| {
        u64::from(_mm256_movemask_epi8(low) as u32)
            | u64::from(_mm256_movemask_epi8(high) as u32) << 32
    };
    let blank = |half| equal(_mm256_max_epu8(half, _mm256_set1_epi8(b' ' as i8)), b' ');
    for block in blocks {
        // SAFETY: the sizes match, and any bytes are valid vectors.
        let [low, high]: [__m256i; 2] = unsafe { std::mem::transmute(*block) };
        let find = |wanted: u8| bits(equal(low, wanted), equal(high, wanted));
        visitor.visit(classify(
            find,
            bits(blank(low), blank(high)),
            |quotes| running_parity(quotes),
            marks,
        ));
    }
    visitor
}

#[cfg(test)]
mod tests {
    use super::*;

    impl BlockVisitor for Vec<Classes> {
        fn visit(&mut self, classes: Classes) {
            self.push(classes);
        }
    }

    #[test]
    fn all_paths_agree() {
        let marks = Marks { delimiter: b';', escape: b'\\' };
        let bytes: Vec<u8> =
            (0..6400usize).map(|i| b"\";\n\ra\xa2,\\ \t!"[i * i / 3 % 1009 % 11]).collect();
        let (blocks, _) = bytes.as_chunks();
        let expected: Vec<_> = blocks.iter().map(|block| portable(block, marks)).collect();
        assert_eq!(visit_blocks(blocks, marks, Vec::new()), expected);
        assert_eq!(without_avx512(blocks, marks, Vec::new()), expected);

        let mut block = [b'x'; 64];
        block[..8].copy_from_slice(b"\"a\";\r\n\\ ");
        let expected = Classes {
            quotes: 0b101,
            delimiters: 0b1000,
            breaks: 0b11_0000,
            escapes: 0b100_0000,
            spaces: 0b1000_0000,
            blanks: 0b1011_0000,
            odd_quotes: 0b11,
        };
        assert_eq!(portable(&block, marks), expected);
    }
}
