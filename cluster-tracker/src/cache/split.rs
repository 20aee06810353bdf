//! Cuts a response into objects as its bytes arrive, holding at most one at a time.
//!
//! serde_json is not used for this, because it needs the whole of a list before it gives the first
//! item.

use memchr::{memchr, memchr2};
use serde::Deserialize;
use serde_json::value::RawValue;

use crate::Error;

/// A watch event's type and object.
pub(super) fn event(line: &[u8]) -> Result<(&str, &[u8]), Error> {
    #[derive(Deserialize)]
    struct Event<'a> {
        r#type: &'a str,
        #[serde(borrow)]
        object: &'a RawValue,
    }
    if let Some(parts) = event_in_usual_layout(line) {
        return Ok(parts);
    }
    let event: Event = serde_json::from_slice(line)?;
    Ok((event.r#type, event.object.get().as_bytes()))
}

/// Knowing the API server's own layout saves a pass over the object.
fn event_in_usual_layout(line: &[u8]) -> Option<(&str, &[u8])> {
    let rest = line.strip_prefix(br#"{"type":""#)?;
    let (kind, rest) = rest.split_at(memchr(b'"', rest)?);
    let object = rest.strip_prefix(br#"","object":"#)?.strip_suffix(b"}")?;
    if !object.ends_with(b"}") {
        return None;
    }
    Some((str::from_utf8(kind).ok()?, object))
}

fn append(buffer: &mut Vec<u8>, bytes: &[u8], limit: usize) -> Result<(), Error> {
    if buffer.len() + bytes.len() > limit {
        return Err(Error::TooLarge {
            what: "an object",
            limit,
        });
    }
    buffer.extend_from_slice(bytes);
    Ok(())
}

/// Splits a watch stream into its lines.
pub(super) struct Lines {
    partial: Vec<u8>,
    limit: usize,
}

impl Lines {
    pub fn new(limit: usize) -> Self {
        Self {
            partial: Vec::new(),
            limit,
        }
    }

    pub fn push(
        &mut self,
        mut chunk: &[u8],
        mut each: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        while let Some(end) = memchr(b'\n', chunk) {
            let mut line = &chunk[..end];
            if !self.partial.is_empty() || line.len() > self.limit {
                append(&mut self.partial, line, self.limit)?;
                line = &self.partial;
            }
            if !line.trim_ascii().is_empty() {
                each(line)?;
            }
            // Not `clear`: an idle watch would keep the room of its largest object for good.
            self.partial = Vec::new();
            chunk = &chunk[end + 1..];
        }
        append(&mut self.partial, chunk, self.limit)
    }
}

/// Splits a list into the elements of its top-level `items`, and the envelope around them.
#[derive(Default)]
pub(super) struct Items {
    limit: usize,
    /// The list so far, with `items` left empty.
    envelope: Vec<u8>,
    item: Vec<u8>,
    in_items: bool,
    in_string: bool,
    escaped: bool,
    depth: usize,
}

impl Items {
    pub fn new(limit: usize) -> Self {
        Self {
            limit,
            ..Self::default()
        }
    }

    pub fn push(
        &mut self,
        chunk: &[u8],
        mut each: impl FnMut(&[u8]) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let mut start = 0;
        let mut at = 0;
        while at < chunk.len() {
            if self.in_string {
                at = self.skip_string(chunk, at);
                continue;
            }
            let byte = chunk[at];
            at += 1;
            match byte {
                b'"' => self.in_string = true,
                b',' | b']' if self.in_items && self.depth == 2 => {
                    append(&mut self.item, &chunk[start..at - 1], self.limit)?;
                    if !self.item.trim_ascii().is_empty() {
                        each(&self.item)?;
                    }
                    self.item.clear();
                    start = at;
                    if byte == b']' {
                        self.in_items = false;
                        self.depth = 1;
                        start = at - 1;
                    }
                }
                b'[' if !self.in_items && self.depth == 1 => {
                    append(&mut self.envelope, &chunk[start..at], self.limit)?;
                    self.in_items = self.envelope_opens_items();
                    self.depth = 2;
                    start = at;
                }
                b'{' | b'[' => self.depth += 1,
                b'}' | b']' => self.depth = self.depth.saturating_sub(1),
                _ => {}
            }
        }
        append(
            if self.in_items {
                &mut self.item
            } else {
                &mut self.envelope
            },
            &chunk[start..],
            self.limit,
        )
    }

    /// What surrounds the items. It is valid JSON only if the list arrived whole.
    pub fn envelope(&self) -> &[u8] {
        &self.envelope
    }

    fn skip_string(&mut self, chunk: &[u8], at: usize) -> usize {
        if std::mem::take(&mut self.escaped) {
            return at + 1;
        }
        let Some(offset) = memchr2(b'"', b'\\', &chunk[at..]) else {
            return chunk.len();
        };
        self.escaped = chunk[at + offset] == b'\\';
        self.in_string = self.escaped;
        at + offset + 1
    }

    fn envelope_opens_items(&self) -> bool {
        let key = self.envelope[..self.envelope.len() - 1]
            .trim_ascii_end()
            .strip_suffix(b":");
        let before = key.and_then(|key| key.trim_ascii_end().strip_suffix(b"\"items\""));
        before.is_some_and(|before| matches!(before.trim_ascii_end().last(), Some(b'{' | b',')))
    }
}

#[cfg(test)]
mod tests {
    use proptest::{prelude::*, test_runner::RngSeed};
    use serde_json::{Value, json};

    use super::*;

    fn any_json() -> impl Strategy<Value = Value> {
        let text = || prop_oneof![r#"[\]\[{}",:\\a\né]{0,6}"#, Just("items".to_owned())];
        prop_oneof![
            text().prop_map(Value::from),
            any::<i32>().prop_map(Value::from)
        ]
        .prop_recursive(3, 24, 4, move |inner| {
            prop_oneof![
                prop::collection::vec(inner.clone(), 0..4).prop_map(Value::from),
                prop::collection::vec((text(), inner), 0..4).prop_map(Value::from_iter),
            ]
        })
    }

    fn keep(found: &mut Vec<Value>) -> impl FnMut(&[u8]) -> Result<(), Error> {
        |bytes| {
            found.push(serde_json::from_slice(bytes)?);
            Ok(())
        }
    }

    #[test]
    fn an_event_reads_the_same_in_any_layout() {
        for line in [
            r#"{"type":"ADDED","object":{"a":1}}"#,
            r#"{"object": {"a":1}, "type": "ADDED"} "#,
        ] {
            assert_eq!(
                event(line.as_bytes()).unwrap(),
                ("ADDED", &br#"{"a":1}"#[..])
            );
        }
    }

    #[test]
    fn an_endless_object_is_refused_at_the_limit() {
        let mut items = Items::new(100);
        items.push(br#"{"items":[{"a":""#, |_| Ok(())).unwrap();
        assert!(matches!(
            items.push(&[b'x'; 100], |_| Ok(())),
            Err(Error::TooLarge { .. })
        ));
        assert!(matches!(
            Lines::new(100).push(&[b'x'; 101], |_| Ok(())),
            Err(Error::TooLarge { .. })
        ));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1),
            ..ProptestConfig::default()
        })]

        #[test]
        fn any_list_cut_anywhere_gives_its_items(
            wanted in prop::collection::vec(any_json(), 0..5),
            other in any_json(),
            size in 1..40usize,
            pretty: bool,
        ) {
            let mut list = json!({"a\"items": other, "items": wanted, "metadata": other});
            let text = if pretty { format!("{list:#}") } else { list.to_string() };
            let envelope = |items: &Items| serde_json::from_slice::<Value>(items.envelope()).ok();
            let mut items = Items::new(1 << 20);
            let mut found = Vec::new();
            for chunk in text.as_bytes().chunks(size) {
                prop_assert_eq!(envelope(&items), None, "a cut list must not pass");
                items.push(chunk, keep(&mut found)).unwrap();
            }
            list["items"] = json!([]);
            prop_assert_eq!(found, wanted);
            prop_assert_eq!(envelope(&items), Some(list));
        }

        #[test]
        fn any_stream_cut_anywhere_gives_its_lines(
            wanted in prop::collection::vec(any_json(), 0..5),
            size in 1..40usize,
        ) {
            let text: String = wanted.iter().map(|line| format!("{line}\r\n\n")).collect();
            let mut lines = Lines::new(1 << 20);
            let mut found = Vec::new();
            for chunk in text.as_bytes().chunks(size) {
                lines.push(chunk, keep(&mut found)).unwrap();
            }
            prop_assert_eq!(found, wanted);
        }

        #[test]
        fn garbage_never_makes_the_splitter_hold_more_than_its_limit(
            pieces in prop::collection::vec(r#"\{"items":\[|[\]\[{}",:\\ a]{1,8}"#, 0..60),
        ) {
            let mut items = Items::new(64);
            for piece in pieces {
                if items.push(piece.as_bytes(), |_| Ok(())).is_err() {
                    break;
                }
            }
            prop_assert!(items.item.len() <= 64 && items.envelope.len() <= 64);
        }
    }
}
