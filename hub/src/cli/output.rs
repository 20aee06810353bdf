//! Writing to a terminal or a pipe.

use std::io::{ErrorKind, IsTerminal, Write};

use unicode_width::UnicodeWidthStr;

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

/// Whether a character could move the cursor, recolour the screen or reorder the line.
pub fn is_unsafe(c: char) -> bool {
    c.is_control() || matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}')
}

/// Someone else's text, as one line that a terminal only shows.
pub fn plain(text: &str) -> String {
    text.replace(is_unsafe, " ")
}

pub fn wants_colour(stream: &impl IsTerminal) -> bool {
    stream.is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|set| set.is_empty())
}

/// Aligned columns. Rows that are rendered later keep to the widths so far, and get no second header.
pub struct Table {
    header: Vec<&'static str>,
    widths: Vec<usize>,
}

impl Table {
    /// Cells beyond the header's are left out.
    pub fn new(header: &[&'static str]) -> Self {
        Self {
            header: header.into(),
            widths: Vec::new(),
        }
    }

    pub fn render(&mut self, mut rows: Vec<Vec<String>>) -> String {
        if self.widths.is_empty() && !rows.is_empty() {
            self.widths = vec![0; self.header.len()];
            rows.insert(0, self.header.iter().map(|title| (*title).into()).collect());
        }
        let rows: Vec<Vec<String>> = rows
            .iter()
            .map(|row| row.iter().map(|cell| plain(cell)).collect())
            .collect();
        for row in &rows {
            self.widths
                .iter_mut()
                .zip(row)
                .for_each(|(width, cell)| *width = cell.width().max(*width));
        }
        let colour = wants_colour(&std::io::stdout());
        let cell = |(text, width): (&String, &usize)| {
            let code = match text.as_str() {
                "Healthy" | "ok" => Some(32),
                "Degraded" => Some(33),
                "Unreachable" | "Invalid" | "FAIL" => Some(31),
                _ => None,
            };
            let painted = code
                .filter(|_| colour)
                .map_or_else(|| text.clone(), |code| format!("\x1b[{code}m{text}\x1b[0m"));
            painted + &" ".repeat(width - text.width() + 2)
        };
        rows.iter()
            .map(|row| {
                row.iter()
                    .zip(&self.widths)
                    .map(cell)
                    .collect::<String>()
                    .trim_end()
                    .to_owned()
                    + "\n"
            })
            .collect()
    }
}
