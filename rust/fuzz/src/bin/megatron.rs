#![no_main]

use shardflow_core::Depth;

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    shardflow_fuzz::scan("a.idx", Depth::Rows, data);
});
