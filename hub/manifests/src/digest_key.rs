//! Keys the digests of secret content, so that whoever reads one cannot test guesses against it.
//!
//! A keyed digest is made from the plain one. So the hub can tell that the two stand for the same
//! content, and a set that becomes secret, or was delivered by 21ea79c, runs no Job again.

use aws_lc_rs::{digest::SHA256, hmac};

/// Starts every keyed digest. No plain one has this letter.
const KEYED: char = 'k';

/// The first `length` hex digits of the SHA-256.
pub fn digest(bytes: impl AsRef<[u8]>, length: usize) -> String {
    hex::encode(aws_lc_rs::digest::digest(&SHA256, bytes.as_ref()))[..length].into()
}

#[derive(Clone, PartialEq, derive_more::Debug)]
#[debug("DigestKey")]
pub struct DigestKey(Vec<u8>);

impl DigestKey {
    pub fn new(bytes: &[u8]) -> Self {
        Self(bytes.into())
    }

    /// A keyed digest has the length of the plain one. One that is keyed already is returned
    /// unchanged.
    pub fn keyed(&self, plain: &str) -> String {
        if is_keyed(plain) || plain.is_empty() {
            return plain.into();
        }
        let tag = hmac::sign(
            &hmac::Key::new(hmac::HMAC_SHA256, &self.0),
            plain.as_bytes(),
        );
        format!("{KEYED}{}", digest(tag, plain.len() - 1))
    }
}

pub fn is_keyed(digest: &str) -> bool {
    digest.starts_with(KEYED)
}
