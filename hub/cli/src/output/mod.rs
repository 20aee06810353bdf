//! Writing to a terminal or a pipe.

pub mod data;

use std::io::{ErrorKind, IsTerminal, Write};

use clap::ValueEnum;
use serde::Serialize;
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

/// One long cell does not widen every other row beyond this.
const WIDEST_PADDING: usize = 120;

/// Writes to standard output, and ends the program quietly if nobody reads it any more.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout
        .write_all(text.as_bytes())
        .and_then(|()| stdout.flush())
    {
        Err(error) if error.kind() == ErrorKind::BrokenPipe => std::process::exit(0),
        written => Ok(written?),
    }
}

/// Prints one line, which may hold someone else's text.
pub fn say(line: &str) -> anyhow::Result<()> {
    print(&format!("{}\n", plain(line)))
}

/// Whether a character could move the cursor, recolour the screen or reorder the line.
fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Untrusted text as one line, without characters that a terminal would act on.
pub fn plain(text: &str) -> String {
    text.replace(is_unsafe, " ")
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
}

/// Aligned columns. Rows that are rendered later keep to the widths so far, and get no second
/// header.
pub struct Table {
    header: Vec<String>,
    widths: Vec<usize>,
    /// The least width of the first column, for rows that are still to come.
    pub first_width: usize,
}

impl Table {
    /// Cells beyond the header's are left out.
    pub fn new(header: &[impl AsRef<str>]) -> Self {
        Self {
            header: header.iter().map(|title| title.as_ref().into()).collect(),
            widths: Vec::new(),
            first_width: 0,
        }
    }

    pub fn render(&mut self, mut rows: Vec<Vec<String>>) -> String {
        if self.widths.is_empty() && !rows.is_empty() {
            self.widths = vec![0; self.header.len()];
            self.widths[0] = self.first_width;
            rows.insert(0, self.header.clone());
        }
        for row in &mut rows {
            for (cell, width) in row.iter_mut().zip(&mut self.widths) {
                *cell = plain(cell);
                *width = cell.width().min(WIDEST_PADDING).max(*width);
            }
        }
        let colour = wants_colour(&std::io::stdout());
        let mut text = String::new();
        for row in &rows {
            let mut line = String::new();
            for (cell, width) in row.iter().zip(&self.widths) {
                line += &if colour { painted(cell) } else { cell.clone() };
                line += &" ".repeat(width.saturating_sub(cell.width()) + 2);
            }
            text += line.trim_end();
            text.push('\n');
        }
        text
    }
}

/// A cell that holds a verdict, in that verdict's colour.
fn painted(cell: &str) -> String {
    const RED: u8 = 31;
    const GREEN: u8 = 32;
    const YELLOW: u8 = 33;
    let colour = match cell {
        "Healthy" | "ok" => GREEN,
        "Degraded" => YELLOW,
        "Unreachable" | "Invalid" | "FAIL" => RED,
        _ => return cell.into(),
    };
    format!("\x1b[{colour}m{cell}\x1b[0m")
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Json,
    Yaml,
}

impl Format {
    /// Whether the format is for a program to read.
    pub fn is_data(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }
}

pub fn print_data(value: &impl Serialize, format: Format) -> anyhow::Result<()> {
    print(&match format {
        Format::Json => data::json(value)?,
        _ => data::yaml(&serde_json::to_value(value)?)?,
    })
}

/// Prints these fields of each item.
pub fn print_csv(fields: &[&str], items: &[impl Serialize]) -> anyhow::Result<()> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(fields)?;
    for item in items {
        let item = serde_json::to_value(item)?;
        writer.write_record(fields.iter().map(|field| csv_cell(&item[field])))?;
    }
    print(&String::from_utf8(writer.into_inner()?)?)
}

fn csv_cell(value: &Value) -> String {
    let text = match value {
        Value::Null => return String::new(),
        Value::String(text) => plain(text),
        Value::Object(labels) => {
            let pair = |(key, value): (&String, &Value)| {
                format!("{key}={}", value.as_str().unwrap_or_default())
            };
            plain(&Vec::from_iter(labels.iter().map(pair)).join(","))
        }
        other => return other.to_string(),
    };
    // A spreadsheet would run these as formulas. Some split at a semicolon, whatever the quotes
    // say.
    let as_text = |part: &str| {
        let is_formula = part
            .trim_start_matches([' ', '"'])
            .starts_with(['=', '+', '-', '@']);
        if is_formula {
            format!("'{part}")
        } else {
            part.to_owned()
        }
    };
    text.split(';').map(as_text).collect::<Vec<_>>().join(";")
}

/// A line of progress on a terminal.
pub struct Progress {
    is_shown: bool,
}

impl Progress {
    /// It is not shown where it could overwrite a login's prompt.
    pub fn new(may_prompt: bool) -> Self {
        Self {
            is_shown: !may_prompt && std::io::stderr().is_terminal(),
        }
    }

    /// Replaces the line. Empty text clears it.
    pub fn show(&self, text: &str) {
        if self.is_shown {
            eprint!("\r{text:<60}\r");
        }
    }
}
