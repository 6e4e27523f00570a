#![no_main]

use shardflow_core::Depth;
use shardflow_fuzz::scan;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    scan("a.csv", Depth::Rows, data);
    scan("a.tsv", Depth::Rows, data);

    if data.contains(&0) {
        return; // may be taken for unfilled space
    }

    // Beyond the sample that the layout is inferred from, the count must equal the csv crate's.
    let filler = format!("{},1\n", "x".repeat(1000)).repeat(66);
    let records = |ending: &[u8]| {
        let text = [b"a,b\n", data, ending].concat();
        csv::ReaderBuilder::new().flexible(true).from_reader(&text[..]).byte_records().count()
    };
    let (count, closed) = (records(b"\n"), records(b"\nz\n") > records(b"\n"));
    let text = [b"a,b\n", filler.as_bytes(), data, b"\n"].concat();
    assert_eq!(scan("a.csv", Depth::Rows, &text).rows, closed.then_some(66 + count as u64));
});
