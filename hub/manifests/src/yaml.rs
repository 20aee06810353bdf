//! Turns YAML into JSON values as kubectl does.
//!
//! kubectl's parser is a port of libyaml, and so is this one. The serde libraries for YAML refuse
//! some of that syntax and repeated keys, and give scalars other meanings.

use std::{
    collections::HashMap,
    panic::{AssertUnwindSafe, catch_unwind},
};

use libyaml_safer::{EventData, Parser, ScalarStyle};

use super::{
    go_syntax,
    json::{ArrayText, Fields, Json},
    scalars::Scalar,
};

pub const MAX_DEPTH: usize = 100;
/// How many nodes aliases may add beyond one for each byte of the text.
pub const SPARE_NODES: usize = 10_000;
/// Each anchor keeps a copy of its node. This many nested ones may each hold a whole document.
const ANCHOR_COPIES: usize = 4;

/// What is wrong, in words that quote nothing of the text.
pub struct SyntaxError {
    /// Counted from 0.
    pub line: u64,
    pub problem: &'static str,
    /// False if the syntax is sound, and a limit or a value is the problem.
    pub is_in_syntax: bool,
}

#[derive(Clone, Copy, Default)]
struct Size {
    nodes: usize,
    bytes: usize,
}

#[derive(Clone)]
enum Node {
    Scalar(Scalar),
    /// The key `<<`.
    Merge,
    Collection(Json),
}

struct Anchored {
    node: Node,
    size: Size,
    height: usize,
}

struct Composer<'a> {
    parser: Parser<&'a [u8]>,
    line: u64,
    is_masked: bool,
    has_syntax_error: bool,
    anchors: HashMap<String, Anchored>,
    limit: Size,
    /// Of the values so far, with aliases expanded.
    size: Size,
    /// Of the anchors' copies.
    copied: Size,
    /// The greatest depth within the node that is being read.
    deepest: usize,
}

/// The documents of a text that ends in a line break. Together they may hold `max_bytes` of
/// scalars.
pub fn values(text: &str, max_bytes: usize) -> Result<Vec<Json>, SyntaxError> {
    let masked = go_syntax::mask(text);
    let mut parser = Parser::new();
    parser.set_input(masked.as_deref().unwrap_or(text).as_bytes());
    let mut composer = Composer {
        parser,
        line: 0,
        is_masked: masked.is_some(),
        has_syntax_error: false,
        anchors: HashMap::new(),
        limit: Size {
            nodes: SPARE_NODES + text.len(),
            bytes: max_bytes,
        },
        size: Size::default(),
        copied: Size::default(),
        deepest: 0,
    };
    composer.documents().map_err(|problem| SyntaxError {
        line: composer.line,
        problem,
        is_in_syntax: composer.has_syntax_error,
    })
}

impl Size {
    fn add(&mut self, more: Self, limit: Self, times: usize) -> Result<(), &'static str> {
        self.nodes += more.nodes;
        self.bytes += more.bytes;
        if self.nodes > limit.nodes * times {
            return Err("too many aliases: they may add 10,000 values, and one for each byte");
        }
        if self.bytes > limit.bytes * times {
            return Err("too many aliases: they may expand a document to 8 MiB");
        }
        Ok(())
    }
}

impl Node {
    fn into_json(self) -> Result<Json, &'static str> {
        match self {
            Self::Scalar(scalar) => {
                let value = scalar.into_value().ok_or("a number is infinite or NaN")?;
                Ok(Json::of(&value))
            }
            Self::Merge => Ok(Json::of("<<")),
            Self::Collection(value) => Ok(value),
        }
    }
}

impl Composer<'_> {
    fn event(&mut self) -> Result<EventData, &'static str> {
        // The library panics at some syntax, such as `[!tag, a]`. The parser is not used after that.
        let Ok(parsed) = catch_unwind(AssertUnwindSafe(|| self.parser.parse())) else {
            self.has_syntax_error = true;
            return Err("the parser cannot read what follows; check its tags");
        };
        match parsed {
            Ok(event) => {
                self.line = event.start_mark.line;
                Ok(event.data)
            }
            Err(error) => {
                self.line = error.problem_mark().map_or(self.line, |mark| mark.line);
                self.has_syntax_error = error.problem_mark().is_some();
                Err(error.problem())
            }
        }
    }

    fn documents(&mut self) -> Result<Vec<Json>, &'static str> {
        let mut values = Vec::new();
        loop {
            match self.event()? {
                EventData::StreamEnd => return Ok(values),
                EventData::StreamStart { .. }
                | EventData::DocumentStart { .. }
                | EventData::DocumentEnd { .. } => {}
                start => values.push(self.node(start, 0)?.into_json()?),
            }
        }
    }

    fn grow(&mut self, size: Size, depth: usize) -> Result<(), &'static str> {
        if depth > MAX_DEPTH {
            return Err("nested more than 100 deep");
        }
        self.deepest = self.deepest.max(depth);
        self.size.add(size, self.limit, 1)
    }

    /// Reads the node that begins with this event.
    fn node(&mut self, start: EventData, depth: usize) -> Result<Node, &'static str> {
        let size_before = self.size;
        let deepest_before = std::mem::take(&mut self.deepest);
        self.grow(Size { nodes: 1, bytes: 0 }, depth)?;
        let (anchor, node) = match start {
            EventData::Alias { anchor } => (None, self.alias(&anchor, depth)?),
            EventData::Scalar {
                anchor,
                tag,
                mut value,
                style,
                ..
            } => {
                if self.is_masked {
                    value = go_syntax::unmask(&value, style);
                }
                self.grow(
                    Size {
                        nodes: 0,
                        bytes: value.len(),
                    },
                    depth,
                )?;
                (anchor, scalar(value, tag.as_deref(), style)?)
            }
            EventData::SequenceStart { anchor, .. } => (anchor, self.sequence(depth + 1)?),
            EventData::MappingStart { anchor, .. } => (anchor, self.mapping(depth + 1)?),
            _ => return Err("a value is missing"),
        };
        if let Some(name) = anchor {
            let size = Size {
                nodes: self.size.nodes - size_before.nodes,
                bytes: self.size.bytes - size_before.bytes,
            };
            self.copied.add(size, self.limit, ANCHOR_COPIES)?;
            let anchored = Anchored {
                node: node.clone(),
                size,
                height: self.deepest - depth,
            };
            self.anchors.insert(name, anchored);
        }
        self.deepest = self.deepest.max(deepest_before);
        Ok(node)
    }

    fn alias(&mut self, name: &str, depth: usize) -> Result<Node, &'static str> {
        let anchored = self.anchors.get(name).ok_or("an alias has no anchor")?;
        self.grow(anchored.size, depth + anchored.height)?;
        Ok(self.anchors[name].node.clone())
    }

    fn sequence(&mut self, depth: usize) -> Result<Node, &'static str> {
        let mut items = ArrayText::default();
        loop {
            match self.event()? {
                EventData::SequenceEnd => return Ok(Node::Collection(items.finish())),
                start => items.push(&self.node(start, depth)?.into_json()?),
            }
        }
    }

    /// A later value wins, whether it comes from a repeated key or a merge.
    fn mapping(&mut self, depth: usize) -> Result<Node, &'static str> {
        const BAD_KEY: &str = "a key is empty, a list or a mapping";
        let mut fields = Fields::new();
        loop {
            let key = match self.event()? {
                EventData::MappingEnd => return Ok(Node::Collection(Json::of(&fields))),
                start => self.node(start, depth)?,
            };
            let start = self.event()?;
            let value = self.node(start, depth)?.into_json()?;
            match key {
                Node::Merge => merge(&mut fields, value)?,
                Node::Scalar(key) => {
                    fields.insert(key.into_key().ok_or(BAD_KEY)?, value);
                }
                Node::Collection(_) => return Err(BAD_KEY),
            }
        }
    }
}

fn scalar(text: String, tag: Option<&str>, style: ScalarStyle) -> Result<Node, &'static str> {
    let is_plain = style == ScalarStyle::Plain;
    if text == "<<" && tag.map_or(is_plain, |tag| tag.ends_with(":merge")) {
        return Ok(Node::Merge);
    }
    let scalar = Scalar::new(text, tag, is_plain).ok_or("a value does not fit its tag")?;
    Ok(Node::Scalar(scalar))
}

/// Of several mappings to merge, the first wins.
fn merge(fields: &mut Fields, mut merged: Json) -> Result<(), &'static str> {
    let mappings = match merged.items() {
        Some(mappings) => std::mem::take(mappings),
        None => vec![merged],
    };
    for mut mapping in mappings.into_iter().rev() {
        let mapping = mapping
            .fields()
            .ok_or("<< needs a mapping or a list of mappings")?;
        fields.extend(std::mem::take(mapping));
    }
    Ok(())
}
