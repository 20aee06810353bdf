//! Splits a text into its YAML or JSON documents, and knows on which line each begins.
//!
//! The YAML library reads streams of documents too, but not one that mixes in streams of JSON, as
//! kubectl does, and it does not say where a document began.

use super::{
    json::{Json, Normalized},
    yaml::{self, SyntaxError},
};

/// The text between two `---` lines.
pub struct Document<'a> {
    pub text: &'a str,
    /// Counted from 1 in the whole text.
    first_line: u64,
}

pub fn split(text: &str) -> Vec<Document<'_>> {
    let mut documents = Vec::new();
    let mut start = 0;
    let mut first_line = 1;
    let mut offset = 0;
    for (number, line) in (1..).zip(text.split_inclusive('\n')) {
        if line.strip_prefix("---").is_some_and(is_blank) {
            let text = &text[start..offset];
            // The text before the first separator is a document only if it has contents.
            if start > 0 || !text.lines().all(is_preamble) {
                documents.push(Document { text, first_line });
            }
            start = offset + line.len();
            first_line = number + 1;
        }
        offset += line.len();
    }
    let text = &text[start..];
    documents.push(Document { text, first_line });
    documents
}

fn is_blank(line: &str) -> bool {
    let line = line.trim();
    line.is_empty() || line.starts_with('#')
}

fn is_preamble(line: &str) -> bool {
    is_blank(line) || line.trim().starts_with('%')
}

impl Document<'_> {
    /// The first line that is neither empty nor a comment.
    pub fn first_line_of_contents(&self) -> u64 {
        let blank = self.text.lines().take_while(|line| is_blank(line));
        self.first_line + blank.count() as u64
    }

    /// Usually one value, but JSON objects may follow each other without a separator. An error's
    /// line is counted from 1 in the whole text.
    pub fn values(&self, max_scalar_bytes: usize) -> Result<Vec<Json>, SyntaxError> {
        if self.text.trim_start().starts_with('{') {
            let stream = serde_json::Deserializer::from_str(self.text);
            let values = stream
                .into_iter()
                .map(|read| read.map(|Normalized::<true>(json)| json));
            if let Ok(values) = values.collect() {
                return Ok(values);
            }
        }
        // kubectl ends the last line too, which shows in a block scalar.
        let text = format!("{}\n", self.text.strip_suffix('\n').unwrap_or(self.text));
        yaml::values(&text, max_scalar_bytes).map_err(|error| SyntaxError {
            line: self.first_line + error.line,
            ..error
        })
    }

    /// The first release read YAML 1.2, which has syntax that kubectl refuses, such as `[::1]`.
    /// Users have such sources stored.
    pub fn as_yaml_1_2(&self, max_scalar_bytes: usize) -> Option<Vec<Json>> {
        let max_nodes = yaml::SPARE_NODES + self.text.len();
        let options = serde_saphyr::options! {
            legacy_octal_numbers: true,
            budget: serde_saphyr::budget! {
                max_nodes: max_nodes,
                max_events: 2 * max_nodes,
                max_total_scalar_bytes: max_scalar_bytes,
                max_depth: yaml::MAX_DEPTH,
                enforce_alias_anchor_ratio: false,
            },
        };
        let values = serde_saphyr::from_multiple_with_options(self.text, options).ok()?;
        Some(
            values
                .into_iter()
                .map(|Normalized::<false>(json)| json)
                .collect(),
        )
    }
}
