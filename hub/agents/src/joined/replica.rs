//! What the connectors of one replica share, and how they reach the other replicas.

use std::{sync::Arc, time::Duration};

use anyhow::{Context, bail};
use cluster_tracker::{ByteStream, ClusterId, ConnectorError, Feed, Reason};
use clusterhub_core::{fleet::Fleet, replicas::Ownership};
use parking_lot::Mutex;
use tokio::{
    net::TcpStream,
    sync::watch,
    time::{Instant, timeout},
};

use super::authority::Authority;
use crate::protocol::{
    dial::{self, HubUrl},
    identity::ClusterRef,
    messages::{Greeting, Reply},
    tls::Channel,
};

/// A replica that takes longer has probably crashed, and another will soon own its clusters.
const PEER_DIAL_TIME: Duration = Duration::from_secs(3);

pub struct Replica {
    pub hub_name: String,
    pub fleet: Arc<Fleet>,
    pub ownership: Arc<Ownership>,
    /// None until the CA has been read from the management cluster.
    authority: watch::Sender<Option<Arc<Authority>>>,
    /// Names each cluster whose agent has supplied credentials, and every one when the CA changes.
    pub supplies: Feed<ClusterId>,
    last_late_return: Mutex<Instant>,
}

impl Replica {
    pub fn new(hub_name: &str, fleet: &Arc<Fleet>, ownership: &Arc<Ownership>) -> Arc<Self> {
        Arc::new(Self {
            hub_name: hub_name.into(),
            fleet: fleet.clone(),
            ownership: ownership.clone(),
            authority: watch::Sender::new(None),
            supplies: Feed::default(),
            last_late_return: Mutex::new(Instant::now()),
        })
    }

    pub fn authority(&self) -> Option<Arc<Authority>> {
        self.authority.borrow().clone()
    }

    pub fn set_authority(&self, authority: Authority) {
        self.authority.send_replace(Some(Arc::new(authority)));
    }

    pub async fn until_it_has_authority(&self) -> Arc<Authority> {
        let mut changes = self.authority.subscribe();
        loop {
            if let Some(authority) = self.authority() {
                return authority;
            }
            // This cannot fail, since `self` holds the sender.
            let _ = changes.changed().await;
        }
    }

    /// Notes that an agent which the hub had cut off is back, and needed more than one wait.
    pub fn note_late_return(&self) {
        *self.last_late_return.lock() = Instant::now();
    }

    pub fn last_late_return(&self) -> Instant {
        *self.last_late_return.lock()
    }

    /// Greets the other replica that owns a cluster.
    pub async fn greet_owner(
        &self,
        id: &ClusterId,
        greeting: &Greeting,
    ) -> anyhow::Result<(Channel, Reply)> {
        let owner = self.ownership.owner(id);
        let owner = owner.context("no replica has taken the cluster up yet")?;
        let Ok(url) = owner.tunnel_url.parse::<HubUrl>() else {
            bail!("the replica that has the cluster runs without --tunnel-listen");
        };
        let authority = self.authority().context("the hub has no CA yet")?;
        let dialling = async {
            let socket = TcpStream::connect((url.address().host(), url.address().port())).await?;
            socket.set_nodelay(true)?;
            dial::handshake(Box::new(socket), &url, &authority.connector).await
        };
        let dialled = timeout(PEER_DIAL_TIME, dialling).await;
        let mut channel = dialled
            .map_err(anyhow::Error::from)
            .flatten()
            .context("the replica that has the cluster does not answer")?;
        let reply = dial::greet(&mut channel, greeting).await?;
        Ok((channel, reply))
    }

    pub async fn open_at_owner(
        &self,
        cluster: &ClusterRef,
    ) -> Result<Box<dyn ByteStream>, ConnectorError> {
        let greeting = Greeting::Stream {
            cluster: cluster.clone(),
        };
        let problem = match self.greet_owner(&cluster.id(), &greeting).await {
            Ok((channel, Reply::Accepted { .. })) => return Ok(Box::new(channel)),
            Ok((_, Reply::NoStream { reason, message })) => {
                let reason = reason.parse().unwrap_or(Reason::ConnectFailed);
                return Err(ConnectorError::failed(reason, &message));
            }
            Ok(_) => "the cluster is being handed over".into(),
            Err(error) => error.to_string(),
        };
        let message = format!("tunnel: {problem}");
        Err(ConnectorError::unobserved(
            Reason::AgentDisconnected,
            &message,
        ))
    }
}
