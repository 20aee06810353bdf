//! The Leases in the management cluster.

use std::{collections::BTreeMap, time::Duration};

use cluster_tracker::{Cache, Cluster, ClusterId, Error, ObjectKey, Projection, Source};
use http::Method;
use k8s_openapi::{
    List,
    api::coordination::v1::{Lease, LeaseSpec},
    apimachinery::pkg::apis::meta::v1::{DeleteOptions, MicroTime, ObjectMeta, Preconditions},
};
use kube::{ResourceExt, core::Expression};
use serde::{Deserialize, de::IgnoredAny};

use super::protocol::{HandoverState, LeaseState, Members, Reach};
use crate::{
    config::ElectionConfig,
    kubernetes::{marks, requests},
    management::Management,
};

const MEMBERS: &str = "clusterhub.dev/replicas";
const CONNECTED_FOR: &str = "clusterhub.dev/connected-for";
const LEAVING: &str = "clusterhub.dev/leaving";
const CANNOT_REACH: &str = "clusterhub.dev/cannot-reach";
const REACHES: &str = "clusterhub.dev/reaches";
const URL: &str = "clusterhub.dev/url";
const GATEWAY_URL: &str = "clusterhub.dev/gateway-url";
const TUNNEL_URL: &str = "clusterhub.dev/tunnel-url";
const FINGERPRINT: &str = "clusterhub.dev/certificate-sha256";

/// How to reach a replica.
#[derive(Clone, PartialEq)]
pub struct Contact {
    pub replica: String,
    pub url: String,
    /// Empty if it has no gateway.
    pub gateway_url: String,
    /// Empty if it accepts no agents.
    pub tunnel_url: String,
    /// The SHA-256 of the replica's serving certificate; empty without TLS.
    pub fingerprint: String,
}

#[derive(PartialEq, Deserialize)]
pub(super) struct WatchedLease(Lease);

impl Projection for WatchedLease {}

impl WatchedLease {
    fn annotation(&self, key: &str) -> String {
        self.0.annotations().get(key).cloned().unwrap_or_default()
    }

    fn names(&self, key: &str) -> Members {
        let names = self.annotation(key);
        names.split_terminator(',').map(Into::into).collect()
    }

    fn clusters(&self, key: &str) -> Vec<ClusterId> {
        let id = |text: &String| {
            let (namespace, name) = text.split_once('/')?;
            Some(ClusterId::new(namespace, name))
        };
        self.names(key).iter().filter_map(id).collect()
    }

    pub fn renewed(&self) -> Option<&MicroTime> {
        self.0.spec.as_ref()?.renew_time.as_ref()
    }

    pub fn state(&self) -> LeaseState {
        let seconds = self
            .0
            .spec
            .as_ref()
            .and_then(|spec| spec.lease_duration_seconds);
        LeaseState {
            name: self.0.name_any(),
            version: self.0.resource_version().unwrap_or_default(),
            member_list: self.names(MEMBERS),
            handover_state: HandoverState {
                leaving: self.annotation(LEAVING) == "true",
                connected_for: self.names(CONNECTED_FOR),
                reach: Reach {
                    cannot_reach: self.clusters(CANNOT_REACH),
                    reaches: self.clusters(REACHES),
                },
            },
            duration: Duration::from_secs(seconds.unwrap_or(0).unsigned_abs().into()),
        }
    }

    pub fn contact(&self) -> Contact {
        let holder = self
            .0
            .spec
            .as_ref()
            .and_then(|spec| spec.holder_identity.clone());
        Contact {
            replica: holder.unwrap_or_default(),
            url: self.annotation(URL),
            gateway_url: self.annotation(GATEWAY_URL),
            tunnel_url: self.annotation(TUNNEL_URL),
            fingerprint: self.annotation(FINGERPRINT),
        }
    }
}

/// One hub's Leases, as one of its replicas uses them.
pub struct Leases {
    /// The name is new with each process, so that no process inherits a share.
    pub(super) own_name: String,
    cluster: Cluster,
    namespace: String,
    hub: String,
    duration: Duration,
    own_contact: Box<dyn Fn() -> Contact + Send + Sync>,
}

impl Leases {
    /// `own_contact` is called at each renewal, since the certificate can change.
    pub fn new(
        management: &Management,
        config: &ElectionConfig,
        own_contact: impl Fn() -> Contact + Send + Sync + 'static,
    ) -> Self {
        let hub = management.hub_name.clone();
        let replica = own_contact().replica;
        let this_process = format!(
            "{replica} {} {}",
            std::process::id(),
            jiff::Timestamp::now()
        );
        Self {
            own_name: format!(
                "{hub}-{}-{}",
                marks::slug(&replica, 63),
                marks::digest(this_process, 8)
            ),
            cluster: management.connections.dedicated("leases"),
            namespace: management.lease_namespace.clone(),
            hub,
            duration: config.timings.lease,
            own_contact: Box::new(own_contact),
        }
    }

    fn source(&self) -> Source {
        let ours = Expression::Equal(marks::HUB.into(), self.hub.clone());
        Source::of::<Lease>().within(&self.namespace).labelled(ours)
    }

    /// The path of one Lease, or of all if the name is empty.
    fn path(&self, name: &str) -> String {
        self.source().path(&ObjectKey::new(&self.namespace, name))
    }

    fn own_lease(&self, member_list: &Members, handover_state: &HandoverState) -> Lease {
        let contact = (self.own_contact)();
        let joined =
            |ids: &[ClusterId]| Vec::from_iter(ids.iter().map(ClusterId::to_string)).join(",");
        let mut annotations = BTreeMap::from([
            (
                CANNOT_REACH.into(),
                joined(&handover_state.reach.cannot_reach),
            ),
            (REACHES.into(), joined(&handover_state.reach.reaches)),
            (MEMBERS.into(), member_list.join(",")),
            (CONNECTED_FOR.into(), handover_state.connected_for.join(",")),
            (LEAVING.into(), handover_state.leaving.to_string()),
            (URL.into(), contact.url),
            (FINGERPRINT.into(), contact.fingerprint),
        ]);
        for (key, url) in [
            (GATEWAY_URL, contact.gateway_url),
            (TUNNEL_URL, contact.tunnel_url),
        ] {
            if !url.is_empty() {
                annotations.insert(key.into(), url);
            }
        }
        Lease {
            metadata: ObjectMeta {
                namespace: Some(self.namespace.clone()),
                name: Some(self.own_name.clone()),
                labels: Some([(marks::HUB.into(), self.hub.clone())].into()),
                annotations: Some(annotations),
                ..ObjectMeta::default()
            },
            spec: Some(LeaseSpec {
                holder_identity: Some(contact.replica),
                lease_duration_seconds: Some(self.duration.as_secs_f64().ceil() as i32),
                renew_time: Some(MicroTime(jiff::Timestamp::now())),
                ..LeaseSpec::default()
            }),
        }
    }

    pub(super) async fn connected(&self) {
        // This fails only if the connection is removed, which it never is.
        let _ = self.cluster.available().await;
    }

    pub(super) fn watch(
        &self,
        on_change: impl Fn() + Send + Sync + 'static,
    ) -> Cache<WatchedLease> {
        self.cluster.watch(self.source(), move |_| on_change())
    }

    pub(super) async fn create(&self, handover_state: &HandoverState) -> Result<(), Error> {
        requests::create(
            &self.cluster,
            &self.own_lease(&Members::new(), handover_state),
        )
        .await?;
        Ok(())
    }

    /// Returns the new resourceVersion. The write is a patch, because an update would create a
    /// Lease that someone has deleted.
    pub(super) async fn renew(
        &self,
        version: &str,
        member_list: &Members,
        handover_state: &HandoverState,
    ) -> Result<String, Error> {
        let mut patch = self.own_lease(member_list, handover_state);
        patch.metadata.resource_version = Some(version.into());
        let renewed: Lease = requests::send(
            &self.cluster,
            Method::PATCH,
            &self.path(&self.own_name),
            &patch,
        )
        .await?;
        Ok(renewed.resource_version().unwrap_or_default())
    }

    /// A consistent read, sorted by name.
    pub(super) async fn list(&self) -> Result<Vec<LeaseState>, Error> {
        let path = format!(
            "{}?labelSelector={}%3D{}",
            self.path(""),
            marks::HUB,
            self.hub
        );
        let list: List<Lease> = requests::get(&self.cluster, &path).await?;
        let mut leases: Vec<LeaseState> = list
            .items
            .into_iter()
            .map(|lease| WatchedLease(lease).state())
            .collect();
        leases.sort_by(|one, other| one.name.cmp(&other.name));
        Ok(leases)
    }

    pub(super) async fn delete(&self, name: &str, version: Option<&str>) -> Result<(), Error> {
        let options = DeleteOptions {
            preconditions: Some(Preconditions {
                resource_version: version.map(Into::into),
                uid: None,
            }),
            ..DeleteOptions::default()
        };
        let deleted =
            requests::send::<IgnoredAny>(&self.cluster, Method::DELETE, &self.path(name), &options)
                .await;
        match deleted {
            Err(error) if error.code() != Some(404) => Err(error),
            _ => Ok(()),
        }
    }
}
