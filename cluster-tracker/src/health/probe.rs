//! The requests that judge a cluster's health. They bypass the cluster's limits. The probe is
//! `/readyz`. Where that is 403 or 404, it is `/version` and a read from storage. A 200 that lacks
//! the API server's own header must be confirmed by `/version`, since a maintenance page gives one too.

use std::{sync::Arc, time::Duration};

use bytes::Bytes;
use http::{Request, Uri};
use jiff::Timestamp;
use serde_json::Value;

use crate::{
    Error, Reason, Stage,
    access::Issued,
    id::printable,
    transport::{Connection, Deadline, Exchange, Purpose, SendError, collect},
    verdict::Failure,
};

const MAX_ANSWER_BYTES: usize = 64 << 10;

/// Without a `resourceVersion`, the server reads this from its storage and not from its cache.
pub(crate) const STORED_OBJECT: &str = "/api/v1/namespaces/kube-system";

pub(crate) struct Probe<'a> {
    pub connection: &'a Arc<Connection>,
    pub issued: &'a Issued,
    pub timeout: Duration,
}

/// What a server says about itself, as far as the credentials may ask.
#[derive(Default)]
pub(super) struct ServerInfo {
    pub version: Option<String>,
    /// The UID of `kube-system`, which differs between any two clusters.
    pub uid: Option<String>,
}

pub(crate) struct Answer {
    path: &'static str,
    pub code: u16,
    /// Whether it has the header that kube-apiserver puts on every answer.
    pub has_audit_id: bool,
    /// Empty if it is too large.
    body: Bytes,
}

impl Answer {
    /// The checks that `/readyz` marks `[-]`.
    pub fn failed_checks(&self) -> Vec<String> {
        String::from_utf8_lossy(&self.body)
            .lines()
            .filter_map(|line| line.strip_prefix("[-]")?.split(' ').next())
            .take(10)
            .map(String::from)
            .collect()
    }
}

impl Probe<'_> {
    /// Asks `/readyz`; `/version` keeps answering while etcd is down, so it is only the fallback.
    pub(super) async fn ready(&self) -> Result<(), Failure> {
        let readyz = self.get("/readyz").await?;
        if readyz.code == 200 && readyz.has_audit_id {
            return Ok(());
        }
        if !matches!(readyz.code, 200 | 403 | 404) {
            return Err(self.failure(&readyz));
        }
        let fallback = self.get("/version").await?;
        let has_version = fallback.code == 200 && version(&fallback.body).is_some();
        // A maintenance page gives the same answer to every path.
        let says_ok = readyz.code == 200 && readyz.body.trim_ascii() == b"ok";
        if says_ok && (has_version || matches!(fallback.code, 403 | 404)) {
            return Ok(());
        }
        if has_version {
            // Any answer passes, since the credentials need not have the right to this read.
            return self.get(STORED_OBJECT).await.map(drop);
        }
        Err(self.failure(&fallback))
    }

    fn failure(&self, answer: &Answer) -> Failure {
        match answer.code {
            401 => self.rejection(),
            403 => Failure::new(
                Reason::Forbidden,
                "auth: the user may get neither /readyz nor /version; grant one",
            ),
            429 => Failure::new(Reason::Throttled, ""),
            200 => Failure::new(
                Reason::NotReady,
                "readiness: what answers is no API server, and may be a maintenance page; check \
                 the load balancer and the server URL",
            ),
            _ => unready(answer),
        }
    }

    /// The likeliest cause of a 401.
    fn rejection(&self) -> Failure {
        let has_passed = |time: &Timestamp| *time < Timestamp::now();
        let certificate_expiry = self
            .issued
            .certificate
            .as_ref()
            .and_then(|certificate| certificate.expires);
        if let Some(time) = certificate_expiry.filter(has_passed) {
            let message = format!("auth: the client certificate expired at {time}; renew it");
            return Failure::new(Reason::CertificateExpired, message).at(Stage::Auth);
        }
        let message = match self.issued.expires.filter(has_passed) {
            Some(time) => format!("auth: the token expired at {time}; renew it"),
            None => "auth: the API server rejects the credentials; replace them".into(),
        };
        Failure::new(Reason::Unauthorized, message)
    }

    pub(super) async fn server_info(&self, with_uid: bool) -> Result<ServerInfo, Failure> {
        let version = version(&self.get("/version").await?.body);
        let mut uid = None;
        if with_uid {
            let namespace = self
                .get("/api/v1/namespaces/kube-system?resourceVersion=0")
                .await?;
            uid = text_at(&namespace.body, "/metadata/uid");
        }
        Ok(ServerInfo { version, uid })
    }

    pub async fn get(&self, path: &'static str) -> Result<Answer, Failure> {
        let deadline = Deadline::new(self.timeout);
        let limit = self.timeout;
        match deadline.limit(self.exchange(path, &deadline)).await {
            Some(Ok(answer)) => Ok(answer),
            Some(Err(SendError::NoSocket(failure))) => Err(failure),
            Some(Err(SendError::NotTaken(error) | SendError::Failed(error))) => {
                let message = format!("probe: {error}; check the API server and the network");
                Err(Failure::new(Reason::ConnectionLost, message).at(Stage::Readiness))
            }
            None => {
                let message = format!(
                    "probe: no answer to {path} within {limit:?}; check the API server's load"
                );
                Err(Failure::timeout(Reason::Timeout, message, limit))
            }
        }
    }

    async fn exchange(&self, path: &'static str, deadline: &Deadline) -> Result<Answer, SendError> {
        let mut request = Request::new(Bytes::new());
        *request.uri_mut() = Uri::from_static(path);
        self.issued.sign(request.headers_mut());
        let exchange = Exchange {
            purpose: Purpose::Probe,
            deadline,
            fence: &|_| Ok(()),
        };
        let response = self.connection.send(request, &exchange).await?;
        let code = response.status().as_u16();
        let has_audit_id = response.headers().contains_key("audit-id");
        let body = match collect(response.into_body(), MAX_ANSWER_BYTES).await {
            Err(Error::TooLarge { .. }) => Bytes::new(),
            body => body.map_err(SendError::Failed)?,
        };
        Ok(Answer {
            path,
            code,
            has_audit_id,
            body,
        })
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

fn unready(answer: &Answer) -> Failure {
    let Answer { path, code, .. } = answer;
    let failed = answer.failed_checks();
    let advice = if failed.is_empty() {
        "check that the server URL leads to a running API server".into()
    } else {
        format!("failed checks: {}", printable(&failed.join(", ")))
    };
    let message = format!("readiness: {path} answered {code}; {advice}");
    Failure {
        draining: failed == ["shutdown"],
        ..Failure::new(Reason::NotReady, message)
    }
}
