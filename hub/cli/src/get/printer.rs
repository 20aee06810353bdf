//! Prints pages as they arrive, as one table or one list.

use clap::ValueEnum;
use serde_json::{Value, json};

use super::pages::{Column, Contents, Object, Page, Row};
use crate::output::{Table, data, plain, print};

const CLUSTER_ANNOTATION: &str = "clusterhub.dev/cluster";
const NONE: &str = "<none>";
/// A cluster may name any columns, and each new one widens all later rows.
const MAX_COLUMNS: usize = 64;

#[derive(Clone, Copy, PartialEq, ValueEnum)]
pub enum Format {
    Table,
    Wide,
    Name,
    Json,
    Yaml,
}

pub struct Printer {
    format: Format,
    shows_namespaces: bool,
    longest_cluster_name: usize,
    /// The titles after CLUSTER, of every cluster so far.
    columns: Vec<String>,
    table: Table,
    pub printed: usize,
}

impl Format {
    pub fn is_data(self) -> bool {
        matches!(self, Self::Json | Self::Yaml)
    }
}

impl Printer {
    pub fn new(format: Format, shows_namespaces: bool, longest_cluster_name: usize) -> Self {
        Self {
            format,
            shows_namespaces,
            longest_cluster_name,
            columns: Vec::new(),
            table: Table::new(&["CLUSTER"]),
            printed: 0,
        }
    }

    pub fn page(&mut self, mut page: Page) -> anyhow::Result<()> {
        if self.format.is_data() {
            return self.objects(&page);
        }
        tabulate(&mut page.contents);
        self.printed += page.contents.rows.len();
        match self.format {
            _ if page.contents.rows.is_empty() => Ok(()),
            Format::Name => print(&names(&page)),
            _ => print(&self.rows(&page)),
        }
    }

    pub fn finish(&self) -> anyhow::Result<()> {
        match (self.format, self.printed) {
            (Format::Json, 0) => {
                print("{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": []}\n")
            }
            (Format::Json, _) => print("\n]}\n"),
            (Format::Yaml, 0) => print("apiVersion: v1\nkind: List\nitems: []\n"),
            _ => Ok(()),
        }
    }

    /// Clusters of different versions may have different columns. Cells go by their title, and a
    /// new title starts a new header.
    fn rows(&mut self, page: &Page) -> String {
        let has_namespace = self.shows_namespaces && page.resource.is_namespaced();
        let is_shown = |column: &Column| column.priority == 0 || self.format == Format::Wide;
        let own = page.contents.column_definitions.iter().enumerate();
        let own: Vec<(usize, String)> = own
            .filter(|(_, column)| is_shown(column))
            .map(|(index, column)| (index, column.name.to_uppercase()))
            .collect();
        // Each title's position among the cells of a row, after its namespace.
        let mut titles: Vec<(usize, String)> = own
            .into_iter()
            .map(|(index, title)| (index + 1, title))
            .collect();
        if has_namespace {
            titles.insert(0, (0, "NAMESPACE".into()));
        }
        let positions = self.place(&titles);
        let row = |row: &Row| {
            let cell = |position: &Option<usize>| match position {
                Some(0) => row.object.metadata.namespace.clone(),
                Some(index) => text_of(row.cells.get(index - 1)),
                None => NONE.into(),
            };
            [page.cluster.clone()]
                .into_iter()
                .chain(positions.iter().map(cell))
                .collect()
        };
        self.table
            .render(page.contents.rows.iter().map(row).collect())
    }

    /// Adds the new columns, and gives for each column the position of its cell.
    fn place(&mut self, titles: &[(usize, String)]) -> Vec<Option<usize>> {
        let known = self.columns.len();
        let mut positions = vec![None; known];
        for (index, title) in titles.iter().take(MAX_COLUMNS) {
            let is_free =
                |column: &usize| self.columns[*column] == *title && positions[*column].is_none();
            match (0..self.columns.len()).find(is_free) {
                Some(column) => positions[column] = Some(*index),
                None if self.columns.len() < MAX_COLUMNS => {
                    self.columns.push(title.clone());
                    positions.push(Some(*index));
                }
                None => {}
            }
        }
        if self.columns.len() > known {
            self.table = Table::new(&[&["CLUSTER".to_owned()], &self.columns[..]].concat());
            self.table.first_width = self.longest_cluster_name;
        }
        positions
    }

    fn objects(&mut self, page: &Page) -> anyhow::Result<()> {
        let mut text = String::new();
        for item in &page.contents.items {
            let object = marked(serde_json::from_str(item.get()).unwrap_or_default(), page);
            text += match (self.format, self.printed) {
                (Format::Json, 0) => "{\"apiVersion\": \"v1\", \"kind\": \"List\", \"items\": [\n",
                (Format::Json, _) => ",\n",
                (_, 0) => "apiVersion: v1\nkind: List\nitems:\n",
                _ => "",
            };
            if self.format == Format::Json {
                text += data::json(&object)?.trim_end();
            } else {
                text += &data::yaml(&Value::Array(vec![object]))?;
            }
            self.printed += 1;
        }
        print(&text)
    }
}

/// Builds a table of names for a server that does not return tables.
fn tabulate(contents: &mut Contents) {
    if !contents.column_definitions.is_empty() {
        return;
    }
    contents.column_definitions = vec![Column {
        name: "Name".into(),
        priority: 0,
    }];
    for item in std::mem::take(&mut contents.items) {
        let object: Object = serde_json::from_str(item.get()).unwrap_or_default();
        contents.rows.push(Row {
            cells: vec![json!(object.metadata.name)],
            object,
        });
    }
}

fn text_of(cell: Option<&Value>) -> String {
    match cell {
        None | Some(Value::Null) => NONE.into(),
        Some(Value::String(text)) => text.clone(),
        Some(other) => other.to_string(),
    }
}

/// The cluster, and then the object as `kubectl get -o name` has it.
fn names(page: &Page) -> String {
    let mut kind = page.resource.name().to_lowercase();
    if let Some((group, _version)) = page.resource.api_version.split_once('/') {
        kind = format!("{kind}.{group}");
    }
    let line = |row: &Row| {
        plain(&format!(
            "{} {kind}/{}",
            page.cluster, row.object.metadata.name
        )) + "\n"
    };
    page.contents.rows.iter().map(line).collect()
}

/// The items of a list lack their kind. Like kubectl, this leaves out `managedFields`.
fn marked(mut object: Value, page: &Page) -> Value {
    // A cluster may send any shape.
    for pointer in ["", "/metadata", "/metadata/annotations"] {
        if let Some(part) = object.pointer_mut(pointer).filter(|part| !part.is_object()) {
            *part = json!({});
        }
    }
    object["apiVersion"] = json!(page.resource.api_version);
    object["kind"] = json!(page.resource.name());
    object["metadata"]["annotations"][CLUSTER_ANNOTATION] = json!(page.cluster);
    if let Some(metadata) = object["metadata"].as_object_mut() {
        metadata.remove("managedFields");
    }
    object
}
