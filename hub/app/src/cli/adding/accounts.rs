//! The accounts and rights that the hub needs in a workload cluster.

use anyhow::Context;
use clap::{Args, ValueEnum};
use cluster_tracker::ObjectKey;
use serde_json::{Value, json};

/// `deploy/workload-rbac.yaml`, which people also apply by hand.
const ROLES: &str = include_str!("roles.yaml");
pub const BASE_ROLE: &str = "clusterhub";
const RBAC_GROUP: &str = "rbac.authorization.k8s.io";
const RBAC_VERSION: &str = "rbac.authorization.k8s.io/v1";

#[derive(Args)]
pub struct Rights {
    /// More rights for the hub than tracking needs; delivery and gateway are as good as cluster-admin
    #[arg(long, value_name = "RIGHTS", value_delimiter = ',', ignore_case = true)]
    allow: Vec<Right>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Right {
    Delivery,
    Gateway,
    HostEndpoints,
    LoadBalancers,
}

impl Right {
    fn role(self) -> &'static str {
        match self {
            Self::Delivery => "clusterhub-delivery",
            Self::Gateway => "clusterhub-gateway",
            Self::HostEndpoints => "clusterhub-host-endpoints",
            Self::LoadBalancers => "clusterhub-load-balancers",
        }
    }
}

impl Rights {
    /// The account that the hub acts as, with its roles and their bindings.
    pub fn objects(&self, account: &ObjectKey) -> anyhow::Result<Vec<Value>> {
        let known: Vec<Value> = serde_saphyr::from_multiple(ROLES)?;
        let allowed = Right::value_variants()
            .iter()
            .filter(|right| self.allow.contains(right));
        let mut objects = vec![service_account(account)];
        for name in [BASE_ROLE]
            .into_iter()
            .chain(allowed.map(|right| right.role()))
        {
            let is_wanted =
                |role: &&Value| role["kind"] == "ClusterRole" && role["metadata"]["name"] == name;
            let role = known.iter().find(is_wanted);
            objects.push(
                role.with_context(|| format!("there is no role {name}"))?
                    .clone(),
            );
            objects.push(cluster_binding(account, name));
        }
        Ok(objects)
    }
}

pub fn service_account(account: &ObjectKey) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(account)})
}

/// Of the hub's own ClusterRoles.
pub fn role_names() -> impl Iterator<Item = &'static str> {
    let optional = Right::value_variants().iter().map(|right| right.role());
    optional.chain([BASE_ROLE])
}

/// It has both ends, so that a binding never replaces one of the role to someone else.
pub fn binding_name(account: &ObjectKey, role: &str) -> String {
    format!("{}:{}:{role}", account.namespace(), account.name())
}

pub fn cluster_binding(account: &ObjectKey, role: &str) -> Value {
    json!({
        "apiVersion": RBAC_VERSION,
        "kind": "ClusterRoleBinding",
        "metadata": {"name": binding_name(account, role)},
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": "ClusterRole", "name": role},
        "subjects": [subject(account)],
    })
}

/// A Role with the account's own name, and its binding.
pub fn own_role(account: &ObjectKey, rules: &[Value]) -> [Value; 2] {
    let role = json!({
        "apiVersion": RBAC_VERSION,
        "kind": "Role",
        "metadata": metadata(account),
        "rules": rules,
    });
    let binding = json!({
        "apiVersion": RBAC_VERSION,
        "kind": "RoleBinding",
        "metadata": metadata(account),
        "roleRef": {"apiGroup": RBAC_GROUP, "kind": "Role", "name": account.name()},
        "subjects": [subject(account)],
    });
    [role, binding]
}

/// The rule that allows asking for tokens of these accounts.
pub fn token_rule(accounts: &[&str]) -> Value {
    json!({
        "apiGroups": [""],
        "resources": ["serviceaccounts/token"],
        "resourceNames": accounts,
        "verbs": ["create"],
    })
}

pub fn metadata(key: &ObjectKey) -> Value {
    json!({"name": key.name(), "namespace": key.namespace()})
}

fn subject(account: &ObjectKey) -> Value {
    json!({"kind": "ServiceAccount", "name": account.name(), "namespace": account.namespace()})
}
