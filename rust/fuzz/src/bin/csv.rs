#![no_main]

use shardflow_core::{Depth, FormatOptions, Quoting, TableOptions};
use shardflow_fuzz::{scan, scan_and_read};

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    for quoting in [None, Some(Quoting::Escaped(b'\\')), Some(Quoting::Text)] {
        let table = TableOptions { quoting, ..TableOptions::default() };
        let format = FormatOptions { table, ..FormatOptions::default() };
        scan_and_read("a.csv", format.clone(), data);
        scan_and_read("a.tsv", format, data);
    }

    if data.contains(&0) {
        return; // may be taken for unfilled space
    }

    // Beyond the sample that the layout is inferred from, a count must equal the csv crate's.
    let filler = format!("{},1\n", "x".repeat(1000)).repeat(66);
    let text = [b"a,b\n", filler.as_bytes(), data, b"\n"].concat();
    if let Some(rows) = scan("a.csv", Depth::Rows, &text).rows {
        let mut reader = csv::ReaderBuilder::new().flexible(true).from_reader(&text[..]);
        let start =
            |record: csv::ByteRecord| record.position().expect("a position").byte() as usize;
        let mut edges: Vec<_> = reader.byte_records().flatten().map(start).collect();
        edges.push(text.len());
        let is_filled = |edges: &&[usize]| {
            text[edges[0]..edges[1]].iter().any(|byte| *byte > b' ' && *byte != b',')
        };
        assert_eq!(rows, edges.windows(2).filter(is_filled).count() as u64);
    }
});
