//! Checks that a newer hub carries on with all that an earlier one has stored.

use std::path::Path;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::{Fleet, JOINED, REGISTERED, STORED, Snapshot, populate::JOBS};
use crate::{
    Hub,
    audit::Audited,
    compat::{
        migration::{
            assert_is_migrated, keys_a_digest, may_migrate, with_keyed_digests, without_migration,
        },
        objects::{self, Objects},
    },
    fixtures::{CONFIG_MAPS, SECRETS},
};

/// The hub in `registered`, the hub in `joined`, and the agent.
const ACCOUNTS: [&str; 3] = [
    "system:serviceaccount:kube-system:clusterhub",
    "system:serviceaccount:clusterhub-agent:clusterhub",
    "system:serviceaccount:clusterhub-agent:clusterhub-agent",
];

impl Fleet {
    /// Checks that this replica, which started at `started`, shows all that was stored before, and
    /// that nothing has been created, run, renewed or joined again.
    pub async fn assert_opens_whole(
        &self,
        replica: &str,
        hub: &Hub,
        before: &Snapshot,
        started: Timestamp,
    ) {
        self.until_settled(replica, hub).await;
        let after = objects::read(&self.api, &STORED).await;
        let [expected, found] = with_keyed_digests(&before.objects, &after);
        objects::assert_same(&lasting(&expected), &lasting(&found));
        assert_is_migrated(&after);
        for history in &before.histories {
            history.assert_is_given_by(hub).await;
        }
        let profiled = json!({"linkProfile": "shops", "expectedOffline": true});
        hub.cluster_shows(JOINED, profiled).await;

        let mut writes = self.server.audit(replica);
        writes.retain(|write| write.resource != "leases" && !write.uri.ends_with("/status"));
        for account in ACCOUNTS {
            writes.extend(self.server.audit(account));
        }
        // The agent asks for new tokens each time that it connects.
        let is_agents_token = |write: &Audited| {
            write.uri.contains("/clusterhub-agent/serviceaccounts/")
                && write.uri.ends_with("/token")
        };
        writes.retain(|write| write.is_write() && write.at >= started && !is_agents_token(write));
        writes.retain(|write| !may_migrate(write) && !keys_a_digest(write));
        assert!(writes.is_empty(), "{writes:#?}");
    }

    /// Checks that the packed source and the packed revision can still be delivered.
    pub async fn assert_repairs_and_undoes(&self, binary: &Path, hub: &Hub) {
        let api = &self.api;
        let login = format!("{SECRETS}/login");
        let stored = api.get(&login).await["data"].take();
        api.delete(&login).await;
        api.shows(&login, json!({"data": stored})).await;

        let runs = async || {
            let run = |job: &Value| json!([job["metadata"]["uid"], job["spec"], job["status"]]);
            Vec::from_iter(api.items(JOBS).await.iter().map(run))
        };
        let jobs = runs().await;
        self.command(binary, &["rollout", "undo", "addons"]).await;
        self.command(binary, &["rollout", "status", "addons"]).await;
        let prices = api.get(&format!("{CONFIG_MAPS}/prices")).await;
        assert_eq!(prices["data"]["value"], "old");
        hub.probes(REGISTERED, 4).await;
        assert_eq!(runs().await, jobs, "a Job has run again");
    }
}

/// The objects without what any new replica changes, and without the server's own version. Histories
/// are compared by what the hub reports of them.
fn lasting(objects: &Objects) -> Objects {
    let mut objects = without_migration(objects);
    objects.retain(|_, object| object["kind"] != "Lease");
    for object in objects.values_mut() {
        if object["kind"] == "WorkloadCluster" {
            object["metadata"]["managedFields"] = Value::Null;
            for field in ["replica", "history", "kubernetesVersion"] {
                object["status"][field] = Value::Null;
            }
        }
    }
    objects
}
