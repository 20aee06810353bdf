//! Reads and merges kubeconfigs.
//!
//! kube's own reader is not used, because it runs plugins and reads files for whoever wrote the
//! kubeconfig, and its errors quote credentials.

use std::{
    collections::BTreeMap,
    fmt,
    path::{Path, PathBuf},
    sync::Arc,
};

use serde_json::{Value, json};

use super::{
    Access, AccessError, BuiltInPlugins, Credentials, Details, Endpoint, Location, Trust,
    exec::{Logins, PluginSources},
    fields::{Fields, member, read_limited, scalar},
};

const MAX_BYTES: u64 = 64 << 20;

/// A parsed kubeconfig. Each context is validated only when asked for, so a bad context does not
/// affect the others. Contexts with the same exec plugin share its runs.
///
/// ```
/// use cluster_tracker::{Kubeconfig, Trust};
///
/// let kubeconfig = Kubeconfig::parse(b"
/// clusters: [{name: a, cluster: {server: 'https://127.0.0.1:6443'}}]
/// users: [{name: a, user: {tokenFile: /etc/shadow}}]
/// contexts: [{name: a, context: {cluster: a, user: a}}]
/// ")?;
/// let refusal = kubeconfig.access(Some("a"), Trust::untrusted()).unwrap_err();
/// assert!(refusal.to_string().contains("tokenFile"));
/// # Ok::<(), cluster_tracker::AccessError>(())
/// ```
#[derive(Default, derive_more::Debug)]
#[debug("Kubeconfig({:?})", contexts.keys())]
pub struct Kubeconfig {
    clusters: Sections,
    pub(super) users: Sections,
    contexts: Sections,
    current: Option<String>,
    logins: Logins,
}

type Sections = BTreeMap<String, Section>;

pub(super) struct Section {
    value: Value,
    directory: Arc<Path>,
    /// The same document has another, different entry of this name.
    ambiguous: bool,
}

impl Kubeconfig {
    /// Parses YAML or JSON of up to 64 MiB. Several documents are merged, and the first to define a
    /// name wins.
    pub fn parse(bytes: &[u8]) -> Result<Self, AccessError> {
        let mut kubeconfig = Self::default();
        kubeconfig.merge(bytes, Path::new(""))?;
        Ok(kubeconfig)
    }

    /// A kubeconfig with one context, from the `cluster` and `user` sections of that context.
    pub fn single(cluster: Value, user: Value) -> Self {
        let only = |value: Value| {
            let section = Section {
                value,
                directory: Path::new("").into(),
                ambiguous: false,
            };
            Sections::from([("default".into(), section)])
        };
        Self {
            clusters: only(cluster),
            users: only(user),
            contexts: only(json!({"cluster": "default", "user": "default"})),
            ..Self::default()
        }
    }

    /// Reads files and merges them as kubectl merges `KUBECONFIG`. Blocks the thread.
    pub fn read(paths: &[PathBuf]) -> Result<Self, AccessError> {
        let mut kubeconfig = Self::default();
        for path in paths {
            let failed = |problem: &dyn fmt::Display| {
                AccessError::new(format!("kubeconfig {path:?}: {problem}"))
            };
            let bytes = read_limited(path, MAX_BYTES).map_err(|error| failed(&error))?;
            let path = std::path::absolute(path).map_err(|error| failed(&error))?;
            kubeconfig
                .merge(&bytes, path.parent().unwrap_or(&path))
                .map_err(|error| failed(&error))?;
        }
        Ok(kubeconfig)
    }

    /// The names of the contexts, sorted.
    pub fn contexts(&self) -> impl Iterator<Item = &str> {
        self.contexts.keys().map(String::as_str)
    }

    /// Validates one context: the named one, else the current one, else the only one. Blocks the
    /// thread to read the files that it names, where `trust` allows them.
    pub fn access(&self, context: Option<&str>, trust: Trust) -> Result<Access, AccessError> {
        self.build_access(context, trust, None)
    }

    /// The same, with some exec plugins built in. Those need no trust.
    #[cfg(feature = "hub")]
    pub fn access_with(
        &self,
        context: Option<&str>,
        trust: Trust,
        built_in: &dyn BuiltInPlugins,
    ) -> Result<Access, AccessError> {
        self.build_access(context, trust, Some(built_in))
    }

    fn build_access(
        &self,
        context: Option<&str>,
        trust: Trust,
        built_in: Option<&dyn BuiltInPlugins>,
    ) -> Result<Access, AccessError> {
        let (context, cluster) = self.context_and_cluster(context, trust)?;
        let user = context
            .text("user")?
            .map(|user| section(&self.users, "user", &user, trust))
            .transpose()?;
        let mut files = Vec::new();
        let with_files = |error: AccessError, files: &[PathBuf]| AccessError {
            files: files.to_vec(),
            ..error
        };
        let plugins = PluginSources {
            logins: &self.logins,
            built_in,
        };
        let mut credentials = match user {
            Some(user) => Credentials::from_user(&user, &cluster, &mut files, plugins)
                .map_err(|error| with_files(error, &files))?,
            None => Credentials::default(),
        };
        let endpoint = Endpoint::from_cluster(&cluster, &mut files)
            .map_err(|error| with_files(error, &files))?;
        if endpoint.tls.is_none() {
            // As with kubectl, no credential travels in clear.
            credentials = Credentials::default();
        }
        let namespace = context
            .text("namespace")?
            .unwrap_or_else(|| "default".into());
        Ok(Access(Arc::new(Details {
            endpoint: Arc::new(endpoint),
            credentials: Arc::new(credentials),
            namespace,
            files,
        })))
    }

    /// Where a context's cluster is. No file or credential is read, so this also works for many
    /// contexts that [`Self::access`] refuses.
    #[cfg(feature = "hub")]
    pub fn location(&self, context: Option<&str>) -> Result<Location, AccessError> {
        let (_, cluster) = self.context_and_cluster(context, Trust::untrusted())?;
        Location::from_cluster(&cluster)
    }

    pub(super) fn context_and_cluster(
        &self,
        context: Option<&str>,
        trust: Trust,
    ) -> Result<(Fields<'_>, Fields<'_>), AccessError> {
        let only = self.contexts().next().filter(|_| self.contexts.len() == 1);
        let Some(name) = context.or(self.current.as_deref()).or(only) else {
            let count = self.contexts.len();
            return Err(AccessError::new(format!(
                "current-context: is not set, and there are {count} contexts"
            )));
        };
        let context = section(&self.contexts, "context", name, trust)?;
        let cluster = section(
            &self.clusters,
            "cluster",
            &context.required("cluster")?,
            trust,
        )?;
        Ok((context, cluster))
    }

    fn merge(&mut self, bytes: &[u8], directory: &Path) -> Result<(), AccessError> {
        let directory: Arc<Path> = directory.into();
        let mut recognised = false;
        let documents = documents(bytes)?;
        for document in &documents {
            let top = Fields {
                place: String::new(),
                value: document,
                directory: &directory,
                trust: Trust::untrusted(),
            };
            self.current = self.current.take().or(top.text("current-context")?);
            recognised |= top.get("kind").is_some_and(|kind| kind == "Config");
            for (list, body, merged) in [
                ("clusters", "cluster", &mut self.clusters),
                ("users", "user", &mut self.users),
                ("contexts", "context", &mut self.contexts),
            ] {
                let mut found = Sections::new();
                for entry in top.list(list)? {
                    recognised = true;
                    let Some(name) = member(entry, "name").and_then(scalar) else {
                        continue;
                    };
                    let value = member(entry, body).cloned().unwrap_or_default();
                    found
                        .entry(name)
                        .and_modify(|first| first.ambiguous |= first.value != value)
                        .or_insert(Section {
                            value,
                            directory: directory.clone(),
                            ambiguous: false,
                        });
                }
                for (name, section) in found {
                    merged.entry(name).or_insert(section);
                }
            }
        }
        if !recognised && !documents.is_empty() {
            return Err(AccessError::new(
                "not a kubeconfig: it has no clusters, users or contexts".to_owned(),
            ));
        }
        Ok(())
    }
}

fn documents(bytes: &[u8]) -> Result<Vec<Value>, AccessError> {
    if bytes.len() as u64 > MAX_BYTES {
        return Err(AccessError::new(format!(
            "larger than {} MiB",
            MAX_BYTES >> 20
        )));
    }
    let (text, _, _) = encoding_rs::UTF_8.decode(bytes);
    // Not all JSON is YAML: its strings may hold characters that YAML forbids.
    if let Ok(json) = serde_json::from_str(&text) {
        return Ok(vec![json]);
    }
    let options = serde_saphyr::options! {
        strict_booleans: true,
        leading_zero_numbers_as_strings: true,
        underscored_numbers_as_strings: true,
        // In proportion to the input, so that a large fleet's file fits and aliases cannot blow up
        // a small one.
        budget: serde_saphyr::budget! {
            max_nodes: 10_000 + text.len(),
            max_events: 20_000 + 2 * text.len(),
            max_total_scalar_bytes: (1 << 20) + 16 * text.len(),
            enforce_alias_anchor_ratio: false,
        },
    };
    serde_saphyr::from_multiple_with_options(&text, options).map_err(|error| {
        // The parser's own message quotes the source, which holds credentials.
        let place = error
            .location()
            .map(|at| format!(" at line {}, column {}", at.line(), at.column()));
        AccessError::new(format!(
            "not valid YAML{}; look for tabs, odd characters, bad indentation, a repeated key or \
             too many aliases",
            place.unwrap_or_default()
        ))
    })
}

pub(super) fn section<'a>(
    sections: &'a Sections,
    kind: &str,
    name: &str,
    trust: Trust,
) -> Result<Fields<'a>, AccessError> {
    let place = format!("{kind} {:?}: ", crate::id::printable(name));
    match sections.get(name) {
        None => Err(AccessError::new(format!(
            "{place}is not in the kubeconfig's {kind}s"
        ))),
        Some(section) if section.ambiguous => Err(AccessError::new(format!(
            "{place}is defined twice, differently"
        ))),
        Some(section) if !section.value.is_object() && !section.value.is_null() => Err(
            AccessError::new(format!("{place}{kind}: must be a mapping")),
        ),
        Some(section) => Ok(Fields {
            place,
            value: &section.value,
            directory: &section.directory,
            trust,
        }),
    }
}
