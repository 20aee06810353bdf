//! Typed reads from one section of a kubeconfig, with errors that name the field and never its
//! value.

use std::{
    fmt::Display,
    io::Read,
    path::{Path, PathBuf},
};

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD};
use serde_json::Value;

use super::{AccessError, Trust};

const MAX_FILE_BYTES: u64 = 1 << 20;

pub(super) struct Fields<'a> {
    /// Such as `user "admin": `.
    pub place: String,
    pub value: &'a Value,
    /// What relative paths start from.
    pub directory: &'a Path,
    pub trust: Trust,
}

/// A member, whatever its letter case. Null and the empty string count as absent, as they do for
/// kubectl.
pub(super) fn member<'a>(object: &'a Value, name: &str) -> Option<&'a Value> {
    let object = object.as_object()?;
    let any_case = || {
        object
            .iter()
            .find(|(key, _)| key.eq_ignore_ascii_case(name))
            .map(|(_, value)| value)
    };
    object
        .get(name)
        .or_else(any_case)
        .filter(|value| !value.is_null() && *value != "")
}

pub(super) fn scalar(value: &Value) -> Option<String> {
    match value {
        Value::String(text) => Some(text.clone()),
        Value::Number(_) | Value::Bool(_) => Some(value.to_string()),
        _ => None,
    }
}

pub(super) fn read_limited(path: &Path, limit: u64) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(limit + 1)
        .read_to_end(&mut bytes)?;
    if bytes.len() as u64 > limit {
        return Err(std::io::Error::other(format!(
            "it is larger than {} MiB",
            limit >> 20
        )));
    }
    Ok(bytes)
}

pub(super) fn read_credential(path: &Path) -> Result<Vec<u8>, String> {
    read_limited(path, MAX_FILE_BYTES).map_err(|error| format!("cannot read {path:?}: {error}"))
}

impl<'a> Fields<'a> {
    pub fn error(&self, name: &str, problem: impl Display) -> AccessError {
        AccessError::new(format!("{}{name}: {problem}", self.place))
    }

    pub fn get(&self, name: &str) -> Option<&'a Value> {
        member(self.value, name)
    }

    pub fn within(&self, name: &str, value: &'a Value) -> Self {
        Self {
            place: format!("{}{name}.", self.place),
            value,
            ..*self
        }
    }

    pub fn text(&self, name: &str) -> Result<Option<String>, AccessError> {
        let text = |value| scalar(value).ok_or_else(|| self.error(name, "must be text"));
        self.get(name).map(text).transpose()
    }

    pub fn required(&self, name: &str) -> Result<String, AccessError> {
        self.text(name)?
            .ok_or_else(|| self.error(name, "is missing"))
    }

    pub fn flag(&self, name: &str) -> Result<bool, AccessError> {
        match self
            .text(name)?
            .map(|text| text.to_ascii_lowercase())
            .as_deref()
        {
            Some("true" | "yes" | "y" | "on") => Ok(true),
            Some("false" | "no" | "n" | "off") | None => Ok(false),
            Some(_) => Err(self.error(name, "must be true or false")),
        }
    }

    pub fn list(&self, name: &str) -> Result<&'a [Value], AccessError> {
        match self.get(name) {
            None => Ok(&[]),
            Some(Value::Array(items)) => Ok(items),
            Some(_) => Err(self.error(name, "must be a list")),
        }
    }

    pub fn texts(&self, name: &str) -> Result<Vec<String>, AccessError> {
        let texts: Option<_> = self.list(name)?.iter().map(scalar).collect();
        texts.ok_or_else(|| self.error(name, "must be a list of text"))
    }

    pub fn path(&self, name: &str) -> Result<Option<PathBuf>, AccessError> {
        match self.text(name)? {
            Some(_) if !self.trust.files => Err(self.error(
                name,
                "file paths are not allowed in an untrusted kubeconfig; put the data inline",
            )),
            path => Ok(path.map(|path| self.directory.join(path))),
        }
    }

    /// The bytes of `NAME-data`, else of the file `NAME`, with the field that they came from.
    pub fn data(
        &self,
        name: &str,
        files: &mut Vec<PathBuf>,
    ) -> Result<Option<(String, Vec<u8>)>, AccessError> {
        let inline = format!("{name}-data");
        let path = self.path(name)?;
        if let Some(mut text) = self.text(&inline)? {
            text.retain(|c| !c.is_ascii_whitespace() && c != '=');
            let bytes = STANDARD_NO_PAD
                .decode(text)
                .map_err(|_| self.error(&inline, "is not base64"))?;
            return Ok(Some((inline, bytes)));
        }
        let Some(path) = path else { return Ok(None) };
        files.push(path.clone());
        let bytes = read_credential(&path).map_err(|problem| self.error(name, problem))?;
        Ok(Some((name.into(), bytes)))
    }
}
