//! Encryption of data of any size, one piece at a time.

use poolwright_model::{Failure, Result};
use ring::aead::{Aad, CHACHA20_POLY1305, LessSafeKey, Nonce, UnboundKey};
use secrecy::ExposeSecret;

use crate::DataKey;

/// Seals or opens pieces in order. A piece's number is its nonce and its kind is authenticated, so
/// it opens only in its own place.
pub struct Stream {
    key: LessSafeKey,
    next: u64,
}

impl Stream {
    /// How much longer a piece is once sealed.
    pub const OVERHEAD: usize = 16;

    /// A `key` must never seal a second stream.
    pub fn new(key: &DataKey) -> Self {
        let key = UnboundKey::new(&CHACHA20_POLY1305, key.0.expose_secret());
        Self { key: LessSafeKey::new(key.expect("both keys have 32 bytes")), next: 0 }
    }

    pub fn seal(&mut self, kind: u8, mut piece: Vec<u8>) -> Result<Vec<u8>> {
        let nonce = self.nonce();
        let sealed = self.key.seal_in_place_append_tag(nonce, Aad::from([kind]), &mut piece);
        sealed.map(|()| piece).map_err(|_| Failure::state("a piece is too long to encrypt"))
    }

    /// None: it was changed, or belongs elsewhere.
    pub fn open(&mut self, kind: u8, mut sealed: Vec<u8>) -> Option<Vec<u8>> {
        let nonce = self.nonce();
        let length = self.key.open_in_place(nonce, Aad::from([kind]), &mut sealed).ok()?.len();
        sealed.truncate(length);
        Some(sealed)
    }

    fn nonce(&mut self) -> Nonce {
        let mut nonce = [0; 12];
        nonce[4..].copy_from_slice(&self.next.to_be_bytes());
        self.next += 1;
        Nonce::assume_unique_for_key(nonce)
    }
}
