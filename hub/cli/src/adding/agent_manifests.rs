//! What `clusterhub join` prints.

use std::collections::BTreeSet;

use cluster_tracker::ObjectKey;
use clusterhub_agents::{
    protocol::{dial::HubUrl, identity::JoinToken},
    stored::{AGENT_NAME, CONTROLLERS_ACCOUNT, HUB_ACCOUNT, agent_secret},
};
use clusterhub_core::workload_cluster::USUAL_SYSTEM_NAMESPACE;
use serde_json::{Value, json};

use super::accounts::{
    BASE_ROLE, Rights, binding_name, bindings_in, cluster_binding, metadata, namespace, own_role,
    service_account, token_rule,
};

/// Annotation on the agent's pod, so that a new token restarts it.
const JOIN_DIGEST: &str = "clusterhub.dev/join-sha256";

pub struct AgentManifests<'a> {
    pub namespace: &'a str,
    pub system_namespace: Option<&'a str>,
    pub image: &'a str,
    pub pull_secret: Option<&'a str>,
    pub hub_url: &'a HubUrl,
    pub proxy_url: Option<&'a str>,
    /// The hub's CA in PEM.
    pub authority: &'a str,
    pub token: &'a JoinToken,
    pub rights: &'a Rights,
    pub has_controllers: bool,
    pub controllers_role: Option<&'a str>,
}

impl AgentManifests<'_> {
    /// In the order in which to apply them.
    pub fn objects(&self) -> anyhow::Result<Vec<Value>> {
        let mut objects = vec![namespace(self.namespace)];
        let is_missing = |name: &&str| ![self.namespace, USUAL_SYSTEM_NAMESPACE].contains(name);
        objects.extend(self.system_namespace.filter(is_missing).map(namespace));
        objects.extend(self.rights.objects(&self.key(HUB_ACCOUNT))?);
        let mut accounts = vec![HUB_ACCOUNT];
        if self.has_controllers {
            let account = self.key(CONTROLLERS_ACCOUNT);
            accounts.push(CONTROLLERS_ACCOUNT);
            objects.push(service_account(&account));
            objects.extend(
                self.controllers_role
                    .map(|role| cluster_binding(&account, role)),
            );
        }
        let own_secret = json!({
            "apiGroups": [""],
            "resources": ["secrets"],
            "resourceNames": [AGENT_NAME],
            "verbs": ["get", "patch"],
        });
        let agent = self.key(AGENT_NAME);
        objects.push(service_account(&agent));
        // The agent tells the hub which cluster it is in, by the UID of `kube-system`.
        objects.push(cluster_binding(&agent, BASE_ROLE));
        objects.extend(own_role(&agent, &[own_secret, token_rule(&accounts)]));
        objects.extend([priority_class(), self.secret(), self.deployment()]);
        Ok(objects)
    }

    /// The `granted` bindings that are not among these `objects`. Without `--controllers-role`, the
    /// binding of other controllers is meant to stay.
    pub fn left_over(&self, objects: &[Value], granted: &BTreeSet<&str>) -> Vec<String> {
        let asked = BTreeSet::from_iter(bindings_in(objects));
        let of_controllers = binding_name(&self.key(CONTROLLERS_ACCOUNT), "");
        let stays = |name: &str| {
            self.has_controllers
                && self.controllers_role.is_none()
                && name.starts_with(&of_controllers)
        };
        let dropped = granted.difference(&asked).filter(|name| !stays(name));
        dropped.map(|name| (*name).to_owned()).collect()
    }

    fn key(&self, name: &str) -> ObjectKey {
        ObjectKey::new(self.namespace, name)
    }

    /// Every setting is there, even if blank, since applying `stringData` removes no key.
    fn secret(&self) -> Value {
        json!({
            "apiVersion": "v1",
            "kind": "Secret",
            "metadata": metadata(&self.key(AGENT_NAME)),
            "stringData": {
                agent_secret::HUB_URL: self.hub_url.to_string(),
                agent_secret::HUB_AUTHORITY: self.authority,
                agent_secret::PROXY_URL: self.proxy_url.unwrap_or_default(),
                agent_secret::TOKEN: self.token.to_string(),
                agent_secret::HAS_CONTROLLERS: self.has_controllers.to_string(),
            },
        })
    }

    fn deployment(&self) -> Value {
        let labels = json!({"app.kubernetes.io/name": AGENT_NAME});
        let container = json!({
            "name": "agent",
            "image": self.image,
            "args": ["agent", format!("--agent-namespace={}", self.namespace)],
            // By default the agent would have a thread for each core of the node.
            "env": [{"name": "TOKIO_WORKER_THREADS", "value": "1"}],
            "resources": {
                "requests": {"cpu": "10m", "memory": "32Mi"},
                "limits": {"memory": "256Mi"},
            },
            "securityContext": {
                "allowPrivilegeEscalation": false,
                "readOnlyRootFilesystem": true,
                "capabilities": {"drop": ["ALL"]},
            },
        });
        // Kubernetes would leave the pod on a failed node for five minutes.
        let failed_node = |key: &str| json!({"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 30});
        let tolerations = json!([
            failed_node("node.kubernetes.io/not-ready"),
            failed_node("node.kubernetes.io/unreachable"),
            {"key": "node-role.kubernetes.io/control-plane", "operator": "Exists", "effect": "NoSchedule"},
            {"key": "CriticalAddonsOnly", "operator": "Exists"},
        ]);
        let mut pod = json!({
            "metadata": {
                "labels": labels,
                "annotations": {JOIN_DIGEST: self.token.identity().token_digest},
            },
            "spec": {
                "serviceAccountName": AGENT_NAME,
                "securityContext": {
                    "runAsNonRoot": true,
                    "seccompProfile": {"type": "RuntimeDefault"},
                },
                "priorityClassName": AGENT_NAME,
                "tolerations": tolerations,
                "containers": [container],
            },
        });
        if let Some(name) = self.pull_secret {
            pod["spec"]["imagePullSecrets"] = json!([{"name": name}]);
        }
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": metadata(&self.key(AGENT_NAME)),
            "spec": {
                "replicas": 1,
                // A cluster has one tunnel, so two agents would displace each other.
                "strategy": {"type": "Recreate"},
                "selector": {"matchLabels": labels},
                "template": pod,
            },
        })
    }
}

/// GKE allows Kubernetes' own classes only in `kube-system`.
fn priority_class() -> Value {
    json!({
        "apiVersion": "scheduling.k8s.io/v1",
        "kind": "PriorityClass",
        "metadata": {"name": AGENT_NAME},
        "value": 1_000_000,
        "description": "Without its agent, the hub cannot reach this cluster.",
    })
}
