//! Rewrites an object's `managedFields`, so that the next apply removes what it should.
//!
//! An apply removes a field only if the applying manager, and no other, held it. Each manager's
//! fields are a tree whose keys are `f:NAME` for a field, `k:JSON` for an item of a list, and `.`
//! for the node itself.

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

const LAST_APPLIED: &str = "f:kubectl.kubernetes.io/last-applied-configuration";

/// One entry of `managedFields`.
#[derive(Clone, Default, PartialEq, Deserialize, Serialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manager {
    manager: String,
    operation: String,
    api_version: String,
    fields_type: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    time: Option<String>,
    #[serde(skip_serializing_if = "String::is_empty")]
    subresource: String,
    fields_v1: Value,
}

/// What to take from other managers before an apply.
#[derive(Default)]
pub struct Takeover {
    /// The fields that `kubectl apply` set become the set's, and go if the manifest lacks them.
    pub takes_kubectls_fields: bool,
    /// The site had the object before the hub did.
    pub is_adopted: bool,
    /// The field manager of the set that had the object.
    pub from_set: Option<String>,
    /// Someone has changed or removed fields of ours.
    pub drifted: bool,
}

impl Manager {
    fn applies_as(&self, name: &str) -> bool {
        self.manager == name && self.operation == "Apply" && self.subresource.is_empty()
    }

    fn is_update(&self) -> bool {
        self.operation == "Update" && self.subresource.is_empty()
    }

    fn is_client_side_apply(&self) -> bool {
        let annotations = &self.fields_v1["f:metadata"]["f:annotations"];
        self.is_update()
            && (self.manager == "kubectl-client-side-apply"
                || annotations.get(LAST_APPLIED).is_some())
    }

    /// The manager's fields, unless it is kubectl or a hub.
    pub fn fields_of_controller(&self) -> Option<&Value> {
        let is_controller =
            !self.manager.starts_with("kubectl") && !self.manager.starts_with("clusterhub-");
        is_controller.then_some(&self.fields_v1)
    }
}

/// The managers that the object should have before `ours` applies `body` to it.
pub fn take_over(
    managers: &[Manager],
    ours: &str,
    body: &Value,
    takeover: &Takeover,
) -> Vec<Manager> {
    let becomes_ours = |manager: &Manager| {
        manager.applies_as(ours)
            || takeover
                .from_set
                .as_ref()
                .is_some_and(|set| manager.applies_as(set))
            || (takeover.takes_kubectls_fields && manager.is_client_side_apply())
    };
    let Some(position) = managers.iter().position(becomes_ours) else {
        return managers.into();
    };
    let (taken, mut others): (Vec<Manager>, Vec<Manager>) =
        managers.iter().cloned().partition(becomes_ours);
    let mut own = Manager {
        manager: ours.into(),
        operation: "Apply".into(),
        ..managers[position].clone()
    };
    for manager in taken {
        add(&mut own.fields_v1, manager.fields_v1);
    }
    if takeover.drifted {
        // Whoever wrote last is the likeliest to have changed a key.
        let mut editors: Vec<&mut Manager> = others
            .iter_mut()
            .filter(|other| other.is_update())
            .collect();
        editors.sort_by(|one, other| other.time.cmp(&one.time));
        let editors = editors
            .into_iter()
            .map(|editor| &mut editor.fields_v1)
            .collect();
        if let Some(items) = take_rekeyed_items(body, &own.fields_v1, editors) {
            add(&mut own.fields_v1, items);
        }
    }
    // An object that is ours already keeps what only `kubectl apply` gave it.
    for other in others
        .iter_mut()
        .filter(|other| other.is_client_side_apply())
    {
        subtract(&mut other.fields_v1, &own.fields_v1);
    }
    others.insert(position, own);
    others.retain(|manager| !is_leaf(&manager.fields_v1));
    others
}

fn is_leaf(node: &Value) -> bool {
    node.as_object().is_none_or(Map::is_empty)
}

fn add(tree: &mut Value, more: Value) {
    let (Value::Object(tree), Value::Object(more)) = (tree, more) else {
        return;
    };
    for (key, node) in more {
        match tree.get_mut(&key) {
            Some(existing) => add(existing, node),
            None => drop(tree.insert(key, node)),
        }
    }
}

fn subtract(tree: &mut Value, less: &Value) {
    let Value::Object(tree) = tree else {
        return;
    };
    tree.retain(|key, node| {
        let Some(less) = less.get(key) else {
            return true;
        };
        subtract(node, less);
        !is_leaf(node)
    });
}

/// Whether `k:JSON` names this item. The key may have more fields, which the server defaulted.
pub fn names_item(key: &str, item: &Value) -> bool {
    let parsed = key
        .strip_prefix("k:")
        .map(serde_json::from_str::<Map<String, Value>>);
    let Some(Ok(fields)) = parsed else {
        return false;
    };
    let mut given = fields
        .iter()
        .filter(|(name, _)| !item[name].is_null())
        .peekable();
    given.peek().is_some() && given.all(|(name, value)| item[name] == *value)
}

fn key_of_item<'a>(list: &'a Value, item: &Value) -> Option<&'a String> {
    list.as_object()?.keys().find(|key| names_item(key, item))
}

/// To the server, an item whose key was edited is the loss of one of our items and a new item of
/// the editor's. An apply would only add ours again. Wherever one of ours is missing, this takes
/// the new items out of the editors' trees, and gives them as a tree.
fn take_rekeyed_items(wanted: &Value, ours: &Value, mut editors: Vec<&mut Value>) -> Option<Value> {
    if editors.is_empty() {
        return None;
    }
    let mut taken = Map::new();
    let mut children: Vec<(String, &Value)> = Vec::new();
    match wanted {
        Value::Object(fields) => children.extend(
            fields
                .iter()
                .map(|(name, field)| (format!("f:{name}"), field)),
        ),
        Value::Array(items) => {
            let is_wanted = |key: &str| items.iter().any(|item| names_item(key, item));
            children.extend(
                items
                    .iter()
                    .filter_map(|item| Some((key_of_item(ours, item)?.clone(), item))),
            );
            let missing = items.len() - children.len();
            for list in editors.iter_mut().filter_map(|list| list.as_object_mut()) {
                let is_new = |key: &&String| {
                    key.starts_with("k:") && list[*key].get(".").is_some() && !is_wanted(key)
                };
                let new: Vec<String> = list
                    .keys()
                    .filter(is_new)
                    .take(missing - taken.len())
                    .cloned()
                    .collect();
                taken.extend(new.iter().filter_map(|key| list.remove_entry(key)));
            }
        }
        _ => {}
    }
    for (key, child) in children {
        let below = editors
            .iter_mut()
            .filter_map(|tree| tree.get_mut(&key))
            .collect();
        if let Some(items) = take_rekeyed_items(child, &ours[&key], below) {
            taken.insert(key.clone(), items);
            for tree in editors.iter_mut().filter_map(|tree| tree.as_object_mut()) {
                // An emptied node would read as a claim on the whole list.
                if tree.get(&key).is_some_and(is_leaf) {
                    tree.remove(&key);
                }
            }
        }
    }
    (!taken.is_empty()).then(|| taken.into())
}
