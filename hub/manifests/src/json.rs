//! JSON that is kept as text, and decoded (*opened*) only where it is read or edited.
//!
//! A `serde_json::Value` takes 700 bytes for a map of one entry, so a megabyte of tiny maps becomes
//! hundreds. The text here is what a `Value` would print: no spaces, and keys in order.

use std::{collections::BTreeMap, fmt};

use serde::{
    Deserialize, Deserializer, Serialize,
    de::{MapAccess, SeqAccess, Visitor},
};
use serde_json::{
    Value,
    value::{RawValue, to_raw_value},
};

use super::scalars::json_number;

pub type Fields = BTreeMap<String, Json>;

#[derive(Clone, Debug, Serialize)]
#[serde(untagged)]
pub enum Json {
    Text(Box<RawValue>),
    Object(Fields),
    Array(Vec<Json>),
}

impl<'de> Deserialize<'de> for Json {
    fn deserialize<D: Deserializer<'de>>(text: D) -> Result<Self, D::Error> {
        Deserialize::deserialize(text).map(Self::Text)
    }
}

impl fmt::Display for Json {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Text(text) => f.write_str(text.get()),
            open => Self::of(open).fmt(f),
        }
    }
}

impl Json {
    /// Null if the value cannot be written as JSON, which is never so for this crate's values.
    pub fn of(value: &(impl Serialize + ?Sized)) -> Self {
        Self::Text(to_raw_value(value).unwrap_or_default())
    }

    /// For text that a `Json` has printed. Any other may give null.
    pub fn from_printed(text: String) -> Self {
        Self::Text(RawValue::from_string(text).unwrap_or_default())
    }

    /// Decodes everything, at the cost in memory that this type exists to avoid.
    pub fn to_value(&self) -> Value {
        serde_json::from_str(&self.to_string()).unwrap_or_default()
    }

    /// None once it has been opened.
    pub fn text(&self) -> Option<&str> {
        match self {
            Self::Text(text) => Some(text.get()),
            Self::Object(_) | Self::Array(_) => None,
        }
    }

    pub fn is_null(&self) -> bool {
        self.text() == Some("null")
    }

    pub fn as_string(&self) -> Option<String> {
        serde_json::from_str(self.text()?).ok()
    }

    /// Opens an object.
    pub fn fields(&mut self) -> Option<&mut Fields> {
        if let Some(text) = self.text().filter(|text| text.starts_with('{')) {
            *self = Self::Object(serde_json::from_str(text).ok()?);
        }
        match self {
            Self::Object(fields) => Some(fields),
            _ => None,
        }
    }

    /// Opens an array.
    pub fn items(&mut self) -> Option<&mut Vec<Self>> {
        if let Some(text) = self.text().filter(|text| text.starts_with('[')) {
            *self = Self::Array(serde_json::from_str(text).ok()?);
        }
        match self {
            Self::Array(items) => Some(items),
            _ => None,
        }
    }

    /// The value at a path; none if the field is absent or null.
    pub fn at(&mut self, path: &[&str]) -> Option<&mut Self> {
        let mut node = self;
        for name in path {
            node = node.fields()?.get_mut(*name)?;
        }
        Some(node).filter(|node| !node.is_null())
    }

    pub fn string_at(&mut self, path: &[&str]) -> Option<String> {
        self.at(path)?.as_string()
    }

    /// Sets the value at a path. Anything on the path that is not an object is replaced by one.
    pub fn set(&mut self, path: &[&str], value: &(impl Serialize + ?Sized)) {
        let [name, rest @ ..] = path else {
            *self = Self::of(value);
            return;
        };
        if self.fields().is_none() {
            *self = Self::Object(Fields::new());
        }
        if let Self::Object(fields) = self {
            let field = fields.entry((*name).into());
            field
                .or_insert(Self::Object(Fields::new()))
                .set(rest, value);
        }
    }
}

/// An array that grows as text.
#[derive(Default)]
pub struct ArrayText(String);

impl ArrayText {
    pub fn push(&mut self, item: &Json) {
        if !self.0.is_empty() {
            self.0.push(',');
        }
        self.0.push_str(&item.to_string());
    }

    pub fn finish(self) -> Json {
        Json::from_printed(format!("[{}]", self.0))
    }
}

/// Reads what a user wrote, in any serde format. Of a repeated key the last wins. With
/// `NUMBERS_AS_GO`, a number that is no `i64` is written as Go writes a float.
pub struct Normalized<const NUMBERS_AS_GO: bool>(pub Json);

impl<'de, const NUMBERS_AS_GO: bool> Deserialize<'de> for Normalized<NUMBERS_AS_GO> {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        input.deserialize_any(Normalizer::<NUMBERS_AS_GO>).map(Self)
    }
}

struct Normalizer<const NUMBERS_AS_GO: bool>;

impl<'de, const NUMBERS_AS_GO: bool> Visitor<'de> for Normalizer<NUMBERS_AS_GO> {
    type Value = Json;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("any JSON value")
    }

    fn visit_unit<E>(self) -> Result<Json, E> {
        Ok(Json::of(&()))
    }

    fn visit_none<E>(self) -> Result<Json, E> {
        Ok(Json::of(&()))
    }

    fn visit_bool<E>(self, value: bool) -> Result<Json, E> {
        Ok(Json::of(&value))
    }

    fn visit_i64<E>(self, value: i64) -> Result<Json, E> {
        Ok(Json::of(&value))
    }

    fn visit_u64<E>(self, value: u64) -> Result<Json, E> {
        if NUMBERS_AS_GO && i64::try_from(value).is_err() {
            return Ok(Json::of(&json_number(value as f64)));
        }
        Ok(Json::of(&value))
    }

    fn visit_f64<E>(self, value: f64) -> Result<Json, E> {
        if NUMBERS_AS_GO {
            return Ok(Json::of(&json_number(value)));
        }
        Ok(Json::of(&value))
    }

    fn visit_str<E>(self, value: &str) -> Result<Json, E> {
        Ok(Json::of(value))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Json, A::Error> {
        let mut array = ArrayText::default();
        while let Some(Normalized::<NUMBERS_AS_GO>(item)) = items.next_element()? {
            array.push(&item);
        }
        Ok(array.finish())
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Json, A::Error> {
        let mut fields = Fields::new();
        while let Some((name, Normalized::<NUMBERS_AS_GO>(value))) = entries.next_entry()? {
            fields.insert(name, value);
        }
        Ok(Json::of(&fields))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WRITTEN: &str = r#"{ "b": [1, -2.50, {"z": null, "y": "\u00e9\n"}], "a": 1, "a": {} }"#;

    fn read() -> Json {
        serde_json::from_str::<Normalized<false>>(WRITTEN)
            .unwrap()
            .0
    }

    #[test]
    fn it_prints_what_a_value_does_whether_it_is_open_or_not() {
        let expected = serde_json::from_str::<Value>(WRITTEN).unwrap().to_string();
        let mut json = read();
        assert_eq!(json.to_string(), expected);
        json.at(&["b"]).unwrap().items().unwrap()[2]
            .fields()
            .unwrap();
        assert_eq!(json.to_string(), expected);
    }

    #[test]
    fn an_edit_opens_nothing_beside_its_path() {
        let mut json = read();
        json.set(&["a", "new", "field"], "x");
        let fields = json.fields().unwrap();
        assert_eq!(fields["a"].to_string(), r#"{"new":{"field":"x"}}"#);
        assert!(fields["b"].text().is_some());
    }
}
