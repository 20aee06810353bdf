//! Where the record is kept: in a ConfigMap, under `--state-dir`, or only in memory.

use std::{
    io::ErrorKind,
    path::{Path, PathBuf},
};

use anyhow::{Context, anyhow, bail};
use cluster_tracker::{Cache, ObjectKey, Projection, Source};
use clusterhub_core::{
    config::files::replace,
    kubernetes::{Labels, marks, or_default},
    management::Management,
};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::json;

use crate::record::Record;

/// The name of the file, and the key in the ConfigMap.
const NAME: &str = "notifications.json";

pub struct Store {
    place: Place,
    /// Keeps this replica's own changes in order. Those of two replicas meet a precondition.
    changing: tokio::sync::Mutex<()>,
}

enum Place {
    Standalone {
        record: Mutex<Record>,
        folder: Option<PathBuf>,
    },
    ConfigMap {
        cache: Cache<Stored>,
        key: ObjectKey,
        hub: String,
    },
}

#[derive(PartialEq, Deserialize)]
#[serde(from = "Raw")]
struct Stored(Result<Record, String>);

impl Projection for Stored {}

#[derive(Deserialize)]
struct Raw {
    #[serde(default, deserialize_with = "or_default")]
    data: Labels,
}

impl From<Raw> for Stored {
    fn from(raw: Raw) -> Self {
        Self(Record::decode(
            raw.data.get(NAME).map_or("", String::as_str),
        ))
    }
}

impl Store {
    pub fn standalone(folder: Option<&Path>) -> anyhow::Result<Self> {
        let record = match folder {
            Some(folder) => {
                let file = folder.join(NAME);
                let advice = || {
                    format!(
                        "cannot read {}; move it away to start without it",
                        file.display()
                    )
                };
                read_file(&file).with_context(advice)?
            }
            None => Record::default(),
        };
        Ok(Self::at(Place::Standalone {
            record: Mutex::new(record),
            folder: folder.map(Into::into),
        }))
    }

    pub fn in_config_map(management: &Management) -> Self {
        let hub = management.hub_name.clone();
        let key = ObjectKey::new(&management.lease_namespace, &format!("{hub}-notifications"));
        let source = Source::new("v1", "configmaps")
            .within(key.namespace())
            .named(key.name());
        // A message must not wait behind the statuses of the outage that it tells of.
        let connection = management.connections.dedicated("notifications");
        Self::at(Place::ConfigMap {
            cache: connection.watch(source.optional(), |_| {}),
            key,
            hub,
        })
    }

    fn at(place: Place) -> Self {
        Self {
            place,
            changing: tokio::sync::Mutex::default(),
        }
    }

    /// The record and its resourceVersion. None while the management cluster has not shown the record,
    /// or cannot be reached.
    fn read(&self) -> anyhow::Result<Option<(Record, Option<String>)>> {
        let (cache, key) = match &self.place {
            Place::Standalone { record, .. } => return Ok(Some((record.lock().clone(), None))),
            Place::ConfigMap { cache, key, .. } => (cache, key),
        };
        let state = cache.state();
        if let Some(problem) = state.problem() {
            bail!("cannot read the ConfigMap {key}: {problem}");
        }
        if !state.is_synced() {
            return Ok(None);
        }
        let Some(stored) = cache.get(key) else {
            return Ok(Some((Record::default(), None)));
        };
        let record = stored.0.clone();
        let record =
            record.map_err(|problem| anyhow!("the ConfigMap {key} {problem}; delete it"))?;
        Ok(Some((record, Some(stored.resource_version()))))
    }

    /// Changes the record, and says whether `change` has seen it. Nothing is written unless it differs.
    pub async fn update(&self, change: impl FnOnce(&mut Record)) -> anyhow::Result<bool> {
        let _changing = self.changing.lock().await;
        let Some((old, version)) = self.read()? else {
            return Ok(false);
        };
        let mut new = old.clone();
        change(&mut new);
        if new != old {
            self.write(new, version).await?;
        }
        Ok(true)
    }

    async fn write(&self, new: Record, version: Option<String>) -> anyhow::Result<()> {
        match &self.place {
            Place::Standalone { record, folder } => {
                if let Some(folder) = folder {
                    let written =
                        tokio::task::block_in_place(|| replace(folder, NAME, &new.encode()));
                    written.context("cannot write to --state-dir")?;
                }
                *record.lock() = new;
            }
            Place::ConfigMap { cache, key, hub } => {
                let object = json!({
                    "metadata": {"name": key.name(), "labels": {marks::HUB: hub}, "resourceVersion": version},
                    "data": {NAME: new.encode()},
                });
                match version {
                    Some(_) => cache.patch(key, &object).await?,
                    None => cache.create(key.namespace(), &object).await?,
                };
            }
        }
        Ok(())
    }
}

fn read_file(file: &Path) -> anyhow::Result<Record> {
    match std::fs::read_to_string(file) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Record::default()),
        text => Record::decode(&text?).map_err(|problem| anyhow!("it {problem}")),
    }
}
