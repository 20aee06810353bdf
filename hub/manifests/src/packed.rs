//! The packed form of a bundle: compressed, and cut into parts that each fit a ConfigMap or Secret.
//!
//! The objects are JSON documents with `---` between them. That text is gzipped and cut anywhere.
//! Each part is the only key of its ConfigMap or Secret, named `packed-v1.NUMBER-of-COUNT`. This is
//! stored in users' clusters: give any other form another version.

use std::io::{self, Read, Write};

use flate2::{Compression, read::GzDecoder, write::GzEncoder};

use super::{Bundle, MAX_BYTES};

const KEY_PREFIX: &str = "packed-v1.";
/// A ConfigMap or Secret holds 1 MiB.
const PART_BYTES: usize = 1000 << 10;

pub struct Part {
    pub key: String,
    pub bytes: Vec<u8>,
    pub secret: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Secrecy {
    /// Only the secret objects go into Secrets.
    ByObject,
    All,
}

pub fn pack(bundle: &Bundle, secrecy: Secrecy) -> io::Result<Vec<Part>> {
    let mut parts = Vec::new();
    let mut hooks = bundle.skipped_hooks.iter();
    for secret in [false, true] {
        let belongs = |is_secret: bool| (is_secret || secrecy == Secrecy::All) == secret;
        let mut manifests = bundle
            .manifests
            .iter()
            .filter(|manifest| belongs(manifest.secret))
            .peekable();
        if manifests.peek().is_none() {
            continue;
        }
        let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
        for manifest in manifests {
            writeln!(encoder, "{}\n---", manifest.json)?;
        }
        for hook in hooks.by_ref() {
            writeln!(encoder, "{}\n---", hook.stub())?;
        }
        let compressed = encoder.finish()?;
        let count = compressed.len().div_ceil(PART_BYTES);
        for (number, bytes) in (1..).zip(compressed.chunks(PART_BYTES)) {
            parts.push(Part {
                key: format!("{KEY_PREFIX}{number}-of-{count}"),
                bytes: bytes.into(),
                secret,
            });
        }
    }
    Ok(parts)
}

pub fn is_part(key: &str) -> bool {
    key.starts_with(KEY_PREFIX)
}

/// Puts the parts together again, in the order of a set's sources.
#[derive(Default)]
pub struct Joiner {
    compressed: Vec<u8>,
    parts: usize,
    secret: bool,
}

pub struct Unpacked {
    pub text: Vec<u8>,
    pub secret: bool,
}

impl Joiner {
    /// Gives the text when its last part is added. A text that is too large is cut just past the
    /// limit, so that the reader refuses it.
    pub fn add(
        &mut self,
        key: &str,
        bytes: &[u8],
        secret: bool,
    ) -> Result<Option<Unpacked>, String> {
        self.parts += 1;
        let count = key
            .strip_prefix(&format!("{KEY_PREFIX}{}-of-", self.parts))
            .ok_or("is a part that is out of order; run `clusterhub deliver` again")?;
        self.compressed.extend_from_slice(bytes);
        self.secret |= secret;
        if count != self.parts.to_string() {
            return Ok(None);
        }
        let whole = std::mem::take(self);
        let mut text = Vec::new();
        GzDecoder::new(whole.compressed.as_slice())
            .take(MAX_BYTES as u64 + 1)
            .read_to_end(&mut text)
            .map_err(|_| "is damaged; run `clusterhub deliver` again")?;
        Ok(Some(Unpacked {
            text,
            secret: whole.secret,
        }))
    }

    pub fn finish(self) -> Result<(), String> {
        if self.parts > 0 {
            return Err("the last packed part is missing from spec.sources".into());
        }
        Ok(())
    }
}
