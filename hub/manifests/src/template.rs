//! One string with `${cluster.name}` and its like. A value is never read again.

use std::collections::BTreeMap;

/// How many defaults may stand inside each other.
const MAX_DEPTH: usize = 8;

/// One WorkloadCluster's values.
pub struct Values<'a> {
    pub name: &'a str,
    pub namespace: &'a str,
    pub labels: &'a BTreeMap<String, String>,
    pub annotations: &'a BTreeMap<String, String>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, derive_more::Display)]
pub enum Variable {
    #[display("name")]
    Name,
    #[display("namespace")]
    Namespace,
    #[display("label {_0}")]
    Label(String),
    #[display("annotation {_0}")]
    Annotation(String),
}

pub struct Template<'a>(Vec<Part<'a>>);

enum Part<'a> {
    Text(&'a str),
    Reference {
        variable: Variable,
        default: Option<Template<'a>>,
    },
}

impl Values<'_> {
    pub fn get(&self, variable: &Variable) -> Option<&str> {
        match variable {
            Variable::Name => Some(self.name),
            Variable::Namespace => Some(self.namespace),
            Variable::Label(key) => self.labels.get(key).map(String::as_str),
            Variable::Annotation(key) => self.annotations.get(key).map(String::as_str),
        }
    }
}

impl Variable {
    fn named(name: &str) -> Option<Self> {
        match name.split_once('.')? {
            ("cluster", "name") => Some(Self::Name),
            ("cluster", "namespace") => Some(Self::Namespace),
            (_, "") => None,
            ("labels", key) => Some(Self::Label(key.into())),
            ("annotations", key) => Some(Self::Annotation(key.into())),
            _ => None,
        }
    }
}

impl<'a> Template<'a> {
    /// Fails on what is meant as a variable, but is not written as one.
    pub fn parse(text: &'a str) -> Result<Self, String> {
        Self::parse_within(text, 0)
    }

    fn parse_within(mut text: &'a str, depth: usize) -> Result<Self, String> {
        let mut parts = Vec::new();
        while let Some((start, variable, rest)) = first_variable(text)? {
            let (default, after) = match rest.strip_prefix(":-").and_then(split_at_closing_brace) {
                Some(_) if depth == MAX_DEPTH => {
                    return Err(format!("defaults are nested more than {MAX_DEPTH} deep"));
                }
                Some((default, after)) => (Some(Self::parse_within(default, depth + 1)?), after),
                None => (
                    None,
                    rest.strip_prefix('}')
                        .ok_or_else(|| miswritten(&variable))?,
                ),
            };
            parts.extend([
                Part::Text(&text[..start]),
                Part::Reference { variable, default },
            ]);
            text = after;
        }
        parts.push(Part::Text(text));
        Ok(Self(parts))
    }

    pub fn variables(&self) -> Vec<&Variable> {
        let mut all = Vec::new();
        for part in &self.0 {
            if let Part::Reference { variable, default } = part {
                all.push(variable);
                all.extend(default.iter().flat_map(Self::variables));
            }
        }
        all
    }

    /// `room` is how many bytes the values may still add to the set.
    pub fn fill(&self, values: &Values, room: &mut usize) -> Result<String, String> {
        let mut filled = String::new();
        for part in &self.0 {
            let (variable, default) = match part {
                Part::Text(text) => {
                    filled += text;
                    continue;
                }
                Part::Reference { variable, default } => (variable, default),
            };
            match (values.get(variable), default) {
                // As in a shell, the default also replaces an empty value.
                (None | Some(""), Some(default)) => filled += &default.fill(values, room)?,
                (Some(value), _) => {
                    *room = room
                        .checked_sub(value.len())
                        .ok_or_else(|| format!("the {variable} makes the set too large"))?;
                    filled += value;
                }
                (None, None) => return Err(format!("the WorkloadCluster has no {variable}")),
            }
        }
        Ok(filled)
    }
}

/// Where the first variable's `${` is, the variable, and what follows its name.
fn first_variable(text: &str) -> Result<Option<(usize, Variable, &str)>, String> {
    let is_in_name = |c: char| c.is_ascii_alphanumeric() || "-_./".contains(c);
    for (start, opening) in text.match_indices("${") {
        let inside = &text[start + opening.len()..];
        let trimmed = inside.trim_start_matches(' ');
        let rest = trimmed.trim_start_matches(is_in_name);
        let name = &trimmed[..trimmed.len() - rest.len()];
        // A call or an index, as in JavaScript's `${labels.join()}`.
        if rest.starts_with(['(', '[']) {
            continue;
        }
        if let Some(variable) = Variable::named(name).filter(|_| trimmed.len() == inside.len()) {
            return Ok(Some((start, variable, rest)));
        }
        let lower_case = name.to_ascii_lowercase();
        let meant = Variable::named(&lower_case)
            .or_else(|| Variable::named(lower_case.strip_prefix("cluster.")?));
        if let Some(meant) = meant {
            return Err(miswritten(&meant));
        }
    }
    Ok(None)
}

fn miswritten(variable: &Variable) -> String {
    let name = match variable {
        Variable::Name | Variable::Namespace => format!("cluster.{variable}"),
        Variable::Label(key) => format!("labels.{key}"),
        Variable::Annotation(key) => format!("annotations.{key}"),
    };
    format!("a variable must be written as ${{{name}}} or ${{{name}:-TEXT}}")
}

/// Splits at the first `}` that closes no `{`.
fn split_at_closing_brace(text: &str) -> Option<(&str, &str)> {
    let mut open: usize = 0;
    for (index, brace) in text.match_indices(['{', '}']) {
        match (brace, open) {
            ("{", _) => open += 1,
            (_, 0) => return Some((&text[..index], &text[index + 1..])),
            _ => open -= 1,
        }
    }
    None
}
