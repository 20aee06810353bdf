//! The proxy's passwords. A file may hold several, so that callers can move to a new one in turn.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
    sync::Arc,
};

use anyhow::{Context, ensure};
use clusterhub_core::{config::files::Files, kubernetes::marks::sha256};
use futures::future::BoxFuture;
use parking_lot::RwLock;

const MAX_FILE_BYTES: usize = 16 << 10;

/// Digests are compared, so the time that a comparison takes says nothing about a password.
type Digest = Vec<u8>;

/// The default accepts none.
#[derive(Default)]
pub struct Passwords(RwLock<Vec<Digest>>);

impl Passwords {
    /// Also returns the task that reloads the file.
    pub fn from_file(path: PathBuf) -> anyhow::Result<(Arc<Self>, BoxFuture<'static, ()>)> {
        let files = Files::new(vec![path.clone()]);
        let passwords = Arc::new(Self(RwLock::new(read(&path)?)));
        let reloaded = passwords.clone();
        let warning = "keeping the proxy's passwords as they are";
        let reloading = files.reload_on_change(warning, move |_| {
            let digests = read(&path)?;
            tracing::info!(count = digests.len(), "reloaded the proxy's passwords");
            *reloaded.0.write() = digests;
            Ok(())
        });
        Ok((passwords, Box::pin(reloading)))
    }

    /// `lines` are what the file would hold.
    pub fn replace(&self, lines: &[u8]) -> anyhow::Result<()> {
        *self.0.write() = parse(lines)?;
        Ok(())
    }

    pub fn is_empty(&self) -> bool {
        self.0.read().is_empty()
    }

    pub fn accept(&self, password: &[u8]) -> bool {
        self.0.read().contains(&digest_of(password))
    }
}

fn digest_of(password: &[u8]) -> Digest {
    sha256(password).as_ref().to_vec()
}

fn read(path: &Path) -> anyhow::Result<Vec<Digest>> {
    let load = || {
        let mut bytes = Vec::new();
        File::open(path)?
            .take(MAX_FILE_BYTES as u64 + 1)
            .read_to_end(&mut bytes)?;
        parse(&bytes)
    };
    load().with_context(|| format!("--proxy-password-file {}", path.display()))
}

fn parse(bytes: &[u8]) -> anyhow::Result<Vec<Digest>> {
    ensure!(
        bytes.len() <= MAX_FILE_BYTES,
        "is larger than {MAX_FILE_BYTES} bytes"
    );
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    ensure!(!is_malformed && !text.contains('\0'), "is not UTF-8 text");
    let lines = text
        .split(['\r', '\n'])
        .map(str::trim)
        .filter(|line| !line.is_empty());
    let digests: Vec<Digest> = lines.map(|line| digest_of(line.as_bytes())).collect();
    ensure!(!digests.is_empty(), "holds no password");
    Ok(digests)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_as_people_save_it_gives_the_same_passwords() {
        let saved = parse("\u{feff}old \r\n\r\n\tnew".as_bytes()).unwrap();
        assert_eq!(saved, parse(b"old\nnew\n").unwrap());
        let passwords = Passwords(RwLock::new(saved));
        assert!(passwords.accept(b"old") && passwords.accept(b"new"));
        assert!(!passwords.accept(b"") && !passwords.accept(b"NEW"));
    }

    #[test]
    fn a_file_without_a_usable_password_is_refused() {
        for bytes in [&b" \r\n"[..], b"caf\xe9", &[b'a'; MAX_FILE_BYTES + 1]] {
            assert!(parse(bytes).is_err());
        }
    }
}
