#![no_main]

use serde::de::IgnoredAny;
use shardflow_core::{Depth, FormatOptions};
use shardflow_fuzz::{scan, scan_and_read};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for name in ["a.json", "a.jsonl"] {
        scan(name, Depth::Rows, data);
        scan_and_read(name, FormatOptions::default(), data);
    }

    if data.contains(&0) || data.contains(&0xef) {
        return; // may be taken for unfilled space, or for a byte order mark
    }

    // Beyond the bytes that content is recognised by, the result must agree with serde_json.
    let text = [&b"{}\n".repeat(400), data, b"\n"].concat();
    let blank = |line: &&[u8]| line.iter().all(|byte| matches!(byte, b' ' | b'\t'..=b'\r'));
    let lines: Vec<_> = text.split(|byte| *byte == b'\n').filter(|line| !blank(line)).collect();
    assert_eq!(scan("a.jsonl", Depth::Rows, &text).rows, Some(lines.len() as u64));

    // We take NaN and Infinity too, as Python does, and have a limit on nesting.
    let openers = data.iter().filter(|byte| matches!(byte, b'[' | b'{')).count();
    if !data.contains(&b'N') && !data.contains(&b'I') && openers <= 1024 {
        let parses = |line: &&[u8]| {
            str::from_utf8(line).is_ok_and(|line| serde_json::from_str::<IgnoredAny>(line).is_ok())
        };
        assert_eq!(scan("a.jsonl", Depth::Deep, &text).problem.is_none(), lines.iter().all(parses));
    }
});
