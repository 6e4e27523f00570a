//! The check that all fuzz targets share: a scan does not panic, and its result does not depend on
//! how the bytes are divided into pieces.

use std::path::Path;

use shardflow_core::{Depth, Engine, FormatOptions, Hashes, ProblemKind, ReadOptions, Scanner, Summary};

/// Scans `data` as a file called `name`, whole and in pieces.
pub fn scan(name: &str, depth: Depth, data: &[u8]) -> Summary {
    scan_with(name, ReadOptions { depth, format: FormatOptions::default() }, data)
}

/// As [`scan`], with options for the format.
pub fn scan_with(name: &str, options: ReadOptions, data: &[u8]) -> Summary {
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
