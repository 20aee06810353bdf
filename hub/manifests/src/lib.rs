//! Reads manifests as kubectl does. No error quotes the text, which may come from a Secret.

mod bundle;
mod digest_key;
mod documents;
mod go_syntax;
mod hooks;
mod identity;
mod json;
mod manifest;
pub mod packed;
mod scalars;
mod template;
mod variables;
mod yaml;

use std::collections::BTreeMap;

pub use bundle::{Bundle, ReadOptions};
pub use digest_key::{DigestKey, is_keyed};
use documents::Document;
pub use hooks::Release;
use hooks::SkippedHook;
pub use identity::{ApplyOrder, Identity};
pub use json::Json;
pub use manifest::Manifest;
use manifest::text_at;
pub use template::Values;
use yaml::SyntaxError;

/// An inventory of this many objects fits into its ConfigMap.
const MAX_OBJECTS: usize = 1000;
/// Of all sources together, both as text and as JSON once aliases are expanded.
pub const MAX_MEBIBYTES: usize = 32;
pub const MAX_BYTES: usize = MAX_MEBIBYTES << 20;
/// An opened mapping or list can take 16 times as much as its text.
const MAX_DOCUMENT_MEBIBYTES: usize = 8;
const MAX_DOCUMENT_BYTES: usize = MAX_DOCUMENT_MEBIBYTES << 20;

#[derive(Default)]
pub struct Reader {
    options: ReadOptions,
    reads_stored_sources: bool,
    found: BTreeMap<Identity, Found>,
    skipped_hooks: Vec<SkippedHook>,
    empty_file: Option<String>,
    text_bytes: usize,
    json_bytes: usize,
    /// Repeats included.
    objects: usize,
}

struct Found {
    manifest: Manifest,
    /// The object's source, key, document and line.
    place: String,
}

impl Reader {
    pub fn new(options: ReadOptions) -> Self {
        Self {
            options,
            ..Self::default()
        }
    }

    /// For ConfigMaps and Secrets, which may hold YAML 1.2 that an earlier release accepted.
    pub fn of_stored_sources(options: ReadOptions) -> Self {
        Self {
            reads_stored_sources: true,
            ..Self::new(options)
        }
    }

    /// Reads one source, which must give at least one object: an emptied source is more often a
    /// mistake than a wish to delete everything.
    pub fn source(
        &mut self,
        name: &str,
        read_files: impl FnOnce(&mut Self) -> Result<(), String>,
    ) -> Result<(), String> {
        let objects_before = self.objects;
        read_files(self)?;
        if self.objects == objects_before {
            return Err(format!("{name}: holds no objects"));
        }
        Ok(())
    }

    /// Reads a file, or one key of a ConfigMap or Secret.
    pub fn file(&mut self, name: &str, secret: bool, bytes: &[u8]) -> Result<(), String> {
        self.text_bytes += bytes.len();
        if self.text_bytes > MAX_BYTES {
            return Err(format!(
                "{name}: the manifests are larger than {MAX_MEBIBYTES} MiB together"
            ));
        }
        let (text, _, garbled) = encoding_rs::UTF_8.decode(bytes);
        if garbled {
            return Err(format!("{name}: is not UTF-8 text"));
        }
        if text.trim().is_empty() {
            self.empty_file.get_or_insert_with(|| name.into());
        }
        for (number, document) in (1..).zip(documents::split(&text)) {
            self.document(&document, secret, &format!("{name}, document {number}"))?;
        }
        Ok(())
    }

    fn document(&mut self, document: &Document, secret: bool, place: &str) -> Result<(), String> {
        if document.text.len() > MAX_DOCUMENT_BYTES {
            return Err(format!(
                "{place}: is larger than {MAX_DOCUMENT_MEBIBYTES} MiB; put --- between its objects"
            ));
        }
        let values = document.values(MAX_DOCUMENT_BYTES).or_else(|error| {
            let may_be_yaml_1_2 = self.reads_stored_sources && error.is_in_syntax;
            let stored = may_be_yaml_1_2.then(|| document.as_yaml_1_2(MAX_DOCUMENT_BYTES));
            let SyntaxError { line, problem, .. } = error;
            let message = || format!("{place}, line {line}: not valid YAML or JSON: {problem}");
            stored.flatten().ok_or_else(message)
        })?;
        let place = format!("{place}, line {}", document.first_line_of_contents());
        for value in values {
            self.value(value, secret, &place)
                .map_err(|problem| format!("{place}: {problem}"))?;
        }
        Ok(())
    }

    /// Reads an object, or a list of them.
    fn value(&mut self, mut body: Json, secret: bool, place: &str) -> Result<(), String> {
        let is_list = body
            .string_at(&["kind"])
            .is_some_and(|kind| kind.ends_with("List"));
        let list = body.fields().filter(|_| is_list);
        let items = list.and_then(|list| list.remove("items"));
        // What is dropped below counts too, or aliases there could be expanded without end.
        self.count(&body)?;
        if body.is_null() {
            return Ok(());
        }
        let Some(mut items) = items else {
            return self.object(body, secret, place);
        };
        let api_version = text_at(&mut body, &["apiVersion"])?;
        let kind = text_at(&mut body, &["kind"])?;
        if items.is_null() {
            return Ok(());
        }
        for mut item in items.items().ok_or("items must be a list")?.drain(..) {
            // The items of a typed list, such as a ConfigMapList, may leave out their type.
            if let Some(fields) = item.fields().filter(|_| kind != "List") {
                let item_kind = Json::of(&kind.strip_suffix("List"));
                fields.entry("kind".into()).or_insert(item_kind);
                fields
                    .entry("apiVersion".into())
                    .or_insert(Json::of(&api_version));
            }
            self.value(item, secret, place)?;
        }
        Ok(())
    }

    fn object(&mut self, mut body: Json, secret: bool, place: &str) -> Result<(), String> {
        match SkippedHook::of(&mut body) {
            Some(hook) if self.skipped_hooks.len() < MAX_OBJECTS => self.skipped_hooks.push(hook),
            Some(_) => return Err(format!("a set may have {MAX_OBJECTS} hooks")),
            None => self.add(
                Manifest::new(body, self.options.namespace(), secret)?,
                place,
            )?,
        }
        Ok(())
    }

    fn add(&mut self, manifest: Manifest, place: &str) -> Result<(), String> {
        self.objects += 1;
        let identity = manifest.identity.clone();
        if let Some(first) = self.found.get(&identity) {
            if first.manifest.digest != manifest.digest {
                return Err(format!(
                    "{identity} is defined differently in {}",
                    first.place
                ));
            }
            return Ok(());
        }
        let place = place.to_owned();
        self.found.insert(identity, Found { manifest, place });
        if self.found.len() > MAX_OBJECTS {
            return Err(format!("a set may have {MAX_OBJECTS} objects; split it"));
        }
        Ok(())
    }

    fn count(&mut self, value: &Json) -> Result<(), String> {
        self.json_bytes += value.to_string().len();
        if self.json_bytes > MAX_BYTES {
            return Err(format!(
                "a set may have {MAX_MEBIBYTES} MiB as JSON, with aliases expanded; split it"
            ));
        }
        Ok(())
    }

    pub fn finish(self) -> Bundle {
        let manifests = self.found.into_values().map(|found| found.manifest);
        Bundle::new(
            manifests.collect(),
            self.skipped_hooks,
            self.empty_file,
            self.options,
        )
    }
}

#[cfg(test)]
mod tests;
