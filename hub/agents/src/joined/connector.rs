//! Opens streams to one joined cluster, through its agent's tunnel or through the replica that has
//! it.
//!
//! To the library, a tunnel is one more way to get a byte stream. So TLS to the API server, probes,
//! limits and caches are the same code as for a socket.
//!
//! A connector lasts as long as the WorkloadCluster, while tunnels come and go. The agent's
//! credentials are kept only here, in memory.

use std::{sync::Arc, time::Duration};

use anyhow::Context;
use cluster_tracker::{
    Access, ByteStream, ClusterId, Connector, ConnectorError, Kubeconfig, Location, Reason, Trust,
};
use clusterhub_core::{
    fleet::directory::{ClusterSpec, NoAccess},
    kubernetes::token::TokenClaims,
};
use futures::future::BoxFuture;
use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{absence::Absence, open_tunnel::Tunnel, replica::Replica};
use crate::{
    protocol::{identity::ClusterRef, messages::ClusterCredentials, streams, tls::Channel},
    stored::server_url,
};

/// How often a tunnel checks whether new credentials are needed.
const CREDENTIALS_TICK: Duration = Duration::from_secs(5);

pub struct AgentConnector {
    pub cluster: ClusterRef,
    id: ClusterId,
    replica: Arc<Replica>,
    /// Held while the tracker is told of new credentials, so that no probe meets a tunnel without
    /// them.
    state: Mutex<State>,
}

struct State {
    /// The digest of the join token of the only agent that may connect. None before a join, and
    /// after a removal.
    token_digest: Option<String>,
    tunnel: Result<Arc<Tunnel>, Absence>,
    /// The last good credentials, or why there have been none.
    credentials: Result<Arc<Supplied>, String>,
}

/// An agent's credentials, once they have passed the checks for untrusted kubeconfigs.
pub struct Supplied {
    pub raw: ClusterCredentials,
    access: Access,
}

impl AgentConnector {
    pub fn new(cluster: ClusterRef, replica: Arc<Replica>) -> Arc<Self> {
        Arc::new(Self {
            id: cluster.id(),
            cluster,
            replica,
            state: Mutex::new(State {
                token_digest: None,
                tunnel: Err(Absence::Awaited(Instant::now())),
                credentials: Err(String::new()),
            }),
        })
    }

    /// Sets which agent may connect from now on, and closes the tunnel of any other.
    pub fn expect(&self, token_digest: Option<String>) {
        let mut state = self.state.lock();
        if state.token_digest != token_digest {
            state.token_digest = token_digest;
            state.credentials = Err(String::new());
            state.await_another_tunnel();
        }
    }

    pub fn expects(&self, token_digest: &str) -> bool {
        self.state.lock().token_digest.as_deref() == Some(token_digest)
    }

    /// Closes the tunnel, so that the agent finds the cluster's new owner.
    pub fn release(&self) {
        self.state.lock().await_another_tunnel();
    }

    pub fn credentials(&self) -> Option<Arc<Supplied>> {
        self.state.lock().credentials.clone().ok()
    }

    pub fn location(self: &Arc<Self>) -> Option<Location> {
        let kubeconfig = Kubeconfig::single(json!({"server": self.server()}), json!({}));
        let mut location = kubeconfig.location(None).ok()?;
        location.route = location.route.through(self.clone());
        Some(location)
    }

    /// Tracks the cluster here, with the access that its agent has supplied.
    pub fn track(self: &Arc<Self>, spec: ClusterSpec) {
        let directory = &self.replica.fleet.directory;
        let mut state = self.state.lock();
        if directory.tracked(&self.id).is_none() {
            state.await_another_tunnel();
        }
        let access = match &state.credentials {
            Ok(supplied) => Ok(supplied.access.clone()),
            // This access is never used, since no stream opens before there are credentials.
            Err(_) => self.access(json!({}), json!({})),
        };
        let access = access.map_err(|error| NoAccess {
            reason: Reason::InvalidCredentials,
            message: format!("{error:#}"),
        });
        let access = match state.token_digest {
            Some(_) => access.map(|access| access.through(self.clone())),
            None => spec.access,
        };
        directory.track(&self.id, ClusterSpec { access, ..spec });
    }

    /// Runs a tunnel until it ends.
    pub async fn serve(
        self: Arc<Self>,
        channel: Box<Channel>,
        token_digest: String,
        via_replica: bool,
    ) {
        let breakage = channel.get_ref().0.breakage();
        let Ok((requests, connection)) = streams::hub_end().handshake(channel).await else {
            return;
        };
        let tunnel = Arc::new(Tunnel::new(requests, token_digest));
        tokio::select! {
            ended = connection => tracing::debug!(cluster = %self.id, ?ended, "tunnel closed"),
            Err(error) = self.keep_credentials(&tunnel) => {
                tracing::debug!(cluster = %self.id, %error, "tunnel given up");
            }
            () = tunnel.close.cancelled() => {}
        }
        self.detach(&tunnel, via_replica && breakage.has_happened());
    }

    /// Asks the agent for credentials at once, after a third of the token's life, and while they do
    /// not work.
    async fn keep_credentials(self: &Arc<Self>, tunnel: &Arc<Tunnel>) -> anyhow::Result<()> {
        loop {
            let supplied = tunnel.credentials().await?.and_then(|raw| self.check(raw));
            let wait = supplied
                .as_ref()
                .map_or(Duration::ZERO, Supplied::time_to_renewal);
            let due = Instant::now() + wait;
            self.attach(tunnel, supplied)?;
            sleep(CREDENTIALS_TICK).await;
            while Instant::now() < due && !self.has_bad_credentials() {
                sleep(CREDENTIALS_TICK).await;
            }
        }
    }

    fn has_bad_credentials(&self) -> bool {
        let tracked = self.replica.fleet.directory.tracked(&self.id);
        let reason = tracked.map(|cluster| cluster.health().reason);
        matches!(reason, Some(Reason::Unauthorized | Reason::TlsFailed))
    }

    fn check(&self, raw: ClusterCredentials) -> Result<Supplied, String> {
        let cluster = json!({
            "certificate-authority-data": raw.authority,
            "tls-server-name": raw.server_name,
        });
        match self.access(cluster, json!({"token": raw.token})) {
            Ok(access) => Ok(Supplied { raw, access }),
            Err(error) => Err(error.to_string()),
        }
    }

    fn access(&self, mut cluster: Value, user: Value) -> anyhow::Result<Access> {
        cluster["server"] = self.server().into();
        Ok(Kubeconfig::single(cluster, user).access(None, Trust::untrusted())?)
    }

    fn server(&self) -> String {
        server_url(&self.replica.hub_name, &self.id)
    }

    /// Makes this the cluster's tunnel, in place of any other, and has the cluster probed.
    fn attach(
        self: &Arc<Self>,
        tunnel: &Arc<Tunnel>,
        supplied: Result<Supplied, String>,
    ) -> anyhow::Result<()> {
        let directory = &self.replica.fleet.directory;
        let mut state = self.state.lock();
        let counts = state.token_digest.as_ref() == Some(&tunnel.token_digest)
            && !tunnel.close.is_cancelled();
        let tracked = directory.tracked(&self.id).filter(|_| counts);
        let tracked = tracked.context("the cluster has changed hands")?;
        match std::mem::replace(&mut state.tunnel, Ok(tunnel.clone())) {
            Ok(earlier) if Arc::ptr_eq(&earlier, tunnel) => {}
            Ok(earlier) => earlier.close.cancel(),
            Err(absence) if absence.ends_late(Instant::now()) => self.replica.note_late_return(),
            Err(_) => {}
        }
        match supplied {
            Ok(supplied) => {
                directory.set_access(&self.id, supplied.access.through(self.clone()));
                state.credentials = Ok(Arc::new(supplied));
            }
            Err(problem) if state.credentials.is_err() => state.credentials = Err(problem),
            Err(_) => {}
        }
        drop(state);
        tracked.probe_now();
        directory.gaps.end(&self.id);
        self.replica.supplies.announce(&self.id);
        Ok(())
    }

    fn detach(&self, tunnel: &Arc<Tunnel>, is_lost_with_a_replica: bool) {
        let mut state = self.state.lock();
        if !state
            .tunnel
            .as_ref()
            .is_ok_and(|open| Arc::ptr_eq(open, tunnel))
        {
            return;
        }
        if is_lost_with_a_replica {
            state.tunnel = Err(Absence::Awaited(Instant::now()));
            self.replica.fleet.directory.gaps.begin(&self.id);
        } else {
            state.tunnel = Err(Absence::Left(Instant::now()));
        }
    }

    /// Opens a stream through this replica's own tunnel.
    pub async fn open_here(&self) -> Result<Box<dyn ByteStream>, ConnectorError> {
        self.usable_tunnel()?.open_stream().await
    }

    fn usable_tunnel(&self) -> Result<Arc<Tunnel>, ConnectorError> {
        let mut state = self.state.lock();
        let tunnel = match &mut state.tunnel {
            Ok(tunnel) => tunnel.clone(),
            // The hub has no CA, so no agent can connect. That is no fault of the site.
            Err(absence) if self.replica.authority().is_none() => {
                *absence = Absence::Awaited(Instant::now());
                return Err(absence.to_error());
            }
            Err(absence) => {
                *absence = absence.as_of(Instant::now(), self.replica.last_late_return());
                return Err(absence.to_error());
            }
        };
        match &state.credentials {
            Ok(_) => Ok(tunnel),
            Err(problem) => Err(ConnectorError::failed(
                Reason::InvalidCredentials,
                &format!("the agent has no credentials for the hub: {problem}"),
            )),
        }
    }
}

impl Connector for AgentConnector {
    fn open(&self) -> BoxFuture<'_, Result<Box<dyn ByteStream>, ConnectorError>> {
        if self.replica.ownership.owns(&self.id) {
            Box::pin(self.open_here())
        } else {
            Box::pin(self.replica.open_at_owner(&self.cluster))
        }
    }
}

impl State {
    fn await_another_tunnel(&mut self) {
        let awaited = Err(Absence::Awaited(Instant::now()));
        if let Ok(tunnel) = std::mem::replace(&mut self.tunnel, awaited) {
            tunnel.close.cancel();
        }
    }
}

impl Supplied {
    /// Uses the length of the token's life and not its dates, since the cluster's clock may be off.
    fn time_to_renewal(&self) -> Duration {
        const LONGEST: Duration = Duration::from_hours(24);
        let life = TokenClaims::of(&self.raw.token).map(|claims| claims.life().unsigned_abs());
        life.map_or(LONGEST, |life| LONGEST.min(life / 3))
    }
}
