//! Reads manifests as kubectl does. No error quotes the text, which may come from a Secret.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::objects::marks::digest;

const MAX_OBJECTS: usize = 1000;
/// Of all sources together, both as text and as JSON once aliases are expanded.
const MAX_BYTES: usize = 8 << 20;

/// Names an object, whatever its API version.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Deserialize, Serialize)]
pub struct Identity {
    pub group: String,
    pub kind: String,
    /// `default` if the manifest names none. It means nothing for a kind that turns out to be cluster-scoped.
    pub namespace: String,
    pub name: String,
}

impl std::fmt::Display for Identity {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.namespace.as_str() {
            "default" => write!(f, "{} {}", self.kind, self.name),
            namespace => write!(f, "{} {namespace}/{}", self.kind, self.name),
        }
    }
}

impl Identity {
    /// Lower goes first, and is pruned last.
    pub fn rank(&self) -> u8 {
        match (self.group.as_str(), self.kind.as_str()) {
            ("", "Namespace") | ("apiextensions.k8s.io", "CustomResourceDefinition") => 0,
            ("", "ServiceAccount" | "ConfigMap" | "Secret")
            | ("scheduling.k8s.io", _)
            | (_, "Role" | "ClusterRole") => 1,
            // A webhook whose server is not up yet would refuse the rest.
            ("admissionregistration.k8s.io", _) => 3,
            _ => 2,
        }
    }
}

#[derive(Debug, PartialEq)]
pub struct Manifest {
    pub identity: Identity,
    pub api_version: String,
    pub body: Value,
    pub digest: String,
    /// The server's complaints about it may quote secret values.
    pub secret: bool,
}

/// A set's objects, in the order in which to apply them.
#[derive(Debug, PartialEq)]
pub struct Bundle {
    pub manifests: Vec<Manifest>,
    pub revision: String,
}

#[derive(Default)]
pub struct Reader {
    /// With the place where each stands.
    found: BTreeMap<Identity, (Manifest, String)>,
    text_bytes: usize,
    json_bytes: usize,
    /// Repeats included.
    objects: usize,
}

impl Reader {
    /// Reads the keys of one source, which must give at least one object: an emptied source is more often a mistake
    /// than a wish to delete everything.
    pub fn source<'a>(
        &mut self,
        name: &str,
        secret: bool,
        keys: impl IntoIterator<Item = (&'a str, &'a [u8])>,
    ) -> Result<(), String> {
        let before = self.objects;
        for (key, bytes) in keys {
            self.text_bytes += bytes.len();
            if self.text_bytes > MAX_BYTES {
                return Err(format!(
                    "{name}: the sources are larger than {} MiB together",
                    MAX_BYTES >> 20
                ));
            }
            let (text, _, garbled) = encoding_rs::UTF_8.decode(bytes);
            if garbled {
                return Err(format!("{name}, key {key}: is not UTF-8 text"));
            }
            for (number, (line, document)) in (1..).zip(documents(&text)) {
                let place = |offset: u64| {
                    format!(
                        "{name}, key {key}, document {number}, line {}",
                        line + offset
                    )
                };
                let values = values(document).map_err(|offset| {
                    let causes =
                        "tabs, odd characters, bad indentation, a repeated key or too many aliases";
                    format!(
                        "{}: not valid YAML or JSON; look for {causes}",
                        place(offset)
                    )
                })?;
                let blank = document
                    .lines()
                    .take_while(|line| line.trim().is_empty() || line.trim().starts_with('#'))
                    .count();
                let place = place(blank as u64);
                values
                    .into_iter()
                    .try_for_each(|value| self.object(value, secret, &place))
                    .map_err(|problem| format!("{place}: {problem}"))?;
            }
        }
        if self.objects == before {
            Err(format!("{name}: holds no objects"))
        } else {
            Ok(())
        }
    }

    fn object(&mut self, mut body: Value, secret: bool, place: &str) -> Result<(), String> {
        let is_list = body["kind"]
            .as_str()
            .is_some_and(|kind| kind.ends_with("List"));
        let items = body.get_mut("items").filter(|_| is_list).map(Value::take);
        // Also what is dropped below, or aliases there could be expanded without end.
        self.count(&body)?;
        if body.is_null() {
            return Ok(());
        }
        let text = |pointer: &str| {
            let text = body
                .pointer(pointer)
                .and_then(Value::as_str)
                .filter(|text| !text.is_empty());
            text.map(str::to_owned).ok_or_else(|| {
                format!(
                    "{} is missing, or is not text",
                    pointer[1..].replace('/', ".")
                )
            })
        };
        let api_version = text("/apiVersion")?;
        let kind = text("/kind")?;
        if let Some(items) = items {
            let items = match items {
                Value::Array(items) => items,
                Value::Null => Vec::new(),
                _ => return Err("items must be a list".into()),
            };
            for mut item in items {
                // The items of a typed list, such as a ConfigMapList, may leave these out.
                if let Some(item) = item.as_object_mut().filter(|_| kind != "List") {
                    item.entry("kind")
                        .or_insert(json!(kind.strip_suffix("List")));
                    item.entry("apiVersion").or_insert(json!(api_version));
                }
                self.object(item, secret, place)?;
            }
            return Ok(());
        }
        let declared = body
            .pointer("/metadata/namespace")
            .is_some_and(|namespace| !namespace.is_null() && namespace != "");
        let identity = Identity {
            group: api_version.split_once('/').unwrap_or_default().0.into(),
            name: text("/metadata/name")?,
            namespace: if declared {
                text("/metadata/namespace")?
            } else {
                "default".into()
            },
            kind,
        };
        let is_secret = (identity.group.as_str(), identity.kind.as_str()) == ("", "Secret");
        tidy(&mut body, is_secret)?;
        self.objects += 1;
        let manifest = Manifest {
            identity: identity.clone(),
            api_version,
            digest: digest(body.to_string(), 16),
            body,
            secret: secret || is_secret,
        };
        match self.found.get(&identity) {
            Some((first, at)) if first.digest != manifest.digest => {
                return Err(format!("{identity} is defined differently in {at}"));
            }
            Some(_) => {}
            None => drop(self.found.insert(identity, (manifest, place.into()))),
        }
        if self.found.len() > MAX_OBJECTS {
            return Err(format!("a set may have {MAX_OBJECTS} objects; split it"));
        }
        Ok(())
    }

    fn count(&mut self, value: &Value) -> Result<(), String> {
        self.json_bytes += value.to_string().len();
        if self.json_bytes > MAX_BYTES {
            return Err(format!(
                "a set may have {} MiB as JSON, with aliases expanded; split it",
                MAX_BYTES >> 20
            ));
        }
        Ok(())
    }

    pub fn finish(self) -> Bundle {
        let mut manifests: Vec<Manifest> = self
            .found
            .into_values()
            .map(|(manifest, _)| manifest)
            .collect();
        manifests.sort_by_key(|manifest| manifest.identity.rank());
        let all: String = manifests
            .iter()
            .map(|manifest| format!("{}{}", manifest.identity.namespace, manifest.digest))
            .collect();
        Bundle {
            revision: digest(all, 12),
            manifests,
        }
    }
}

/// Removes what `kubectl get` adds and an apply must not send.
fn tidy(body: &mut Value, is_secret: bool) -> Result<(), String> {
    let Some(object) = body.as_object_mut() else {
        return Ok(());
    };
    object.remove("status");
    if let Some(metadata) = object.get_mut("metadata").and_then(Value::as_object_mut) {
        let assigned = [
            "namespace",
            "uid",
            "resourceVersion",
            "generation",
            "creationTimestamp",
            "managedFields",
            "selfLink",
        ];
        metadata.retain(|key, _| !assigned.contains(&key.as_str()));
        if ["labels", "annotations"]
            .iter()
            .filter_map(|key| metadata.get(*key))
            .any(|map| !map.is_object() && !map.is_null())
        {
            return Err("metadata.labels and metadata.annotations must be mappings".into());
        }
    }
    // The server tracks no owner for what it makes of stringData, so an edit to that would go unseen.
    if is_secret && let Some(Value::Object(plain)) = object.remove("stringData") {
        let data = object.entry("data").or_insert(Value::Null);
        for (key, value) in plain {
            let text = value
                .as_str()
                .filter(|_| data.is_object() || data.is_null());
            data[&key] = json!(
                STANDARD.encode(text.ok_or_else(|| format!("stringData.{key} must be text"))?)
            );
        }
    }
    Ok(())
}

/// The pieces between `---` lines, each with the number of its first line.
fn documents(text: &str) -> Vec<(u64, &str)> {
    let mut pieces = Vec::new();
    let mut start = 0;
    let mut first_line = 1;
    let mut offset = 0;
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        if line
            .strip_prefix("---")
            .is_some_and(|rest| rest.trim().is_empty() || rest.trim().starts_with('#'))
        {
            let piece = &text[start..offset];
            // What stands before the first separator is a document only if it has contents.
            if start > 0
                || piece
                    .lines()
                    .any(|line| !line.trim().is_empty() && !line.trim().starts_with(['#', '%']))
            {
                pieces.push((first_line, piece));
            }
            start = offset + line.len();
            first_line = number + 1;
        }
        offset += line.len();
    }
    pieces.push((first_line, &text[start..]));
    pieces
}

/// The error is the line within the document, from 0.
fn values(document: &str) -> Result<Vec<Value>, u64> {
    if document.trim_start().starts_with('{')
        && let Ok(stream) = serde_json::Deserializer::from_str(document)
            .into_iter()
            .collect()
    {
        return Ok(stream);
    }
    let options = serde_saphyr::options! {
        legacy_octal_numbers: true,
        budget: serde_saphyr::budget! {
            max_nodes: 10_000 + document.len(),
            max_events: 20_000 + 2 * document.len(),
            max_total_scalar_bytes: MAX_BYTES,
            max_depth: 100,
            enforce_alias_anchor_ratio: false,
        },
    };
    let parsed = serde_saphyr::from_multiple_with_options(document, options);
    parsed.map_err(|error| error.location().map_or(0, |at| at.line().saturating_sub(1)))
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};

    use super::*;

    const ONE: &str =
        "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    x\n    ---\n";
    const TWO: &str = "apiVersion: v1\nkind: Namespace\nmetadata: {name: b}\n";

    fn read(text: impl AsRef<[u8]>) -> Result<Bundle, String> {
        let mut reader = Reader::default();
        reader.source("Secret s", false, [("k", text.as_ref())])?;
        Ok(reader.finish())
    }

    #[test]
    fn every_usual_form_gives_the_same_bundle() {
        let clean = read(format!("{ONE}---\n{TWO}")).unwrap();
        let [two, one] = [0, 1].map(|index| &clean.manifests[index].body);
        assert_eq!(
            (&two["kind"], &one["data"]["text"]),
            (&json!("Namespace"), &json!("x\n---\n"))
        );
        let typed = json!({"apiVersion": "v1", "kind": "NamespaceList", "items": [{"metadata": {"name": "b"}}]});
        for variant in [
            format!("\u{feff}# note\n---\n{TWO}--- # next\n---\n\n{ONE}---\n# end\n")
                .replace('\n', "\r\n"),
            format!("{one}\n{two:#}"),
            format!("{ONE}---\n{typed}\n---\n{TWO}"),
            json!({"apiVersion": "v1", "kind": "List", "items": [one, two]}).to_string(),
            format!(
                "{}---\n{TWO}status: {{}}\n",
                ONE.replace("name: a", "name: a\n  namespace: default\n  uid: x")
            ),
        ] {
            assert_eq!(read(&variant).unwrap(), clean, "{variant}");
        }
        let old_yaml = read(format!(
            "{TWO}spec: {{mode: 0644, on_off: yes, 80: x, base: &b {{c: 1}}, merged: {{<<: *b}}}}"
        ))
        .unwrap();
        let spec =
            json!({"mode": 420, "on_off": true, "80": "x", "base": {"c": 1}, "merged": {"c": 1}});
        assert_eq!(old_yaml.manifests[0].body["spec"], spec);
    }

    #[test]
    fn an_error_gives_the_place_and_none_of_the_text() {
        let bomb: String = (1..12)
            .map(|level| {
                format!(
                    "l{level}: &l{level} [{}]\n",
                    format!("*l{},", level - 1).repeat(9)
                )
            })
            .collect();
        let many: String = (0..1001)
            .map(|number| {
                format!(
                    "---\n{}",
                    TWO.replace("name: b", &format!("name: n{number}"))
                )
            })
            .collect();
        let long = "x".repeat(50_000);
        let aliases = "*a,".repeat(50);
        let dropped = |start: &str| {
            format!("---\napiVersion: v1\n{start}: [&a {long}, {aliases}]\n").repeat(4)
        };
        for (text, expected) in [
            (
                format!("---\n{TWO}---\nkind: A\npassword: hunter2: x\n"),
                "Secret s, key k, document 2, line 7: not valid",
            ),
            (
                format!("{TWO}---\n# note\napiVersion: v1\nkind: Secret\nx: hunter2"),
                "document 2, line 6: metadata.name is missing",
            ),
            ("hunter2".into(), "apiVersion is missing"),
            (
                format!("{ONE}---\n{ONE}    hunter2\n"),
                "defined differently in Secret s, key k, document 1",
            ),
            ("# nothing\n---\n".into(), "holds no objects"),
            (format!("l0: &l0 hunter2\n{bomb}"), "too many aliases"),
            (many, "may have 1000 objects"),
            (
                dropped("kind: List\nitems: []\nother"),
                "with aliases expanded",
            ),
            (
                dropped("kind: A\nmetadata: {name: a}\nstatus"),
                "with aliases expanded",
            ),
            (
                format!("{TWO}---\napiVersion: v1\nkind: List\nitems: {{a: hunter2}}"),
                "items must be a list",
            ),
            (" ".repeat(MAX_BYTES + 1), "larger than 8 MiB"),
        ] {
            let error = read(text).unwrap_err();
            assert!(
                error.contains(expected) && !error.contains("hunter2"),
                "{error}"
            );
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 2000, ..ProptestConfig::default() })]

        #[test]
        fn any_text_gives_objects_or_an_error_with_its_source(
            text in r"(---|\r?\n|#|é|\{|\}| |apiVersion: v1\n|kind: (List|Secret)\n|metadata: (3|\{name: a\})\n|(items|data|stringData): (\[1\]|\{a: b\})\n){0,9}",
        ) {
            prop_assert!(read(text).map_or_else(|error| error.starts_with("Secret s"), |bundle| !bundle.manifests.is_empty()));
        }
    }
}
