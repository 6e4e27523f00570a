#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    shardflow_core::parse_example(data);
    // The samples are whole TFRecord files, whose first record begins here.
    shardflow_core::parse_example(data.get(12..).unwrap_or_default());
});
