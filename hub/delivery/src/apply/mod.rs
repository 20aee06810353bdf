//! The requests that write one object. Each has a precondition, so that it cannot land on an object
//! that it was not meant for, however late it arrives.

mod blanks;
pub mod loss;
mod managers;
mod refusal;
mod upload_window;

use std::pin::pin;

use cluster_tracker::{Cache, Cached, Cluster, Error, ObjectKey};
use clusterhub_core::kubernetes::{marks, requests};
use clusterhub_manifests::{Json, Manifest};
use managers::Manager;
pub use managers::Takeover;
pub use refusal::ApplyError;
use serde::Deserialize;
use serde_json::json;
pub use upload_window::UploadWindow;

use crate::{
    fault::Fault,
    live::{ADOPTED, DIGEST, LiveObject, Owner, SET_LABEL, held_digest},
};

/// No object has this version. An API server ignores the version of an object that an apply
/// creates, so with it an apply creates the object or fails with 409.
const NO_VERSION: &str = "1";
const VERSION: &[&str] = &["metadata", "resourceVersion"];
const DIGEST_ANNOTATION: &[&str] = &["metadata", "annotations", DIGEST];

/// One object of one set in one cluster.
pub struct Target<'a> {
    pub cluster: &'a Cluster,
    pub upload_window: &'a UploadWindow,
    pub owner: &'a Owner,
    pub manifest: &'a Manifest,
    pub objects: &'a Cache<LiveObject>,
    pub key: ObjectKey,
}

#[derive(Deserialize)]
struct Managed {
    metadata: ManagedMeta,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ManagedMeta {
    resource_version: String,
    managed_fields: Vec<Manager>,
}

impl Target<'_> {
    /// Asks the server, since the watch shows neither another hub's objects nor unmarked ones.
    pub async fn look(&self) -> Result<Option<Cached<LiveObject>>, Fault> {
        self.objects
            .get_live(&self.key)
            .await
            .map_err(|error| self.fault(error))
    }

    /// None if the object exists already.
    pub async fn create(&self) -> Result<Option<Cached<LiveObject>>, Fault> {
        let mut body = self.first_body();
        body.set(VERSION, NO_VERSION);
        match self.send(&body).await {
            Ok(created) => Ok(Some(created)),
            Err(error) if error.code() == Some(409) => Ok(None),
            Err(error) => Err(ApplyError::of(error, self.manifest).into()),
        }
    }

    /// For a server that refuses [`Self::create`] although it does not have the object.
    pub async fn create_unconditionally(&self) -> Result<Cached<LiveObject>, Fault> {
        let created = self.send(&self.first_body()).await;
        created.map_err(|error| ApplyError::of(error, self.manifest).into())
    }

    pub async fn update(
        &self,
        live: &Cached<LiveObject>,
        takeover: &Takeover,
    ) -> Result<Cached<LiveObject>, ApplyError> {
        let mut body = self.body();
        if takeover.is_adopted {
            body.set(&["metadata", "annotations", ADOPTED], "true");
        }
        // Anyone else who takes the object at this moment changes its version.
        let mut version = (!self.owner.owns(live)).then(|| live.resource_version());
        if live.has_other_managers || version.is_some() {
            self.settle_with_other_managers(&mut body, takeover, &mut version)
                .await
                .map_err(|error| ApplyError::of(error, self.manifest))?;
        }
        body.set(&["metadata", "uid"], &live.uid);
        if let Some(version) = version {
            body.set(VERSION, &version);
        }
        self.send(&body)
            .await
            .map_err(|error| ApplyError::of(error, self.manifest))
    }

    /// The fields of the existing object that an update would change or remove, if there are any.
    pub async fn lost_fields(&self) -> Result<Option<String>, Fault> {
        let path = self.objects.source().path(&self.key);
        loss::ask(self.cluster, &path, self.owner, self.manifest).await
    }

    pub async fn delete(&self, live: &Cached<LiveObject>) -> Result<(), Fault> {
        self.objects
            .delete(live)
            .await
            .map_err(|error| self.fault(error))
    }

    pub fn may_be_recreated(&self) -> bool {
        let mut body = self.manifest.body();
        body.string_at(&["metadata", "annotations", refusal::RECREATE])
            .is_some_and(|value| value.trim().eq_ignore_ascii_case("true"))
    }

    /// Leaves to other managers the blanks that they filled, and takes from them what the apply
    /// should remove. `version` is the precondition, if there is one, and is updated after the
    /// write.
    async fn settle_with_other_managers(
        &self,
        body: &mut Json,
        takeover: &Takeover,
        version: &mut Option<String>,
    ) -> Result<(), Error> {
        let path = self.objects.source().path(&self.key);
        let Managed { metadata } = requests::get_metadata(self.cluster, &path, "").await?;
        let managers = metadata.managed_fields;
        // In a block, so that the large form is never held while a cluster is waited for.
        let wanted = {
            let mut opened = body.to_value();
            blanks::remove_filled(&self.manifest.identity, &mut opened, &managers);
            *body = Json::of(&opened);
            managers::take_over(&managers, &self.owner.manager(), &opened, takeover)
        };
        if wanted == managers {
            return Ok(());
        }
        let patch = json!({"metadata": {
            "resourceVersion": version.as_ref().unwrap_or(&metadata.resource_version),
            "managedFields": wanted,
        }});
        let patched = self.objects.patch(&self.key, &patch).await?;
        if let Some(version) = version {
            *version = patched.resource_version();
        }
        Ok(())
    }

    fn body(&self) -> Json {
        let Owner { hub, set, mark, .. } = self.owner;
        let mut body = self.manifest.body();
        blanks::remove_placeholders(&self.manifest.identity, &mut body);
        body.set(&["metadata", "labels", marks::HUB], hub);
        body.set(&["metadata", "labels", SET_LABEL], &marks::label_value(set));
        body.set(&["metadata", "annotations", marks::OWNER], mark);
        body.set(DIGEST_ANNOTATION, &self.manifest.digest);
        body
    }

    /// A Job with a TTL could run and vanish before the inventory says that it was created, and
    /// would then run again. So it is created suspended, and updated once the inventory is saved.
    fn first_body(&self) -> Json {
        const SUSPEND: &[&str] = &["spec", "suspend"];
        let mut body = self.body();
        let may_vanish = self.manifest.identity.is_job()
            && body.at(&["spec", "ttlSecondsAfterFinished"]).is_some()
            && body
                .at(SUSPEND)
                .is_none_or(|suspend| suspend.text() != Some("true"));
        if may_vanish {
            body.set(SUSPEND, &true);
            body.set(DIGEST_ANNOTATION, &held_digest(&self.manifest.digest));
        }
        body
    }

    async fn send(&self, body: &Json) -> Result<Cached<LiveObject>, Error> {
        let manager = self.owner.manager();
        // Pinned here, or this future and the window's would each hold a copy.
        let request = pin!(self.objects.apply(&self.key, &manager, body));
        self.upload_window
            .send(self.manifest.json.len(), request)
            .await
    }

    fn fault(&self, error: Error) -> Fault {
        Fault::of_api(error, &self.manifest.api_version)
    }
}

/// Removes the hub's marks from an object, on condition that it is still as it was read.
pub async fn release(objects: &Cache<LiveObject>, live: &Cached<LiveObject>) -> Result<(), Error> {
    let metadata = json!({
        "resourceVersion": live.resource_version(),
        "labels": {marks::HUB: null, SET_LABEL: null},
        "annotations": {marks::OWNER: null, DIGEST: null, ADOPTED: null},
    });
    objects
        .patch(live.key(), &json!({"metadata": metadata}))
        .await?;
    Ok(())
}
