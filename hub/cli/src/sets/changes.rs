//! What a delivery adds to a set, changes and prunes. It never shows a secret object's values.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use clusterhub_core::identity::confirmation::is_large_prune;
use clusterhub_delivery::may_be_pruned;
use clusterhub_manifests::{Identity, Manifest};
use serde_json::Value;

const FIELDS_SHOWN: usize = 10;
const VALUE_CHARS_SHOWN: usize = 60;

#[derive(Default)]
pub struct Changes<'a> {
    added: Vec<&'a Manifest>,
    /// The old manifest and the new.
    changed: Vec<(&'a Manifest, &'a Manifest)>,
    pruned: Vec<&'a Manifest>,
    /// Objects that leave the set, and stay in the clusters.
    left: Vec<&'a Manifest>,
    unchanged: usize,
}

struct Difference<'a> {
    path: String,
    old: Option<&'a Value>,
    new: Option<&'a Value>,
}

impl<'a> Changes<'a> {
    pub fn between(old: &'a [Arc<Manifest>], new: &'a [Arc<Manifest>], prune: bool) -> Self {
        let mut leaving: BTreeMap<&Identity, &Manifest> = old
            .iter()
            .map(|manifest| (&manifest.identity, &**manifest))
            .collect();
        let mut changes = Self::default();
        for manifest in new {
            match leaving.remove(&manifest.identity) {
                None => changes.added.push(manifest),
                Some(old)
                    if old.per_cluster != manifest.per_cluster
                        || !(old.has_digest(&manifest.digest)
                            || manifest.has_digest(&old.digest)) =>
                {
                    changes.changed.push((old, manifest))
                }
                Some(_) => changes.unchanged += 1,
            }
        }
        (changes.pruned, changes.left) = leaving
            .into_values()
            .partition(|manifest| prune && may_be_pruned(manifest));
        changes
    }

    /// How many objects change, if none is added or removed.
    pub fn only_changed(&self) -> Option<usize> {
        (self.added.is_empty() && self.pruned.is_empty()).then_some(self.changed.len())
    }

    pub fn is_large_prune(&self) -> bool {
        let staying = self.changed.len() + self.unchanged + self.left.len();
        is_large_prune(self.pruned.len(), self.pruned.len() + staying)
    }

    pub fn summary(&self) -> String {
        format!(
            "{} to add, {} to change, {} to prune, {} unchanged",
            self.added.len(),
            self.changed.len(),
            self.pruned.len(),
            self.unchanged
        )
    }

    pub fn lines(&self) -> Vec<String> {
        let mut lines = Vec::new();
        for manifest in &self.added {
            lines.push(format!("add     {}", manifest.identity));
        }
        for (old, new) in &self.changed {
            lines.push(format!("change  {}", new.identity));
            lines.extend(
                changed_fields(old, new)
                    .iter()
                    .map(|field| format!("          {field}")),
            );
        }
        for manifest in &self.pruned {
            lines.push(format!("prune   {}", manifest.identity));
        }
        for manifest in &self.left {
            lines.push(format!(
                "leave   {} (it leaves the set, but is not pruned)",
                manifest.identity
            ));
        }
        lines
    }
}

fn changed_fields(old: &Manifest, new: &Manifest) -> Vec<String> {
    let (old_body, new_body) = (old.body().to_value(), new.body().to_value());
    let mut differences = Vec::new();
    compare(
        String::new(),
        Some(&old_body),
        Some(&new_body),
        &mut differences,
    );
    let describe = |difference: &Difference| {
        let path = difference.path.trim_start_matches('.');
        if old.secret || new.secret {
            return format!("{path}: (secret)");
        }
        format!(
            "{path}: {} -> {}",
            brief(difference.old),
            brief(difference.new)
        )
    };
    let mut lines: Vec<String> = differences
        .iter()
        .take(FIELDS_SHOWN)
        .map(describe)
        .collect();
    if differences.len() > FIELDS_SHOWN {
        lines.push(format!("and {} more", differences.len() - FIELDS_SHOWN));
    }
    lines
}

fn compare<'a>(
    path: String,
    old: Option<&'a Value>,
    new: Option<&'a Value>,
    found: &mut Vec<Difference<'a>>,
) {
    match (old, new) {
        (Some(Value::Object(old)), Some(Value::Object(new))) => {
            for key in old.keys().chain(new.keys()).collect::<BTreeSet<_>>() {
                compare(format!("{path}.{key}"), old.get(key), new.get(key), found);
            }
        }
        (Some(Value::Array(old)), Some(Value::Array(new))) => {
            for index in 0..old.len().max(new.len()) {
                compare(
                    format!("{path}[{index}]"),
                    old.get(index),
                    new.get(index),
                    found,
                );
            }
        }
        _ if old != new => found.push(Difference { path, old, new }),
        _ => {}
    }
}

fn brief(value: Option<&Value>) -> String {
    let text = value.map_or_else(|| "(none)".into(), Value::to_string);
    match text.char_indices().nth(VALUE_CHARS_SHOWN) {
        Some((cut, _)) => format!("{}...", &text[..cut]),
        None => text,
    }
}
