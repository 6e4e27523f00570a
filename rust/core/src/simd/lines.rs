//! Counts lines where none begins with white space, as is usual in JSON Lines.

/// Counts the LFs before the last byte. Returns None if any is followed by white space or a control
/// character, because that line may be blank.
pub fn count_plain_line_starts(bytes: &[u8]) -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx512bw") && is_x86_feature_detected!("popcnt") {
        // SAFETY: the CPU has these features.
        return unsafe { avx512(bytes) };
    }
    without_avx512(bytes)
}

fn without_avx512(bytes: &[u8]) -> Option<u64> {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the CPU has AVX2.
        return unsafe { avx2(bytes) };
    }
    portable(bytes)
}

fn portable(bytes: &[u8]) -> Option<u64> {
    let searched = &bytes[..bytes.len().saturating_sub(1)];
    memchr::memchr_iter(b'\n', searched).map(|at| (bytes[at + 1] > b' ').then_some(1)).sum()
}

/// No branch depends on the data, so short lines cost no more than long ones.
#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx512bw,popcnt")]
fn avx512(bytes: &[u8]) -> Option<u64> {
    use std::arch::x86_64::*;

    // A load that spans two cache lines costs double.
    let aligned = bytes.as_ptr().addr().wrapping_neg() % 64;
    let (blocks, _) = bytes.get(aligned..).unwrap_or_default().as_chunks::<64>();
    if blocks.is_empty() {
        return portable(bytes);
    }
    let (mut count, mut after_newline, mut blank_starts) = (0, 0, 0);
    for &block in blocks {
        // SAFETY: the sizes match, and any bytes are a valid vector.
        let block = unsafe { std::mem::transmute::<[u8; 64], __m512i>(block) };
        let newlines = _mm512_cmpeq_epi8_mask(block, _mm512_set1_epi8(b'\n' as i8));
        let starts = newlines << 1 | after_newline;
        blank_starts |= starts & _mm512_cmple_epu8_mask(block, _mm512_set1_epi8(b' ' as i8));
        count += u64::from(starts.count_ones());
        after_newline = newlines >> 63;
    }
    if blank_starts != 0 {
        return None;
    }
    // Each end shares a byte with the blocks, so that a line's start is seen across the join.
    let end = aligned + 64 * blocks.len();
    Some(count + portable(&bytes[..=aligned])? + portable(&bytes[end - 1..])?)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn avx2(bytes: &[u8]) -> Option<u64> {
    use std::arch::x86_64::*;
    use std::mem::transmute;

    let (followers, _) = bytes.get(1..).unwrap_or_default().as_chunks::<64>();
    let (blocks, _) = bytes[..followers.len() * 64].as_chunks::<64>();
    let zero = _mm256_setzero_si256();
    let newline = _mm256_set1_epi8(b'\n' as i8);
    // The complement of the lowest byte seen after a newline.
    let mut worst = [zero; 2];
    let mut totals = zero;
    // Each byte of `counts` can hold 255.
    for (blocks, followers) in blocks.chunks(255).zip(followers.chunks(255)) {
        let mut counts = [zero; 2];
        for (&block, &follower) in blocks.iter().zip(followers) {
            // SAFETY: the sizes match, and any bytes are valid vectors.
            let [block, follower]: [[__m256i; 2]; 2] = unsafe { transmute([block, follower]) };
            for half in 0..2 {
                let found = _mm256_cmpeq_epi8(block[half], newline);
                counts[half] = _mm256_sub_epi8(counts[half], found);
                worst[half] =
                    _mm256_max_epu8(worst[half], _mm256_andnot_si256(follower[half], found));
            }
        }
        for count in counts {
            totals = _mm256_add_epi64(totals, _mm256_sad_epu8(count, zero));
        }
    }

    // SAFETY: the sizes match, and any bytes are valid integers.
    let (totals, worst): ([u64; 4], [u8; 64]) = unsafe {
        (transmute::<__m256i, [u64; 4]>(totals), transmute::<[__m256i; 2], [u8; 64]>(worst))
    };
    if worst.into_iter().fold(0, u8::max) >= !b' ' {
        return None;
    }
    Some(totals.iter().sum::<u64>() + portable(&bytes[blocks.len() * 64..])?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_path_sees_a_newline_and_its_follower_at_every_place() {
        for count in [count_plain_line_starts, without_avx512, portable] {
            for at in 0..200 {
                for (follower, expected) in
                    [(b'{', Some(1)), (0xff, Some(1)), (b'!', Some(1)), (b' ', None), (0, None)]
                {
                    let mut bytes = [b'x'; 201];
                    (bytes[at], bytes[at + 1]) = (b'\n', follower);
                    assert_eq!(count(&bytes), expected);
                    assert_eq!(count(&bytes[..=at]), Some(0));
                }
            }
            assert_eq!(count(&b"\n1".repeat(100_000)), Some(100_000));
            assert_eq!(count(b""), Some(0));
        }
    }
}
