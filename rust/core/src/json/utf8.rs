//! Checks UTF-8 that arrives in pieces.

use serde::{Deserialize, Serialize};

#[derive(Default, Serialize, Deserialize)]
pub struct Utf8Check {
    /// The first bytes of a character that continues in the next piece.
    carried: [u8; 4],
    length: usize,
}

impl Utf8Check {
    /// Checks the next piece. The error is the number of its bytes up to and including the first
    /// byte of the invalid character.
    pub fn check(&mut self, bytes: &[u8]) -> Result<(), usize> {
        let mut start = 0;
        while self.length > 0 {
            let Some(&byte) = bytes.get(start) else { return Ok(()) };
            self.carried[self.length] = byte;
            (self.length, start) = (self.length + 1, start + 1);
            match str::from_utf8(&self.carried[..self.length]) {
                Ok(_) => self.length = 0,
                Err(error) if error.error_len().is_some() => return Err(0),
                Err(_) => {}
            }
        }
        let Err(error) = simdutf8::compat::from_utf8(&bytes[start..]) else { return Ok(()) };
        let bad = start + error.valid_up_to();
        if error.error_len().is_some() {
            return Err(bad + 1);
        }
        let unfinished = &bytes[bad..];
        self.carried[..unfinished.len()].copy_from_slice(unfinished);
        self.length = unfinished.len();
        Ok(())
    }
}
