//! What an unquoted YAML scalar means to kubectl, which reads a dialect of YAML 1.1.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::Value;

const STANDARD_TAG: &str = "tag:yaml.org,2002:";

/// A scalar, before it becomes a JSON value or key.
#[derive(Clone)]
pub enum Scalar {
    Null,
    Bool(bool),
    Integer(i64),
    Float(f64),
    Text(String),
}

impl Scalar {
    /// None if the text does not fit its tag.
    pub fn new(text: String, tag: Option<&str>, is_plain: bool) -> Option<Self> {
        let Some(tag) = tag else {
            return Some(if is_plain {
                resolve(text)
            } else {
                Self::Text(text)
            });
        };
        let wanted = tag.strip_prefix(STANDARD_TAG).unwrap_or_default();
        if wanted == "binary" {
            let bytes = STANDARD.decode(text.replace(['\n', '\r'], "")).ok()?;
            return Some(Self::Text(String::from_utf8_lossy(&bytes).into()));
        }
        if !["null", "bool", "int", "float"].contains(&wanted) {
            return Some(Self::Text(text));
        }
        match (wanted, resolve(text)) {
            ("null", found @ Self::Null)
            | ("bool", found @ Self::Bool(_))
            | ("int" | "float", found @ Self::Integer(_))
            | ("float", found @ Self::Float(_)) => Some(found),
            _ => None,
        }
    }

    /// None for infinity and NaN, which JSON lacks.
    pub fn into_value(self) -> Option<Value> {
        match self {
            Self::Null => Some(Value::Null),
            Self::Bool(value) => Some(value.into()),
            Self::Integer(number) => Some(number.into()),
            Self::Float(number) => number.is_finite().then(|| json_number(number)),
            Self::Text(text) => Some(text.into()),
        }
    }

    pub fn into_key(self) -> Option<String> {
        match self {
            Self::Null => None,
            Self::Bool(value) => Some(value.to_string()),
            Self::Integer(number) => Some(number.to_string()),
            Self::Float(number) => Some(float_key(number as f32)),
            Self::Text(text) => Some(text),
        }
    }
}

/// Go writes a whole float as an integer, so `replicas: 2.0` reaches the server as `2`.
pub fn json_number(number: f64) -> Value {
    match number.to_string().parse::<i64>() {
        Ok(whole) => whole.into(),
        Err(_) => number.into(),
    }
}

fn resolve(text: String) -> Scalar {
    match text.as_str() {
        "" | "~" | "null" | "Null" | "NULL" => Scalar::Null,
        "y" | "Y" | "yes" | "Yes" | "YES" | "true" | "True" | "TRUE" | "on" | "On" | "ON" => {
            Scalar::Bool(true)
        }
        "n" | "N" | "no" | "No" | "NO" | "false" | "False" | "FALSE" | "off" | "Off" | "OFF" => {
            Scalar::Bool(false)
        }
        ".nan" | ".NaN" | ".NAN" => Scalar::Float(f64::NAN),
        ".inf" | ".Inf" | ".INF" | "+.inf" | "+.Inf" | "+.INF" => Scalar::Float(f64::INFINITY),
        "-.inf" | "-.Inf" | "-.INF" => Scalar::Float(f64::NEG_INFINITY),
        _ => number(&text).unwrap_or(Scalar::Text(text)),
    }
}

/// A number that overflows, such as the commit `35e8120`, is text.
fn number(text: &str) -> Option<Scalar> {
    let is_number = match text.bytes().next()? {
        b'0'..=b'9' | b'+' | b'-' => true,
        b'.' => underscores_separate_digits(text),
        _ => false,
    };
    if !is_number {
        return None;
    }
    let digits = text.replace('_', "");
    integer(&digits).or_else(|| {
        let float: f64 = digits.parse().ok()?;
        float.is_finite().then_some(Scalar::Float(float))
    })
}

fn underscores_separate_digits(text: &str) -> bool {
    let is_digit = |c: char| c.is_ascii_digit();
    text.match_indices('_')
        .all(|(at, _)| text[..at].ends_with(is_digit) && text[at + 1..].starts_with(is_digit))
}

fn integer(text: &str) -> Option<Scalar> {
    let unsigned = text.strip_prefix(['+', '-']).unwrap_or(text);
    let (radix, digits) = match unsigned.as_bytes() {
        [b'0', b'x' | b'X', ..] => (16, &unsigned[2..]),
        [b'0', b'o' | b'O', ..] => (8, &unsigned[2..]),
        [b'0', b'b' | b'B', ..] => (2, &unsigned[2..]),
        [b'0', ..] => (8, unsigned),
        _ => (10, unsigned),
    };
    // Only after this one prefix does kubectl take a sign.
    if digits.starts_with(['+', '-']) && !text.starts_with("0b") {
        return None;
    }
    let magnitude = i128::from_str_radix(digits, radix).ok()?;
    let number = if text.starts_with('-') {
        -magnitude
    } else {
        magnitude
    };
    match i64::try_from(number) {
        Ok(number) => Some(Scalar::Integer(number)),
        Err(_) if unsigned == text => Some(Scalar::Float(u64::try_from(number).ok()? as f64)),
        Err(_) => None,
    }
}

/// As Go's `%g` writes it.
fn float_key(number: f32) -> String {
    let scientific = format!("{number:e}");
    let Some((mantissa, exponent)) = scientific.split_once('e') else {
        return scientific
            .to_lowercase()
            .replace("inf", ".inf")
            .replace("nan", ".nan");
    };
    match exponent.parse::<i32>() {
        Ok(exponent) if !(-4..6).contains(&exponent) => format!("{mantissa}e{exponent:+03}"),
        _ => number.to_string(),
    }
}
