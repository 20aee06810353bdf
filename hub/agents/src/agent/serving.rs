//! The agent's end of an open tunnel.

use std::sync::Arc;

use bytes::Bytes;
use h2::{RecvStream, server::SendResponse};
use http::{Method, Request, Response, StatusCode};
use tokio::{io::copy_bidirectional_with_sizes, task::JoinSet};

use super::own_cluster::OwnCluster;
use crate::protocol::{
    messages::{CREDENTIALS_PATH, dial_failure},
    streams::{self, COPY_BUFFER_BYTES, TunnelStream},
    tls::Channel,
};

/// Answers the hub until the tunnel ends, and returns the cause. The tunnel's streams end with it.
pub async fn serve(
    channel: Channel,
    own_cluster: &Arc<OwnCluster>,
    has_controllers: bool,
) -> String {
    let mut connection = match streams::agent_end().handshake(channel).await {
        Ok(connection) => connection,
        Err(error) => return error.to_string(),
    };
    let mut answers = JoinSet::new();
    loop {
        tokio::select! {
            next = connection.accept() => match next {
                Some(Ok((request, respond))) => {
                    answers.spawn(answer(own_cluster.clone(), has_controllers, request, respond));
                }
                Some(Err(error)) => return error.to_string(),
                None => return "the hub has closed it".into(),
            },
            Some(Ok(Err(error))) = answers.join_next() => tracing::debug!(%error, "stream cut"),
        }
    }
}

async fn answer(
    own_cluster: Arc<OwnCluster>,
    has_controllers: bool,
    request: Request<RecvStream>,
    respond: SendResponse<Bytes>,
) -> anyhow::Result<()> {
    if request.method() == Method::CONNECT {
        return carry(&own_cluster, request.into_body(), respond).await;
    }
    if request.uri().path() != CREDENTIALS_PATH {
        return reply(respond, StatusCode::NOT_FOUND, "upgrade the agent".into());
    }
    match own_cluster.credentials(has_controllers).await {
        Ok(credentials) => reply(
            respond,
            StatusCode::OK,
            serde_json::to_string(&credentials)?,
        ),
        Err(error) => reply(respond, StatusCode::BAD_GATEWAY, format!("{error:#}")),
    }
}

/// Whichever address the hub names, the stream leads to the cluster's own API server.
async fn carry(
    own_cluster: &OwnCluster,
    received: RecvStream,
    mut respond: SendResponse<Bytes>,
) -> anyhow::Result<()> {
    let mut server = match own_cluster.dialer.connect().await {
        Ok(server) => server,
        Err(outage) => {
            return reply(
                respond,
                StatusCode::BAD_GATEWAY,
                dial_failure::encode(&outage),
            );
        }
    };
    let sender = respond.send_response(Response::new(()), false)?;
    let mut stream = TunnelStream::new(sender, received);
    let size = COPY_BUFFER_BYTES;
    copy_bidirectional_with_sizes(&mut stream, &mut server, size, size).await?;
    Ok(())
}

fn reply(mut respond: SendResponse<Bytes>, status: StatusCode, body: String) -> anyhow::Result<()> {
    let response = Response::builder().status(status).body(())?;
    let mut sender = respond.send_response(response, false)?;
    Ok(sender.send_data(body.into(), true)?)
}
