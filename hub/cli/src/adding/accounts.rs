//! The accounts and rights that the hub needs in a workload cluster.

use anyhow::Context;
use clap::{Args, ValueEnum};
use cluster_tracker::ObjectKey;
use serde_json::{Value, json};

use crate::output::plain;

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
    GatewayReadOnly,
    HostEndpoints,
    LoadBalancers,
}

impl Right {
    fn role(self) -> &'static str {
        match self {
            Self::Delivery => "clusterhub-delivery",
            Self::Gateway => "clusterhub-gateway",
            Self::GatewayReadOnly => "clusterhub-gateway-read-only",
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

pub fn namespace(name: &str) -> Value {
    json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}})
}

pub fn service_account(account: &ObjectKey) -> Value {
    json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": metadata(account)})
}

/// Of the hub's own ClusterRoles.
pub fn role_names() -> impl Iterator<Item = &'static str> {
    let optional = Right::value_variants().iter().map(|right| right.role());
    optional.chain([BASE_ROLE])
}

/// The name includes both the account and the role, so that it never replaces a binding of the role
/// to someone else.
pub fn binding_name(account: &ObjectKey, role: &str) -> String {
    format!("{}:{}:{role}", account.namespace(), account.name())
}

/// The names of the ClusterRoleBindings among some objects.
pub fn bindings_in(objects: &[Value]) -> impl Iterator<Item = &str> {
    let bindings = objects
        .iter()
        .filter(|object| object["kind"] == "ClusterRoleBinding");
    bindings.filter_map(|binding| binding["metadata"]["name"].as_str())
}

/// Tells a person how to delete these bindings; the text follows the registration's name. The
/// command never removes a right itself, since running it again for a new token must not cost a
/// cluster its add-ons.
pub fn how_to_take_away(bindings: &[String]) -> Option<String> {
    let is_plain = |letter: char| letter.is_ascii_alphanumeric() || ":.-_".contains(letter);
    let word = |name: &String| {
        if name.chars().all(is_plain) {
            name.clone()
        } else {
            format!("'{}'", plain(name).replace('\'', r"'\''"))
        }
    };
    let words = Vec::from_iter(bindings.iter().map(word)).join(" ");
    (!bindings.is_empty()).then(|| {
        format!(
            "was given rights that you have not asked for this time. To take them away, run this in its \
             cluster:\n  kubectl delete clusterrolebinding --ignore-not-found {words}"
        )
    })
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
