//! One connection to the agents' port: who it is from, and what it may ask for.
//!
//! Unauthenticated connections come in floods, so only the debug level logs them.

use std::sync::Arc;

use anyhow::{Context, ensure};
use cluster_tracker::ByteStream;
use clusterhub_core::net::{runtime::SeparateRuntime, waiting::PendingConnection};
use tokio::{io::copy_bidirectional_with_sizes, net::TcpStream, time::timeout};
use tokio_tungstenite::accept_async_with_config;

use super::{
    health_check,
    owner::{self, Owner},
    read_limit::{Greeted, LimitedReader},
};
use crate::{
    joined::{Agents, Authority},
    protocol::{
        dial::HANDSHAKE_TIME,
        identity::{AgentIdentity, ClusterRef, Peer},
        messages::{self, Greeting, Reply},
        streams::COPY_BUFFER_BYTES,
        tls::Channel,
        wire::{self, Heartbeats, Wire},
    },
};

/// The first byte of a TLS handshake.
const TLS_RECORD: u8 = 0x16;

/// What is done with a connection once its greeting has been checked.
enum Admission {
    /// The connection ends with this reply.
    Reply(Reply),
    Tunnel {
        agent: AgentIdentity,
        owner: Owner,
        via_replica: bool,
    },
    Stream {
        stream: Box<dyn ByteStream>,
        heartbeats: Heartbeats,
    },
}

pub async fn serve(
    agents: Arc<Agents>,
    handshakes: Arc<SeparateRuntime>,
    socket: TcpStream,
    slot: PendingConnection,
) {
    // Boxed, so that a tunnel does not carry the memory of its handshake for as long as it lasts.
    let (channel, outcome) = match Box::pin(admit(&agents, &handshakes, socket, slot)).await {
        Ok(admitted) => admitted,
        Err(error) => return tracing::debug!(%error, "dropped a connection to the agents' port"),
    };
    match outcome {
        Admission::Reply(_) => owner::close(channel).await,
        Admission::Tunnel {
            agent,
            owner,
            via_replica,
        } => owner.carry(channel, agent, via_replica).await,
        Admission::Stream { stream, .. } => relay(channel, stream).await,
    }
}

/// Everything up to and including the reply.
async fn admit(
    agents: &Agents,
    handshakes: &SeparateRuntime,
    mut socket: TcpStream,
    slot: PendingConnection,
) -> anyhow::Result<(Box<Channel>, Admission)> {
    let greeting = async {
        // Before the wait for the CA, which the hub makes only for the first join.
        let was_a_check = health_check::answer(&mut socket).await?;
        ensure!(!was_a_check, "it was a health check");
        let authority = agents.until_ready().await;
        let greeted = handshakes
            .spawn(handshake(authority.clone(), socket))
            .await??;
        Ok((authority, greeted))
    };
    let (authority, (mut channel, peer, greeting)) = tokio::select! {
        greeted = timeout(HANDSHAKE_TIME, greeting) => greeted??,
        () = slot.until_needed() => anyhow::bail!("it was too slow, while others waited"),
    };
    // A peer with a certificate has been admitted before, and may have to wait for a replica. So
    // only unauthenticated peers keep their slot.
    let _slot = (peer == Peer::Unauthenticated).then_some(slot);
    let outcome = judge(agents, &authority, peer, greeting).await;
    let outcome = outcome.unwrap_or_else(Admission::Reply);
    let heartbeats = match &outcome {
        Admission::Reply(reply) => {
            timeout(HANDSHAKE_TIME, messages::write(&mut channel, reply)).await??;
            return Ok((channel, outcome));
        }
        Admission::Tunnel { owner, .. } => owner.heartbeats(),
        Admission::Stream { heartbeats, .. } => *heartbeats,
    };
    let accepted = Reply::Accepted { heartbeats };
    timeout(HANDSHAKE_TIME, messages::write(&mut channel, &accepted)).await??;
    channel.get_mut().0.set_heartbeats(heartbeats);
    Ok((channel, outcome))
}

/// An ingress passes the WebSocket on in clear, and an agent that dials the port itself may wrap it
/// in TLS. One port serves both.
async fn handshake(
    authority: Arc<Authority>,
    socket: TcpStream,
) -> anyhow::Result<(Box<Channel>, Peer, Greeting)> {
    let mut first = [0];
    socket.peek(&mut first).await?;
    let greeted = Greeted::default();
    let (reader, writer) = socket.into_split();
    let socket = tokio::io::join(LimitedReader::new(reader, greeted.clone()), writer);
    let socket: Box<dyn ByteStream> = if first == [TLS_RECORD] {
        Box::new(authority.outer_acceptor.accept(socket).await?)
    } else {
        Box::new(socket)
    };
    let wire = Wire::new(accept_async_with_config(socket, Some(wire::config())).await?);
    let mut channel: Box<Channel> = Box::new(authority.acceptor.accept(wire).await?.into());
    let (_, session) = channel.get_ref();
    ensure!(session.alpn_protocol().is_some(), "it names no version");
    let peer = match session.peer_certificates().and_then(<[_]>::first) {
        Some(certificate) => Peer::named_by(certificate).context("its certificate names nobody")?,
        None => Peer::Unauthenticated,
    };
    let greeting = messages::read(&mut channel).await?;
    if peer != Peer::Unauthenticated {
        greeted.set();
    }
    Ok((channel, peer, greeting))
}

async fn judge(
    agents: &Agents,
    authority: &Authority,
    peer: Peer,
    greeting: Greeting,
) -> Result<Admission, Reply> {
    let enrolments = &agents.enrolments;
    match (peer, greeting) {
        (
            Peer::Unauthenticated,
            Greeting::Join {
                token,
                request,
                cluster_uid,
            },
        ) => {
            let reply = enrolments
                .join(authority, &token, &request, cluster_uid.as_deref())
                .await?;
            Ok(Admission::Reply(reply))
        }
        (Peer::Agent(agent), Greeting::Renew { request }) => {
            let reply = enrolments.renew(authority, &agent, &request).await?;
            Ok(Admission::Reply(reply))
        }
        (Peer::Agent(agent), Greeting::Tunnel) => {
            enrolments.verify(&agent).await?;
            Ok(Admission::Tunnel {
                owner: Owner::find(agents, &agent).await?,
                agent,
                via_replica: false,
            })
        }
        (Peer::Replica, Greeting::Forward { agent }) => Ok(Admission::Tunnel {
            owner: Owner::here(agents, &agent).ok_or_else(not_the_owner)?,
            agent,
            via_replica: true,
        }),
        (Peer::Replica, Greeting::Stream { cluster }) => open_stream(agents, &cluster).await,
        (_, Greeting::Unknown) => Err(Reply::refused(
            "the hub does not know this request; upgrade the hub",
        )),
        _ => Err(Reply::refused("this certificate does not allow that")),
    }
}

fn not_the_owner() -> Reply {
    Reply::unavailable("this replica does not have the cluster")
}

async fn open_stream(agents: &Agents, cluster: &ClusterRef) -> Result<Admission, Reply> {
    let tracked = agents.replica.fleet.directory.tracked(&cluster.id());
    let (connector, tracked) = agents
        .connector(&cluster.id())
        .zip(tracked)
        .ok_or_else(not_the_owner)?;
    match timeout(HANDSHAKE_TIME, connector.open_here()).await {
        Ok(Ok(stream)) => Ok(Admission::Stream {
            stream,
            heartbeats: Heartbeats::of(&tracked.settings()),
        }),
        Ok(Err(error)) => Err(Reply::NoStream {
            reason: error.reason().to_string(),
            message: error.to_string(),
        }),
        Err(_) => Err(Reply::unavailable("the agent does not answer")),
    }
}

async fn relay(mut channel: Box<Channel>, mut stream: Box<dyn ByteStream>) {
    let size = COPY_BUFFER_BYTES;
    // However the copy ends, dropping both sockets tells both ends.
    let _ = copy_bidirectional_with_sizes(&mut channel, &mut stream, size, size).await;
}
