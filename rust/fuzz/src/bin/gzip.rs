#![no_main]

libfuzzer_sys::fuzz_target!(|data: &[u8]| {
    let header = b"\x1f\x8b\x08\0\0\0\0\0\0\xff";
    // One file takes its header from the data too, and the others only their blocks.
    let own = [b"\x1f", data.get(1..).unwrap_or_default()].concat();
    let [whole, half] = [data, &data[data.len() / 2..]].map(|blocks| [header, blocks].concat());
    shardflow_core::assert_gzip_agrees(&[&own, &whole, &half, &whole], 1 + data.len() % 97);
});
