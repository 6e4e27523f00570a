//! Compares our decoder with zlib-rs, a port of zlib. The fuzzer makes the same comparison.

use flate2::{Decompress, FlushDecompress, Status};

use super::*;

/// The output so far, and whether the member was whole, cut short (None) or damaged.
type Outcome = (Vec<u8>, Option<bool>);

/// Also returns how much of the input the first member takes, if it is whole.
fn by_zlib(file: &[u8]) -> (Outcome, usize) {
    let (mut decoder, mut output) = (Decompress::new_gzip(15), Vec::new());
    let verdict = loop {
        output.reserve(1 << 16);
        let rest = &file[decoder.total_in() as usize..];
        match decoder.decompress_vec(rest, &mut output, FlushDecompress::None) {
            Ok(Status::StreamEnd) => break Some(true),
            Err(_) => break Some(false),
            Ok(_) if output.len() < output.capacity() => break None,
            Ok(_) => {}
        }
    };
    let length = if verdict == Some(true) { decoder.total_in() as usize } else { file.len() };
    ((output, verdict), length)
}

/// Decodes the files in step, this many bytes of each at a time.
fn by_us(files: &[&[u8]], piece: usize) -> Vec<Outcome> {
    let mut states = Vec::from_iter(files.iter().map(|_| (Gzip::new(), Vec::new(), false)));
    for start in (0..files.iter().map(|file| file.len()).max().unwrap_or(0)).step_by(piece) {
        let live = states.iter_mut().zip(files).filter(|((.., has_failed), _)| !has_failed);
        let mut parts = Vec::from_iter(live.map(|((decoder, output, has_failed), file)| {
            let sink = |bytes: &[u8], _| {
                output.extend_from_slice(bytes);
                true
            };
            (decoder, &file[start.min(file.len())..file.len().min(start + piece)], sink, has_failed)
        }));
        let lanes = parts.iter_mut().map(|(decoder, input, sink, _)| GzipLane {
            decoder,
            input,
            sink,
            failure: None,
        });
        let mut lanes = Vec::from_iter(lanes);
        decode_in_step(&mut lanes);
        let failed = |lane: GzipLane| {
            lane.failure.is_some() || lane.decoder.feed(lane.input, lane.sink).is_err()
        };
        let failures = Vec::from_iter(lanes.into_iter().map(failed));
        parts.into_iter().zip(failures).for_each(|((.., has_failed), now)| *has_failed = now);
    }
    let outcome = |(mut decoder, mut output, has_failed): (Gzip, Vec<u8>, bool)| {
        output.extend_from_slice(decoder.inflater.take_output());
        (output, if has_failed { Some(false) } else { decoder.finish().ok().map(|()| true) })
    };
    states.into_iter().map(outcome).collect()
}

/// Panics unless the first member of each file gives zlib's bytes and zlib's verdict: alone and in
/// step, whole and in pieces. Each file must begin with gzip's first byte.
pub fn assert_gzip_agrees(files: &[&[u8]], piece: usize) {
    let (expected, lengths): (Vec<_>, Vec<_>) = files.iter().map(|file| by_zlib(file)).unzip();
    let members = Vec::from_iter(files.iter().zip(lengths).map(|(file, length)| &file[..length]));
    for piece in [piece, 1 << 30] {
        let alone = members.iter().flat_map(|member| by_us(&[member], piece));
        for (found, expected) in alone.chain(by_us(&members, piece)).zip(expected.iter().cycle()) {
            assert_eq!((found.0.len(), found.1), (expected.0.len(), expected.1));
            assert!(found.0 == expected.0);
        }
    }
}

#[test]
fn agrees_with_zlib_on_sound_cut_and_damaged_files() {
    use std::io::Write;

    let mut random = crate::codecs::random::Random(1);
    let mut below = |limit| random.below(limit);
    for round in 0..150 {
        let mut file = || {
            let (mut text, length) = (vec![0], if round % 15 == 0 { 300_000 } else { below(9000) });
            // Skewed bytes get long codes, and the copies have every length and distance.
            let (skew, reach) = (1 + below(12), 1 << below(16));
            while text.len() < length {
                text.push((0..skew).fold(255, |byte: usize, _| byte.min(below(256))) as u8);
                let distance = 1 + below(reach.min(text.len()));
                for _ in 0..[0, 0, 0, below(12), below(300)][below(5)] {
                    text.push(text[text.len() - distance]);
                }
            }
            let builder = match below(3) {
                0 => flate2::GzBuilder::new().filename("name").comment("words").extra([1, 2, 3]),
                _ => flate2::GzBuilder::new(),
            };
            let mut encoder = builder.write(Vec::new(), flate2::Compression::new(below(10) as u32));
            encoder.write_all(&text).unwrap();
            let mut file = encoder.finish().unwrap();
            let span = [file.len(), file.len().min(80)][below(2)];
            let at = 1 + below(span - 1);
            match below(4) {
                0 => file[at] ^= 1 << below(8),
                1 => file.truncate(at),
                _ => {}
            }
            file
        };
        let files = Vec::from_iter((0..2 + round % 3).map(|_| file()));
        assert_gzip_agrees(&Vec::from_iter(files.iter().map(Vec::as_slice)), 1 + round * 7 % 200);
    }
}
