//! The hub's end of one open tunnel.

use std::time::Duration;

use anyhow::ensure;
use bytes::Bytes;
use cluster_tracker::{ByteStream, ConnectorError, Reason};
use h2::{RecvStream, SendStream, client::SendRequest};
use http::{Request, Response};
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use crate::protocol::{
    messages::{CREDENTIALS_PATH, ClusterCredentials, dial_failure},
    streams::TunnelStream,
};

/// HTTP/2 needs an authority, which the agent ignores.
const AUTHORITY: &str = "kubernetes:443";
const MAX_ANSWER_BYTES: usize = 64 << 10;
const CREDENTIALS_TIME: Duration = Duration::from_mins(1);

pub struct Tunnel {
    requests: SendRequest<Bytes>,
    /// The digest of the join token that the agent's certificate goes back to.
    pub token_digest: String,
    /// Cancelling this closes the tunnel.
    pub close: CancellationToken,
}

impl Tunnel {
    pub fn new(requests: SendRequest<Bytes>, token_digest: String) -> Self {
        Self {
            requests,
            token_digest,
            close: CancellationToken::new(),
        }
    }

    pub async fn open_stream(&self) -> Result<Box<dyn ByteStream>, ConnectorError> {
        let request = Request::connect(AUTHORITY).body(());
        let request = request.expect("the authority is valid");
        let (response, sender) = self.send(request, false).await.map_err(|error| {
            let message = format!("tunnel: {error}");
            if error.is_reset() {
                ConnectorError::failed(Reason::ConnectionLost, &message)
            } else {
                // The tunnel is closing, and the next try finds out why.
                ConnectorError::unobserved(Reason::AgentDisconnected, &message)
            }
        })?;
        if response.status().is_success() {
            return Ok(Box::new(TunnelStream::new(sender, response.into_body())));
        }
        let answer = read(response.into_body()).await.unwrap_or_default();
        let failure = dial_failure::decode(&String::from_utf8_lossy(&answer));
        let message = format!(
            "tunnel: the agent cannot reach its API server: {}",
            failure.message
        );
        Err(ConnectorError::failed(failure.reason, &message))
    }

    /// The inner error is the agent's reason for having no credentials. After an outer error the
    /// tunnel is unusable.
    pub async fn credentials(&self) -> anyhow::Result<Result<ClusterCredentials, String>> {
        let asking = async {
            let request = Request::get(format!("https://{AUTHORITY}{CREDENTIALS_PATH}")).body(())?;
            let (response, _) = self.send(request, true).await?;
            let is_success = response.status().is_success();
            let answer = read(response.into_body()).await?;
            if !is_success {
                return Ok(Err(String::from_utf8_lossy(&answer).into_owned()));
            }
            // The parser's own message may quote a token.
            Ok(serde_json::from_slice(&answer).map_err(|_| "its answer cannot be read".into()))
        };
        timeout(CREDENTIALS_TIME, asking).await?
    }

    async fn send(
        &self,
        request: Request<()>,
        is_complete: bool,
    ) -> Result<(Response<RecvStream>, SendStream<Bytes>), h2::Error> {
        let mut requests = self.requests.clone().ready().await?;
        let (response, sender) = requests.send_request(request, is_complete)?;
        Ok((response.await?, sender))
    }
}

/// Releases no flow-control capacity, since the limit is smaller than a stream's window.
async fn read(mut body: RecvStream) -> anyhow::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(data) = body.data().await {
        bytes.extend_from_slice(&data?);
        ensure!(
            bytes.len() <= MAX_ANSWER_BYTES,
            "the agent's answer has more than {MAX_ANSWER_BYTES} bytes"
        );
    }
    Ok(bytes)
}
