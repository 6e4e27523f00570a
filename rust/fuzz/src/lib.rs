//! The check that all fuzz targets share: a scan does not panic, and its result does not depend on
//! how the bytes are divided into pieces.

use std::io::{self, Read};
use std::path::Path;

use shardflow_core::{
    Batch, Depth, Engine, FormatOptions, Hashes, Input, ProblemKind, ReadOptions, Reader, Scanner,
    Summary,
};

/// Scans `data` as a file called `name`, whole and in pieces.
pub fn scan(name: &str, depth: Depth, data: &[u8]) -> Summary {
    scan_with(name, ReadOptions { depth, format: FormatOptions::default() }, data)
}

fn scan_with(name: &str, options: ReadOptions, data: &[u8]) -> Summary {
    let in_pieces = |size: usize| {
        let mut scanner =
            Scanner::new(Path::new(name), Hashes::Sha256, Engine::auto().clone(), &options);
        let (front, back) = data.split_at(data.len().saturating_sub(4096));
        scanner.update(front);
        back.chunks(size).for_each(|piece| scanner.update(piece));
        scanner.finish().expect("a stream has no I/O errors")
    };
    let whole = in_pieces(usize::MAX);
    assert_eq!(whole, in_pieces(1 + usize::from(whole.sha256.expect("a digest").0[0] % 97)));

    let summary = whole.summary;
    if summary.problem.as_ref().is_some_and(|p| p.kind != ProblemKind::WrongExtension) {
        assert_eq!(summary.rows, None);
    }
    summary
}

struct Bytes<'a>(&'a [u8]);

impl Read for Bytes<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Input for Bytes<'_> {
    fn check_interrupt(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Checks that a reader splits sound text into as many records as a deep scan counts.
pub fn scan_and_read(name: &str, format: FormatOptions, data: &[u8]) {
    let summary = scan_with(name, ReadOptions { depth: Depth::Deep, format: format.clone() }, data);
    let is_text = summary.media_type.starts_with("text/") || summary.media_type.ends_with("json");
    if is_text && summary.rows.is_some() {
        assert_eq!(read(name, format, data), summary.rows);
    }
}

fn read(name: &str, options: FormatOptions, data: &[u8]) -> Option<u64> {
    let open = || Reader::open(Bytes(data), Path::new(name), "", options.clone()).ok();
    let (mut reader, mut count) = (open()?, 0);
    loop {
        match reader.next(1000).ok()? {
            Batch::Records(_, records) => count += records.lines.len() as u64,
            Batch::NeedsQuoting => reader.set_quotes_are_text(open()?.quotes_are_text().ok()?),
            Batch::End => return Some(count),
        }
    }
}
