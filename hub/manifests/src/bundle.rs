//! A set's objects at one revision.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use serde_json::json;

use super::{
    digest_key::{DigestKey, digest},
    hooks::SkippedHook,
    identity::Identity,
    json::Json,
    manifest::Manifest,
    template::{Values, Variable},
    variables,
};

/// What one cluster's values may add to a set.
const MAX_SUBSTITUTED_BYTES: usize = 8 << 20;

/// The fields of a set that decide what its manifests mean.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct ReadOptions {
    pub target_namespace: Option<String>,
    pub substitute: bool,
}

impl ReadOptions {
    pub(super) fn namespace(&self) -> &str {
        self.target_namespace.as_deref().unwrap_or("default")
    }
}

#[derive(Debug, PartialEq)]
pub struct Bundle {
    /// Sorted by stage.
    pub manifests: Vec<Arc<Manifest>>,
    pub skipped_hooks: Vec<SkippedHook>,
    pub revision: String,
    pub options: ReadOptions,
    /// The first file or key that has nothing in it, not even a comment.
    empty_file: Option<String>,
    variables: BTreeSet<Variable>,
    key: Option<DigestKey>,
}

impl Bundle {
    /// Fails if a file or key is empty. That is what a failed render leaves, and all that it held
    /// would be pruned.
    pub fn check_no_file_is_empty(&self) -> Result<(), String> {
        match &self.empty_file {
            Some(name) => Err(format!(
                "{name}: is empty, as after a failed render; if that is meant, remove it or put a comment in it"
            )),
            None => Ok(()),
        }
    }

    /// `manifests` are sorted by identity.
    pub(super) fn new(
        mut manifests: Vec<Manifest>,
        skipped_hooks: Vec<SkippedHook>,
        empty_file: Option<String>,
        options: ReadOptions,
    ) -> Self {
        let mut variables = BTreeSet::new();
        for manifest in &mut manifests {
            if options.substitute {
                let used = manifest.variables();
                // What is refused is refused for each cluster, so that the set's status names it.
                manifest.per_cluster = !used.as_ref().is_ok_and(BTreeSet::is_empty);
                variables.extend(used.unwrap_or_default());
            }
        }
        manifests.sort_by_key(|manifest| manifest.identity.rank_in_revision());
        let mut contents = String::new();
        for manifest in &manifests {
            contents.extend([manifest.identity.namespace.as_str(), &manifest.digest]);
        }
        if manifests.iter().any(|manifest| manifest.per_cluster) {
            contents.push_str("substitute");
        }
        manifests.sort_by_key(|manifest| manifest.stage);
        Self {
            manifests: manifests.into_iter().map(Arc::new).collect(),
            skipped_hooks,
            empty_file,
            revision: digest(contents, 12),
            options,
            variables,
            key: None,
        }
    }

    /// Fails if a variable could be replaced in no cluster.
    pub fn check_variables(&self) -> Result<(), String> {
        for manifest in self
            .manifests
            .iter()
            .filter(|manifest| manifest.per_cluster)
        {
            let used = manifest.variables();
            used.map_err(|problem| format!("{}: {problem}", manifest.identity))?;
        }
        Ok(())
    }

    /// The first object whose variables stay as they are, since the set does not substitute.
    pub fn unreplaced(&self) -> Option<&Identity> {
        let has_variables = |manifest: &&Arc<Manifest>| {
            !self.options.substitute && manifest.variables().is_ok_and(|used| !used.is_empty())
        };
        Some(&self.manifests.iter().find(has_variables)?.identity)
    }

    pub fn has_secrets(&self) -> bool {
        self.manifests.iter().any(|manifest| manifest.secret)
    }

    /// Keys the digests of the secret manifests and, if there are any, of the revision. Call this
    /// before the manifests are shared.
    #[must_use]
    pub fn keyed_with(mut self, key: DigestKey) -> Self {
        for manifest in self.manifests.iter_mut().filter_map(Arc::get_mut) {
            manifest.apply_key(&key);
        }
        if self.has_secrets() {
            self.revision = key.keyed(&self.revision);
        }
        self.key = Some(key);
        self
    }

    /// Whether a revision's name, keyed or plain, is this one's.
    pub fn is_revision(&self, name: &str) -> bool {
        self.revision == name
            || self
                .key()
                .is_some_and(|key| key.keyed(name) == self.revision)
    }

    pub fn key(&self) -> Option<&DigestKey> {
        self.key.as_ref()
    }

    /// The values on which [`Self::for_cluster`] depends.
    pub fn inputs(&self, values: &Values) -> Vec<Option<String>> {
        let value = |variable: &Variable| values.get(variable).map(String::from);
        self.variables.iter().map(value).collect()
    }

    /// The objects for one cluster. Those without variables are shared, not copied.
    pub fn for_cluster(&self, values: &Values) -> Result<Vec<Arc<Manifest>>, String> {
        let mut room = MAX_SUBSTITUTED_BYTES;
        let mut identities = HashSet::new();
        let mut manifests = Vec::new();
        for shared in &self.manifests {
            let manifest = if shared.per_cluster {
                let own = self.substituted(shared, values, &mut room);
                Arc::new(own.map_err(|problem| format!("{}: {problem}", shared.identity))?)
            } else {
                shared.clone()
            };
            if !identities.insert(manifest.identity.clone()) {
                let identity = &manifest.identity;
                return Err(format!(
                    "{identity}: this cluster's values give two objects this name"
                ));
            }
            manifests.push(manifest);
        }
        Ok(manifests)
    }

    fn substituted(
        &self,
        template: &Manifest,
        values: &Values,
        room: &mut usize,
    ) -> Result<Manifest, String> {
        let mut given = template.given();
        variables::substitute(&mut given, values, room)?;
        let mut own = Manifest {
            per_cluster: true,
            stage: template.stage,
            ..Manifest::new(given, self.options.namespace(), template.secret)?
        };
        if let Some(key) = &self.key {
            own.apply_key(key);
        }
        Ok(own)
    }

    /// What one of its objects is called in a cluster. None if a value for that is missing.
    pub fn identity_in(manifest: &Manifest, values: &Values) -> Option<Identity> {
        let mut identity = manifest.identity.clone();
        if manifest.per_cluster {
            let names = json!({"namespace": identity.namespace, "name": identity.name});
            let mut names = Json::of(&names);
            let mut room = MAX_SUBSTITUTED_BYTES;
            variables::substitute(&mut names, values, &mut room).ok()?;
            identity.namespace = names.string_at(&["namespace"])?.into();
            identity.name = names.string_at(&["name"])?.into();
        }
        Some(identity)
    }
}
