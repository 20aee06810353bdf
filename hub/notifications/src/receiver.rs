//! Posts a message to the URL in `--notify-url-file`. That URL is a secret, so no error quotes it.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use axum::body::Body;
use base64::{Engine, engine::general_purpose::STANDARD};
use cluster_tracker::Authority;
use clusterhub_core::net::client::Client;
use http::{
    Request, StatusCode, Uri,
    header::{AUTHORIZATION, CONTENT_TYPE},
    request::Builder,
};
use percent_encoding::percent_decode_str;
use tokio::time::timeout;

use crate::record::Message;

pub const TIME_LIMIT: Duration = Duration::from_secs(10);

pub enum Answer {
    Taken,
    /// The receiver will never take this message, which must not hold up the next.
    Rejected(StatusCode),
    Failed(String),
}

pub struct Receiver {
    /// Read for each message, since a mounted Secret can change.
    url_file: PathBuf,
    client: Client,
}

impl Receiver {
    pub fn new(url_file: &Path) -> anyhow::Result<Self> {
        let receiver = Self {
            url_file: url_file.into(),
            client: Client::new(&Authority::System),
        };
        drop(receiver.request()?);
        Ok(receiver)
    }

    fn request(&self) -> anyhow::Result<Builder> {
        let read = || request_to(&std::fs::read(&self.url_file)?);
        read().with_context(|| format!("--notify-url-file {}", self.url_file.display()))
    }

    pub async fn post(&self, message: &Message) -> Answer {
        match self.exchange(message).await {
            Ok(status) if status.is_success() => Answer::Taken,
            Ok(
                status @ (StatusCode::BAD_REQUEST
                | StatusCode::PAYLOAD_TOO_LARGE
                | StatusCode::UNPROCESSABLE_ENTITY),
            ) => Answer::Rejected(status),
            Ok(status) => Answer::Failed(format!("the receiver answers {status}")),
            Err(error) => Answer::Failed(format!("{error:#}")),
        }
    }

    async fn exchange(&self, message: &Message) -> anyhow::Result<StatusCode> {
        let request = tokio::task::block_in_place(|| self.request())?
            .header(CONTENT_TYPE, "application/json")
            .header("Idempotency-Key", &message.id)
            .body(Body::from(message.body.to_string()))?;
        let answer = timeout(TIME_LIMIT, self.client.request(request)).await;
        Ok(answer
            .map_err(|_| anyhow!("no answer within {TIME_LIMIT:?}"))??
            .status())
    }
}

fn request_to(file: &[u8]) -> anyhow::Result<Builder> {
    const NO_URL: &str =
        "it must hold one URL that starts with https:// or http://, and nothing else";
    let (text, _, _) = encoding_rs::UTF_8.decode(file);
    let mut parts = text
        .trim()
        .parse::<Uri>()
        .ok()
        .context(NO_URL)?
        .into_parts();
    let scheme = parts.scheme.as_ref().map(|scheme| scheme.as_str());
    ensure!(matches!(scheme, Some("http" | "https")), NO_URL);
    let mut request = Request::post("/");
    let authority = parts.authority.clone().context(NO_URL)?;
    if let Some((login, host)) = authority.as_str().rsplit_once('@') {
        let login = Vec::from_iter(percent_decode_str(login));
        request = request.header(AUTHORIZATION, format!("Basic {}", STANDARD.encode(login)));
        parts.authority = host.parse().ok();
    }
    Ok(request.uri(Uri::from_parts(parts).ok().context(NO_URL)?))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_is_read_as_people_save_it_and_is_never_quoted() {
        let request =
            request_to("\u{feff}\r\nHTTPS://me:p%40ss@chat.test/hook?a=b \r\n\r\n".as_bytes())
                .unwrap();
        assert_eq!(request.uri_ref().unwrap(), "https://chat.test/hook?a=b");
        assert_eq!(
            request.headers_ref().unwrap()[AUTHORIZATION],
            "Basic bWU6cEBzcw=="
        );
        for bad in [
            "",
            "chat.test/secret",
            "ftp://chat.test/secret",
            "https://a/secret\nhttps://b",
        ] {
            let problem = format!("{:#}", request_to(bad.as_bytes()).unwrap_err());
            assert!(
                problem.contains("one URL") && !problem.contains("secret"),
                "{problem}"
            );
        }
    }
}
