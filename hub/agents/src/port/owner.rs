//! Passes an agent's tunnel to the replica that owns its cluster, whichever replica the agent has
//! reached.
//!
//! The owner's address is in its Lease (`clusterhub.dev/tunnel-url`). A replica that forwards a
//! tunnel asks the owner for streams when its own proxy needs them. It closes the forwarded
//! connection in order when the agent's end fails. So the owner can tell a lost site, which is an
//! outage, from a lost replica, which is unobserved time.

use std::{sync::Arc, time::Duration};

use tokio::{
    io::{AsyncWriteExt, copy, sink, split},
    time::{Instant, sleep, timeout},
};

use crate::{
    joined::{AgentConnector, Agents},
    protocol::{
        dial::HOLD_TIME,
        identity::AgentIdentity,
        messages::{Greeting, Reply},
        tls::Channel,
        wire::Heartbeats,
    },
};

const RETRY_TIME: Duration = Duration::from_millis(250);
/// How long the other end has to answer a close.
const CLOSE_TIME: Duration = Duration::from_secs(2);

pub enum Owner {
    ThisReplica(Arc<AgentConnector>, Heartbeats),
    /// Another replica has accepted the tunnel.
    Another(Box<Channel>, Heartbeats),
}

impl Owner {
    /// None unless this replica is ready for the agent's tunnel.
    pub fn here(agents: &Agents, agent: &AgentIdentity) -> Option<Self> {
        let tracked = agents
            .replica
            .fleet
            .directory
            .tracked(&agent.cluster.id())?;
        let connector = agents.connector(&agent.cluster.id())?;
        let heartbeats = Heartbeats::of(&tracked.settings());
        let is_expected = connector.expects(&agent.token_digest);
        is_expected.then_some(Self::ThisReplica(connector, heartbeats))
    }

    /// Waits through a handover, so that the agent is there as soon as its cluster has an owner.
    pub async fn find(agents: &Agents, agent: &AgentIdentity) -> Result<Self, Reply> {
        let deadline = Instant::now() + HOLD_TIME;
        let id = agent.cluster.id();
        let greeting = Greeting::Forward {
            agent: agent.clone(),
        };
        loop {
            if let Some(owner) = Self::here(agents, agent) {
                return Ok(owner);
            }
            let problem = match agents.replica.greet_owner(&id, &greeting).await {
                Ok((channel, Reply::Accepted { heartbeats })) => {
                    return Ok(Self::Another(Box::new(channel), heartbeats));
                }
                Ok(_) => "the cluster is being handed over".into(),
                Err(error) => error.to_string(),
            };
            if Instant::now() >= deadline {
                return Err(Reply::unavailable(problem));
            }
            sleep(RETRY_TIME).await;
        }
    }

    pub fn heartbeats(&self) -> Heartbeats {
        match self {
            Self::ThisReplica(_, heartbeats) | Self::Another(_, heartbeats) => *heartbeats,
        }
    }

    /// Runs the tunnel until it ends.
    pub async fn carry(self, channel: Box<Channel>, agent: AgentIdentity, via_replica: bool) {
        match self {
            Self::ThisReplica(connector, _) => {
                connector
                    .serve(channel, agent.token_digest, via_replica)
                    .await;
            }
            Self::Another(to_owner, _) => forward(channel, to_owner).await,
        }
    }
}

/// Closes the connection to the owner in order, however the agent's connection ends. So if it
/// breaks instead, the owner knows that this replica was lost.
async fn forward(to_agent: Box<Channel>, mut to_owner: Box<Channel>) {
    let (mut from_agent, mut for_agent) = split(to_agent);
    let (mut from_owner, mut for_owner) = split(&mut to_owner);
    tokio::select! {
        _ = copy(&mut from_agent, &mut for_owner) => {}
        _ = copy(&mut from_owner, &mut for_agent) => {}
    }
    drop((from_agent, for_agent));
    close(to_owner).await;
}

/// Reads on until the other end closes too. A socket that is dropped with unread bytes is reset, and
/// what it has sent last may then be lost.
pub async fn close(mut channel: Box<Channel>) {
    let closing = async {
        channel.shutdown().await?;
        copy(&mut channel, &mut sink()).await
    };
    // The connection is dropped whether or not the close finishes.
    let _ = timeout(CLOSE_TIME, closing).await;
}
