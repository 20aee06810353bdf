//! What has been told, and the messages that wait to be sent. `docs/formats.md` describes its
//! format. What a release has written must stay readable.

use std::collections::{BTreeMap, BTreeSet};

use cluster_tracker::ClusterId;
use clusterhub_core::kubernetes::marks;
use serde::{Deserialize, Serialize};
use serde_json::Value;

const VERSION: u32 = 1;
/// With this much waiting, news is told only once there is room. A ConfigMap holds a megabyte.
const MAX_OUTBOX_BYTES: usize = 256 << 10;

/// What can be wrong with a cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub enum Trouble {
    Unreachable,
    HubFault,
    Invalid,
    Degraded,
}

/// Stands for a cluster's name, so that the record's size does not depend on names.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Digest(String);

impl Digest {
    pub fn of(id: &ClusterId) -> Self {
        Self(marks::digest(id.to_string(), 16))
    }
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Message {
    pub id: String,
    pub body: Value,
    /// The replica that has begun to send it.
    pub sender: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Deserialize, Serialize)]
pub struct Record {
    version: u32,
    told: BTreeMap<Trouble, BTreeSet<Digest>>,
    /// Oldest first.
    pub outbox: Vec<Message>,
}

#[derive(Deserialize)]
struct Versioned {
    version: u32,
}

impl Default for Record {
    fn default() -> Self {
        Self {
            version: VERSION,
            told: BTreeMap::new(),
            outbox: Vec::new(),
        }
    }
}

impl Record {
    /// The error continues the sentence "The record ...".
    pub fn decode(text: &str) -> Result<Self, String> {
        let damaged = |error: serde_json::Error| format!("is damaged at byte {}", error.column());
        let Versioned { version } = serde_json::from_str(text).map_err(damaged)?;
        if version != VERSION {
            return Err(format!(
                "has the version {version}, which a later release wrote"
            ));
        }
        serde_json::from_str(text).map_err(damaged)
    }

    pub fn encode(&self) -> String {
        serde_json::to_string(self).expect("its keys are text")
    }

    pub fn told(&self, cluster: &Digest) -> Option<Trouble> {
        let found = self.told.iter().find(|(_, told)| told.contains(cluster));
        found.map(|(trouble, _)| *trouble)
    }

    pub fn set_told(&mut self, cluster: Digest, trouble: Option<Trouble>) {
        for told in self.told.values_mut() {
            told.remove(&cluster);
        }
        if let Some(trouble) = trouble {
            self.told.entry(trouble).or_default().insert(cluster);
        }
    }

    /// Forgets every other cluster.
    pub fn keep_only(&mut self, clusters: &BTreeSet<Digest>) {
        for told in self.told.values_mut() {
            told.retain(|cluster| clusters.contains(cluster));
        }
    }

    pub fn has_room(&self) -> bool {
        let sizes = self
            .outbox
            .iter()
            .map(|message| message.body.to_string().len());
        sizes.sum::<usize>() < MAX_OUTBOX_BYTES
    }

    pub fn queue(&mut self, body: Value) {
        self.outbox.push(Message {
            id: format!("{:032x}", fastrand::u128(..)),
            body,
            sender: None,
        });
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn version_1_stays_readable_and_a_later_one_is_refused() {
        let text = r#"{"version":1,"told":{"Unreachable":["70174f4544d7a390"]},"outbox":[{"id":"1","body":{"text":"a"},"sender":null}]}"#;
        let record = Record::decode(text).unwrap();
        let id = ClusterId::new("edge", "store-1");
        assert_eq!(record.told(&Digest::of(&id)), Some(Trouble::Unreachable));
        assert_eq!(record.encode(), text);
        assert!(
            Record::decode(r#"{"version":2}"#)
                .unwrap_err()
                .contains("later release")
        );
    }
}
