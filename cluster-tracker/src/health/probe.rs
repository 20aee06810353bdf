//! The requests that judge a cluster. They bypass its limits.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::Request;
use jiff::Timestamp;
use serde_json::Value;

use super::{Failure, Reason};
use crate::{
    Error,
    access::Issued,
    id::printable,
    transport::{Link, collect},
};

pub(super) struct Probe<'a> {
    pub link: &'a Arc<Link>,
    pub issued: &'a Issued,
    pub timeout: Duration,
}

/// What a server says about itself, as far as the credentials may ask.
#[derive(Default)]
pub(super) struct Identity {
    pub version: Option<String>,
    /// The UID of `kube-system`, which differs between any two clusters.
    pub uid: Option<String>,
}

impl Probe<'_> {
    /// Asks `/readyz`; `/version` keeps answering while etcd is down, so it is only the fallback.
    pub async fn ready(&self) -> Result<(), Failure> {
        let mut path = "/readyz";
        let (mut code, mut body) = self.get("/readyz").await?;
        if matches!(code, 403 | 404) {
            path = "/version";
            (code, body) = self.get("/version").await?;
        }
        let expired = |time: Option<Timestamp>| time.filter(|time| *time < Timestamp::now());
        let certificate_expiry = self
            .issued
            .certificate
            .as_ref()
            .and_then(|certificate| certificate.expires);
        let (reason, message) = match (
            code,
            expired(certificate_expiry),
            expired(self.issued.expires),
        ) {
            (200, ..) if path == "/readyz" || version(&body).is_some() => return Ok(()),
            (401, Some(time), _) => (
                Reason::CertificateExpired,
                format!("auth: the client certificate expired at {time}; renew it"),
            ),
            (401, _, Some(time)) => (
                Reason::Unauthorized,
                format!("auth: the token expired at {time}; renew it"),
            ),
            (401, ..) => (
                Reason::Unauthorized,
                "auth: the API server rejects the credentials; replace them".into(),
            ),
            (403, ..) => (
                Reason::Forbidden,
                "auth: the user may get neither /readyz nor /version; grant one".into(),
            ),
            (429, ..) => (Reason::Throttled, String::new()),
            _ => (
                Reason::NotReady,
                format!("readiness: {path} answered {code}; {}", advice(&body)),
            ),
        };
        Err(Failure::new(reason, message))
    }

    pub async fn identity(&self, with_uid: bool) -> Result<Identity, Failure> {
        let version = version(&self.get("/version").await?.1);
        let namespace = if with_uid {
            self.get("/api/v1/namespaces/kube-system?resourceVersion=0")
                .await?
                .1
        } else {
            Bytes::new()
        };
        Ok(Identity {
            version,
            uid: text_at(&namespace, "/metadata/uid"),
        })
    }

    async fn get(&self, path: &str) -> Result<(u16, Bytes), Failure> {
        let exchange = async {
            let mut request = Request::get(path).body(Bytes::new())?;
            self.issued.sign(request.headers_mut());
            let response = self.link.send_probe(request).await?;
            let code = response.status().as_u16();
            match collect(response.into_body(), 64 << 10).await {
                Err(Error::TooLarge(..)) => Ok((code, Bytes::new())),
                body => Ok::<_, Error>((code, body?)),
            }
        };
        let limit = self.timeout;
        match tokio::time::timeout(limit, exchange).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(error)) => {
                let message = format!("probe: {error}; check the API server and the network");
                Err(Failure::new(Reason::ConnectionLost, message))
            }
            Err(_) => {
                let message = format!(
                    "probe: no answer to {path} within {limit:?}; check the API server's load"
                );
                Err(Failure::timeout(Reason::Timeout, message, limit))
            }
        }
    }
}

fn text_at(body: &[u8], pointer: &str) -> Option<String> {
    let text = printable(
        serde_json::from_slice::<Value>(body)
            .ok()?
            .pointer(pointer)?
            .as_str()?,
    );
    Some(text.chars().take(64).collect())
}

fn version(body: &[u8]) -> Option<String> {
    text_at(body, "/gitVersion")
}

/// Names the checks that `/readyz` marks `[-]`.
fn advice(body: &[u8]) -> String {
    let body = String::from_utf8_lossy(body);
    let failed = body
        .lines()
        .filter_map(|line| line.strip_prefix("[-]")?.split(' ').next());
    match failed.take(10).collect::<Vec<_>>().join(", ") {
        checks if checks.is_empty() => {
            "check that the server URL leads to a running API server".into()
        }
        checks => format!("failed checks: {}", printable(&checks)),
    }
}
