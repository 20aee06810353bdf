//! The two things that kubectl's port of libyaml accepts, and libyaml itself does not.
//!
//! They are `\'` within double quotes, and a plain scalar that ends in a colon within a flow
//! collection, as in `[a:]`. Only the parser knows which kind of scalar a character is in. So the
//! character is replaced by an ordinary one before parsing, and put back in each scalar afterwards.

use libyaml_safer::ScalarStyle;

/// Unicode reserves these two for a program's own use.
const COLON: char = '\u{fdd0}';
const BACKSLASH: char = '\u{fdd1}';

/// None if nothing needs replacing, or the text has one of the replacements itself.
pub fn mask(text: &str) -> Option<String> {
    let mut masked = String::new();
    let mut copied_to = 0;
    for (at, found) in text.match_indices([':', '\\']) {
        let (before, after) = (&text[..at], &text[at + 1..]);
        let replacement = match found {
            ":" if ends_a_plain_scalar(before, after) => COLON,
            "\\" if escapes_a_single_quote(before, after) => BACKSLASH,
            _ => continue,
        };
        masked.push_str(&text[copied_to..at]);
        masked.push(replacement);
        copied_to = at + 1;
    }
    let is_needed = copied_to > 0 && !text.contains([COLON, BACKSLASH]);
    is_needed.then(|| masked + &text[copied_to..])
}

pub fn unmask(scalar: &str, style: ScalarStyle) -> String {
    let is_an_escape = style == ScalarStyle::DoubleQuoted;
    let backslash = if is_an_escape { "" } else { "\\" };
    scalar.replace(COLON, ":").replace(BACKSLASH, backslash)
}

/// After a quoted key, a collection, an alias, an anchor or a tag, such a colon starts a value.
fn ends_a_plain_scalar(before: &str, after: &str) -> bool {
    const FLOW: [char; 5] = [',', '[', ']', '{', '}'];
    if !after.starts_with(FLOW) && !after.starts_with('?') {
        return false;
    }
    // Bounded, so that a long run of colons costs no more than its length.
    let recent = &before[before.floor_char_boundary(before.len().saturating_sub(256))..];
    let mut words = recent
        .trim_end()
        .rsplit(|c: char| c.is_whitespace() || FLOW.contains(&c));
    let word = words.next().unwrap_or_default();
    !matches!(word, "" | "?") && !word.ends_with(['"', '\'']) && !word.starts_with(['*', '&', '!'])
}

fn escapes_a_single_quote(before: &str, after: &str) -> bool {
    let earlier_backslashes = || before.len() - before.trim_end_matches('\\').len();
    after.starts_with('\'') && earlier_backslashes() % 2 == 0
}
