//! Compares parallel decoding with decoding in order, with limits small enough to reach them all.

use super::*;
use crate::Compressor;
use crate::codecs::CODECS;
use crate::codecs::random::Random;

const TINY: Limits = Limits { run_bytes: 40, piece_bytes: 64, input_ahead: 900, pieces_ahead: 3 };

fn member(codec: &Codec, bytes: &[u8]) -> Vec<u8> {
    let name = format!("a.{}", codec.suffixes[0]);
    let mut compressor = Compressor::for_name(name.as_ref()).unwrap().unwrap();
    [compressor.compress(bytes).unwrap(), compressor.finish().unwrap()].concat()
}

/// Returns the output or the failure.
fn decoded(mut decoder: Box<dyn Decoder>, file: &[u8], piece: usize) -> Result<Vec<u8>, String> {
    let mut output = Vec::new();
    let mut sink = |bytes: &[u8], _| {
        output.extend_from_slice(bytes);
        true
    };
    let fed = file.chunks(piece).try_for_each(|mut piece| decoder.feed(&mut piece, &mut sink));
    let ended = fed.and_then(|()| decoder.flush(&mut sink)).and_then(|()| Ok(decoder.finish()?));
    ended.map(|()| output).map_err(|failure| format!("{failure:?}"))
}

#[test]
fn gives_what_decoding_in_order_gives() {
    let mut random = Random(1);
    for (codec, round) in CODECS.iter().flat_map(|codec| (0..40).map(move |round| (*codec, round)))
    {
        let mut file = Vec::new();
        for _ in 0..1 + random.below(6) {
            let mut noise = |length| Vec::from_iter((0..length).map(|_| random.below(256) as u8));
            let (before, inside, after) = (noise(300), noise(100), noise(300));
            // Noise is stored as it is, so the member inside it looks like the start of a run.
            let nested = [before, member(codec, &inside), after].concat();
            let choices = [nested, vec![b'a'; random.below(9000)], inside];
            file.extend(member(codec, &choices[random.below(3)]));
            file.extend(vec![0; if round % 8 == 1 { random.below(3) } else { 0 }]);
        }
        let at = random.below(file.len());
        match round % 4 {
            2 => file[at] ^= 1 << random.below(8),
            3 => file.truncate(at + 1),
            _ => {}
        }
        let piece = 1 + random.below(2000);
        let parallel = Parallel::with_limits(codec, (codec.decoder)(), 1 + random.below(4), TINY);
        let expected = decoded((codec.decoder)(), &file, piece);
        assert!(round % 4 != 0 || expected.is_ok());
        assert_eq!(decoded(parallel, &file, piece), expected, "{} in round {round}", codec.name);
    }
}
