//! Writing to a terminal or a pipe.

use std::io::{ErrorKind, Write};

/// Writes to standard output, and ends the program quietly if nobody reads it any more.
pub fn print(text: &str) -> anyhow::Result<()> {
    let mut stdout = std::io::stdout().lock();
    match stdout.write_all(text.as_bytes()).and_then(|()| stdout.flush()) {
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
