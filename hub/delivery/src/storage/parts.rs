//! The ConfigMaps and Secrets that hold a set's packed parts.
//!
//! A writer lists the parts, creates its own under new names, points the set at them on condition
//! that the set is unchanged, and if that has changed the set, deletes the listed ones that nothing
//! refers to. So it never deletes the parts of another writer that can still succeed.

use base64::{Engine, engine::general_purpose::STANDARD};
use cluster_tracker::{Cluster, Error, ObjectKey};
use clusterhub_api::{ManifestSource, SourceKind};
use clusterhub_core::kubernetes::{
    MetaOnly,
    dependent::OwnerKind,
    marks,
    requests::{self, List},
};
use clusterhub_manifests::packed::Part;
use http::Method;
use serde_json::json;

use super::sources::{SECRET_TYPE, path};

#[derive(Clone, Copy)]
pub enum Purpose {
    /// The set's sources, from `clusterhub deliver`.
    Sources,
    /// The hub's copies of revisions.
    Revisions,
}

pub struct Parts<'a> {
    pub management: &'a Cluster,
    pub set: &'a ObjectKey,
    pub purpose: Purpose,
}

impl Purpose {
    /// The label's value is the set's name, shortened to fit.
    pub fn label(self) -> &'static str {
        match self {
            Self::Sources => "clusterhub.dev/source-of",
            Self::Revisions => "clusterhub.dev/revision-of",
        }
    }

    /// How the names of a set's parts start.
    pub fn prefix(self, set: &str) -> String {
        let word = match self {
            Self::Sources => "source",
            Self::Revisions => "revision",
        };
        format!("{}-{word}-", marks::slug(set, 40))
    }
}

impl Parts<'_> {
    /// Leaves out Secrets if they may not be listed, since a set without any needs no such right.
    pub async fn list(&self) -> Result<Vec<ManifestSource>, Error> {
        let mut found = Vec::new();
        for kind in [SourceKind::ConfigMap, SourceKind::Secret] {
            let collection = path(kind, self.set.namespace(), "");
            let selector = format!(
                "{}%3D{}",
                self.purpose.label(),
                marks::label_value(self.set.name())
            );
            let listed = requests::get_metadata(
                self.management,
                &format!("{collection}?labelSelector={selector}"),
                "List",
            )
            .await;
            let List::<MetaOnly> { items } = match listed {
                Err(error) if error.code() == Some(403) && kind == SourceKind::Secret => continue,
                listed => listed?,
            };
            // Anything can be given the label, but nothing can be renamed.
            let prefix = self.purpose.prefix(self.set.name());
            let names = items.into_iter().map(|item| item.metadata.name);
            let parts = names.filter(|name| name.starts_with(&prefix));
            found.extend(parts.map(|name| ManifestSource { kind, name }));
        }
        Ok(found)
    }

    /// Creates all of them or none.
    pub async fn create(&self, parts: &[Part]) -> Result<Vec<ManifestSource>, Error> {
        let mut created = Vec::new();
        for part in parts {
            match self.create_one(part).await {
                Ok(source) => created.push(source),
                Err(error) => {
                    // The first error is the one to report. The next writer deletes what is left.
                    let _ = self.delete_unless_used(&created, &[]).await;
                    return Err(error);
                }
            }
        }
        Ok(created)
    }

    pub async fn delete_unless_used(
        &self,
        sources: &[ManifestSource],
        used: &[ManifestSource],
    ) -> Result<(), Error> {
        for source in sources.iter().filter(|source| !used.contains(source)) {
            requests::delete(self.management, &self.path_of(source)).await?;
        }
        Ok(())
    }

    async fn create_one(&self, part: &Part) -> Result<ManifestSource, Error> {
        let name = self.set.name();
        let mut object = json!({
            "immutable": true,
            "metadata": {
                "generateName": self.purpose.prefix(name),
                "labels": {self.purpose.label(): marks::label_value(name)},
            },
        });
        OwnerKind::ManifestSet.mark(&mut object, name);
        let data = json!({&part.key: STANDARD.encode(&part.bytes)});
        let kind = if part.secret {
            object["type"] = json!(SECRET_TYPE);
            object["data"] = data;
            SourceKind::Secret
        } else {
            object["binaryData"] = data;
            SourceKind::ConfigMap
        };
        let collection = path(kind, self.set.namespace(), "");
        let created: MetaOnly =
            requests::send(self.management, Method::POST, &collection, &object).await?;
        Ok(ManifestSource {
            kind,
            name: created.metadata.name,
        })
    }

    fn path_of(&self, source: &ManifestSource) -> String {
        path(source.kind, self.set.namespace(), &source.name)
    }
}
