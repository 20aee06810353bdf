//! The proxy's passwords, and the Secrets from which controllers take the proxy's URL.

use cluster_tracker::ObjectKey;
use clusterhub_core::{
    config::PasswordSecret,
    kubernetes::secret::{Data, random_bytes, text},
};
use futures::future::join_all;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use std::sync::Arc;
use tokio::sync::watch;

use super::kept::{Contents, Keeper, data};
use crate::proxy::Passwords;

const PASSWORDS_KEY: &str = "passwords";
/// The name that the files in `deploy/patches` use.
const URL_SECRET: &str = "clusterhub-proxy";
const URL_KEY: &str = "url";

pub async fn keep(keeper: Keeper, secret: PasswordSecret, passwords: Arc<Passwords>) {
    let (newest, followed) = watch::channel(String::new());
    let urls = secret.url_namespaces.iter().map(|namespace| {
        let url = Url {
            service: &secret.service,
            newest: followed.clone(),
        };
        keeper.keep(ObjectKey::new(namespace, URL_SECRET), url)
    });
    let key = ObjectKey::new(&keeper.namespace, &secret.name);
    tokio::join!(
        keeper.keep(key, Accepted { passwords, newest }),
        join_all(urls)
    );
}

struct Accepted {
    passwords: Arc<Passwords>,
    newest: watch::Sender<String>,
}

impl Contents for Accepted {
    fn changes(&self, stored: &Data) -> anyhow::Result<Option<Data>> {
        let is_missing = text(stored, PASSWORDS_KEY).is_empty();
        Ok(is_missing.then(|| data([(PASSWORDS_KEY, hex::encode(random_bytes()))])))
    }

    fn install(&mut self, stored: Data) -> anyhow::Result<()> {
        let lines = text(&stored, PASSWORDS_KEY);
        self.passwords.replace(lines.as_bytes())?;
        let first = lines.split(['\r', '\n']).next().unwrap_or_default();
        self.newest.send_replace(first.trim().into());
        Ok(())
    }
}

struct Url<'a> {
    service: &'a str,
    /// Empty until the passwords have been read.
    newest: watch::Receiver<String>,
}

impl Contents for Url<'_> {
    fn changes(&self, stored: &Data) -> anyhow::Result<Option<Data>> {
        let newest = self.newest.borrow();
        let password = utf8_percent_encode(&newest, NON_ALPHANUMERIC);
        let url = format!("http://clusterhub:{password}@{}", self.service);
        let stored = text(stored, URL_KEY);
        // Two hubs that wrote the same Secret would never stop.
        anyhow::ensure!(
            stored.is_empty() || stored.ends_with(&format!("@{}", self.service)),
            "it names another hub's proxy; delete it to use this one"
        );
        Ok((!newest.is_empty() && stored != url).then(|| data([(URL_KEY, url)])))
    }

    fn inputs(&mut self) -> Option<&mut watch::Receiver<String>> {
        Some(&mut self.newest)
    }
}
