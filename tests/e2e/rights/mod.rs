//! Each row of the table in `docs/security.md`, as a user who has only that right, and what one
//! tenant can do to another.

mod memory;
mod outages;
mod secrets;
mod table;

use serde_json::{Value, json};
use testbed::Api;

use crate::bed::Bed;

fn rules(group: &str, resource: &str, verbs: &[&str]) -> Value {
    json!([{"apiGroups": [group], "resources": [resource], "verbs": verbs}])
}

/// A client of the management cluster with only these rights.
async fn user(bed: &Bed, name: &str, rules: Value) -> Api {
    Api::new(&bed.server.url(), None).with_token(&bed.account(name, rules).await)
}

/// The same path in the namespace `team`.
fn in_team(path: &str) -> String {
    path.replace("/namespaces/default/", "/namespaces/team/")
}
