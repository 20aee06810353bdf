//! What the two ends say before any stream is opened, and the credentials that an agent supplies.
//!
//! Each message is JSON behind a length of two bytes. Agents and hubs of different releases meet, so
//! a reader ignores unknown fields, and a new field must be optional. Any other change needs a new
//! entry in [`VERSIONS`](super::tls::VERSIONS).

use anyhow::{Context, ensure};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};

use super::{
    identity::{AgentIdentity, ClusterRef},
    wire::Heartbeats,
};

const MAX_MESSAGE_BYTES: usize = 8 << 10;
/// Where the hub asks for [`ClusterCredentials`], within a tunnel.
pub const CREDENTIALS_PATH: &str = "/credentials";

/// The first message, from the end that has dialled.
#[derive(Deserialize, Serialize)]
#[serde(tag = "kind")]
pub enum Greeting {
    Join {
        token: String,
        /// A certificate signing request, in PEM.
        request: String,
        /// The UID of `kube-system` in the agent's cluster, if it can read that.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        cluster_uid: Option<String>,
    },
    /// An agent asks for a certificate for a new key.
    Renew { request: String },
    /// An agent offers its tunnel.
    Tunnel,
    /// A replica passes an agent's tunnel on to the cluster's owner.
    Forward { agent: AgentIdentity },
    /// A replica asks a cluster's owner for one stream to that cluster.
    Stream { cluster: ClusterRef },
    #[serde(other)]
    Unknown,
}

#[derive(Debug, PartialEq, Deserialize, Serialize)]
#[serde(tag = "kind")]
pub enum Reply {
    Certificate {
        pem: String,
    },
    /// The connection carries the tunnel or the stream from now on.
    Accepted {
        heartbeats: Heartbeats,
    },
    /// Asking again soon may help.
    Unavailable {
        message: String,
    },
    /// Only a person can fix the cause.
    Refused {
        message: String,
    },
    /// The cluster's owner could not open the stream.
    NoStream {
        reason: String,
        message: String,
    },
}

impl Reply {
    pub fn unavailable(message: impl Into<String>) -> Self {
        Self::Unavailable {
            message: message.into(),
        }
    }

    pub fn refused(message: impl Into<String>) -> Self {
        Self::Refused {
            message: message.into(),
        }
    }
}

/// All that the hub takes from an agent. This is not a kubeconfig, so it can name no file or
/// command.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct ClusterCredentials {
    /// The API server's CA, as PEM in base64. None if a public CA vouches for it.
    pub authority: Option<String>,
    /// A name or an address that the API server's certificate is valid for.
    pub server_name: String,
    pub token: String,
    /// The token of the opt-in account for other controllers.
    pub controllers_token: Option<String>,
}

/// The body with which an agent refuses a stream. In version 1 it is `REASON: MESSAGE`.
pub mod dial_failure {
    use cluster_tracker::{NetworkFailure, Reason};

    pub fn encode(failure: &NetworkFailure) -> String {
        format!("{}: {}", failure.reason, failure.message)
    }

    /// An agent may choose only among the reasons of a failed dial.
    pub fn decode(body: &str) -> NetworkFailure {
        let (reason, message) = body.split_once(": ").unwrap_or(("", body));
        let reason = reason
            .parse::<Reason>()
            .ok()
            .filter(|reason| reason.is_network());
        NetworkFailure::new(reason.unwrap_or(Reason::ConnectFailed), message)
    }
}

pub async fn write(
    stream: &mut (impl AsyncWrite + Unpin),
    message: &impl Serialize,
) -> anyhow::Result<()> {
    let json = serde_json::to_vec(message)?;
    let length = u16::try_from(json.len())?.to_be_bytes();
    stream.write_all(&[&length[..], &json].concat()).await?;
    Ok(stream.flush().await?)
}

pub async fn read<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> anyhow::Result<T> {
    let length = usize::from(stream.read_u16().await?);
    ensure!(
        length <= MAX_MESSAGE_BYTES,
        "a message may have {MAX_MESSAGE_BYTES} bytes"
    );
    let mut json = vec![0; length];
    stream.read_exact(&mut json).await?;
    // The parser's own message may quote a token.
    let message = serde_json::from_slice(&json).ok();
    message.context("the message is not one of the tunnel protocol")
}

#[cfg(test)]
mod tests {
    use cluster_tracker::Settings;
    use serde_json::{Value, json};

    use super::*;

    async fn received<T: DeserializeOwned>(sent: &Value) -> anyhow::Result<T> {
        let mut bytes = Vec::new();
        write(&mut bytes, sent).await?;
        read(&mut bytes.as_slice()).await
    }

    #[tokio::test]
    async fn version_1_keeps_its_form() {
        let cluster = json!({"namespace": "n", "name": "a", "uid": "u"});
        for greeting in [
            json!({"kind": "Join", "token": "t", "request": "r"}),
            json!({"kind": "Renew", "request": "r"}),
            json!({"kind": "Tunnel"}),
            json!({"kind": "Forward", "agent": {"cluster": cluster, "token_digest": "d"}}),
            json!({"kind": "Stream", "cluster": cluster}),
        ] {
            assert_eq!(
                json!(received::<Greeting>(&greeting).await.unwrap()),
                greeting
            );
        }
        let heartbeats = Heartbeats::of(&Settings::default());
        assert_eq!(
            json!(Reply::Accepted { heartbeats }),
            json!({
                "kind": "Accepted",
                "heartbeats": {"sendAfterMillis": 7000, "giveUpAfterMillis": 15000},
            })
        );
    }

    #[tokio::test]
    async fn a_later_release_may_add_fields_and_greetings() {
        let with_a_field = received(&json!({"kind": "Tunnel", "zone": 3})).await;
        assert!(matches!(with_a_field, Ok(Greeting::Tunnel)));
        let of_a_new_kind = received(&json!({"kind": "Migrate", "to": "x"})).await;
        assert!(matches!(of_a_new_kind, Ok(Greeting::Unknown)));
    }

    #[tokio::test]
    async fn a_message_past_the_limit_is_refused_before_it_is_read() {
        let error = read::<Greeting>(&mut &[0xff, 0xff][..])
            .await
            .err()
            .unwrap();
        assert_eq!(error.to_string(), "a message may have 8192 bytes");
    }
}
