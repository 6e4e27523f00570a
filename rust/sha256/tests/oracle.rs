//! Every kernel, at every width, against the NIST vectors and the `sha2` crate.

use std::io::Write;
use std::path::Path;

use sha2::{Digest as _, Sha256};
use shardflow_sha256::{Digest, Engine, Stream};

/// Goes past the test harness's capture, so that every run says what this CPU covered.
fn report(line: &str) {
    let _ = writeln!(std::io::stderr(), "{line}");
}

fn engines() -> Vec<(String, Engine)> {
    let label =
        |engine: &Engine| format!("{} x{}", engine.fastest().kernel, engine.fastest().lanes);
    let alone = Engine::one_per_variant().into_iter().map(|engine| (label(&engine), engine));
    alone.chain([("auto".to_owned(), Engine::auto().clone())]).collect()
}

/// Different bytes for each seed.
fn noise(seed: usize, length: usize) -> Vec<u8> {
    let mut state = seed as u64;
    let mut next = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 56) as u8
    };
    (0..length).map(|_| next()).collect()
}

/// Hashes the messages side by side, `piece` bytes of each at a time.
fn digests(engine: &Engine, messages: &[Vec<u8>], piece: usize) -> Vec<Digest> {
    let mut streams = vec![Stream::default(); messages.len()];
    let mut pieces: Vec<_> = messages.iter().map(|message| message.chunks(piece)).collect();
    while pieces.iter().any(|rest| rest.len() > 0) {
        let next = pieces.iter_mut().map(|rest| rest.next().unwrap_or_default());
        engine.update(streams.iter_mut().zip(next));
    }
    streams.iter().map(|stream| engine.finish(stream)).collect()
}

fn assert_all_match_sha2(messages: &[Vec<u8>], piece: usize, engines: &[(String, Engine)]) {
    let expected: Vec<Digest> = messages.iter().map(|m| Digest(Sha256::digest(m).into())).collect();
    for (label, engine) in engines {
        assert_eq!(digests(engine, messages, piece), expected, "{label}, pieces of {piece}");
    }
}

#[test]
fn every_length_around_the_padding_in_pieces_of_any_size() {
    let engines = engines();
    let messages: Vec<_> = (0..=260).map(|length| noise(length, length)).collect();
    for piece in [1, 7, 55, 56, 63, 64, 65, 127, 128, 129, usize::MAX] {
        assert_all_match_sha2(&messages, piece, &engines);
    }
    let labels: Vec<_> = engines.iter().map(|(label, _)| label.as_str()).collect();
    report(&format!("SHA-256 kernels tested: {}", labels.join(", ")));
}

#[test]
fn every_number_of_unequal_streams() {
    let engines = engines();
    for count in 0..=35 {
        let messages: Vec<_> =
            (0..count).map(|i| noise(count + i, (i * 977 + count) % 3001)).collect();
        assert_all_match_sha2(&messages, 1000, &engines);
        assert_all_match_sha2(&messages, usize::MAX, &engines);
    }
}

#[test]
fn nist_vectors() {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../../shared/public/nist-sha256");
    if !folder.is_dir() {
        return report("skipped: the NIST vectors are not in ../shared/public");
    }
    let text = ["SHA256ShortMsg.rsp", "SHA256LongMsg.rsp"]
        .map(|name| std::fs::read_to_string(folder.join(name)).unwrap())
        .concat();
    let field = |name: &'static str| text.lines().filter_map(move |line| line.strip_prefix(name));
    let messages: Vec<Vec<u8>> = field("Len = ")
        .zip(field("Msg = "))
        .map(|(bits, hex)| {
            let byte = |i: usize| u8::from_str_radix(&hex[2 * i..2 * i + 2], 16).unwrap();
            (0..bits.parse::<usize>().unwrap() / 8).map(byte).collect()
        })
        .collect();
    let expected: Vec<&str> = field("MD = ").collect();
    assert_eq!(expected.len(), 129);

    for (label, engine) in engines() {
        let found = digests(&engine, &messages, usize::MAX);
        assert_eq!(found.iter().map(Digest::to_string).collect::<Vec<_>>(), expected, "{label}");
    }
    report("NIST vectors: 129 passed on each kernel");
}
