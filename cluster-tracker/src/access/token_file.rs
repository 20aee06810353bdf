//! A token that is read from its file for each probe.

use std::path::PathBuf;

use parking_lot::Mutex;

use super::{Issued, fields::read_credential};

pub(super) struct TokenFile {
    path: PathBuf,
    /// Used while the file is missing or empty, which happens while it is being replaced.
    last_good: Mutex<Option<Issued>>,
}

impl PartialEq for TokenFile {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

impl TokenFile {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            last_good: Mutex::default(),
        }
    }

    /// Adds the token to the other credentials.
    pub async fn issue(&self, others: Issued) -> Result<Issued, String> {
        let read = self.read(others).await;
        let mut last_good = self.last_good.lock();
        match read {
            Ok(issued) => Ok(last_good.insert(issued).clone()),
            Err(problem) => last_good.clone().ok_or(format!("tokenFile: {problem}")),
        }
    }

    async fn read(&self, mut issued: Issued) -> Result<Issued, String> {
        let path = self.path.clone();
        let read = tokio::task::spawn_blocking(move || read_credential(&path)).await;
        let bytes = read.map_err(|error| error.to_string()).flatten()?;
        let (token, _, _) = encoding_rs::UTF_8.decode(&bytes);
        issued.set_token(&token)?;
        Ok(issued)
    }
}
