//! Reads the code that the manual's pages show.

use std::fs;

use pulldown_cmark::{CodeBlockKind, Event, Options, Parser, Tag};
use testbed::in_repository;

/// A piece of a page.
#[derive(Debug)]
pub struct Shown {
    /// Relative to the repository's root.
    pub page: String,
    pub text: String,
}

#[derive(Default)]
pub struct Manual {
    /// What stands between backticks.
    pub spans: Vec<Shown>,
    /// Each command of the shell blocks. A pipeline has several.
    pub commands: Vec<Shown>,
    pub yaml: Vec<Shown>,
    pub links: Vec<Shown>,
}

impl Manual {
    pub fn read() -> Self {
        let mut manual = Self::default();
        manual.read_page("README.md");
        for entry in fs::read_dir(in_repository("docs")).unwrap() {
            let name = entry.unwrap().file_name().into_string().unwrap();
            if name.ends_with(".md") {
                manual.read_page(&format!("docs/{name}"));
            }
        }
        manual
    }

    fn read_page(&mut self, page: &str) {
        let shown = |text: &str| Shown {
            page: page.into(),
            text: text.into(),
        };
        let markdown = fs::read_to_string(in_repository(page)).unwrap();
        let mut events = Parser::new_ext(&markdown, Options::ENABLE_TABLES);
        while let Some(event) = events.next() {
            match event {
                Event::Code(span) => self.spans.push(shown(&span)),
                Event::Start(Tag::Link { dest_url, .. } | Tag::Image { dest_url, .. }) => {
                    self.links.push(shown(&dest_url));
                }
                Event::Start(Tag::CodeBlock(CodeBlockKind::Fenced(language))) => {
                    let mut block = String::new();
                    while let Some(Event::Text(text)) = events.next() {
                        block += &text;
                    }
                    if &*language == "yaml" {
                        self.yaml.push(shown(&block));
                    }
                    let commands = commands_in(&language, &block);
                    self.commands
                        .extend(commands.iter().map(|text| shown(text)));
                }
                _ => {}
            }
        }
    }
}

fn commands_in(language: &str, block: &str) -> Vec<String> {
    let block = block.replace("\\\n", " ").replace("|\n", "| ");
    let typed = block.lines().filter_map(|line| match language {
        "sh" => Some(line),
        "console" => line.strip_prefix("$ "),
        _ => None,
    });
    let commands = typed.flat_map(|line| line.split(" | "));
    commands.map(|command| command.trim().to_owned()).collect()
}

impl Shown {
    /// As a shell would pass them to a program, without `&` and without redirections.
    pub fn words(&self) -> Vec<String> {
        let mut words = shlex::split(&self.text).unwrap_or_else(|| panic!("bad quotes: {self:?}"));
        words.retain(|word| word != "&" && !word.starts_with('>'));
        words
    }
}
