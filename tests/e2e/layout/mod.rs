//! Imports go one way within each crate. Cargo sees to that between the crates.

mod imports;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use imports::Import;

const PACKAGES: [&str; 9] = [
    "cluster-tracker",
    "hub/core",
    "hub/manifests",
    "hub/agents",
    "hub/controllers",
    "hub/delivery",
    "hub/notifications",
    "hub/server",
    "hub/cli",
];

/// For each module, the modules that it imports.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn imports_of(package: &str) -> BTreeSet<Import> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let imports = imports::of_crate(&workspace.join(package).join("src"));
    assert!(imports.len() > 5, "the imports of {package} were not read");
    imports
}

/// Imports between modules that have the same parent. A folder counts as one with all its files.
fn between_siblings(imports: &BTreeSet<Import>) -> Graph {
    let mut graph = Graph::new();
    for Import { from, to } in imports {
        if let Some(fork) = from.iter().zip(to).position(|(left, right)| left != right) {
            let imported = graph.entry(from[..=fork].join("::")).or_default();
            imported.insert(to[..=fork].join("::"));
        }
    }
    graph
}

/// Removes every module that only leads to modules without imports. What is left holds a circle.
fn circles(mut graph: Graph) -> Graph {
    loop {
        let importers: BTreeSet<String> = graph.keys().cloned().collect();
        for imported in graph.values_mut() {
            imported.retain(|module| importers.contains(module));
        }
        graph.retain(|_, imported| !imported.is_empty());
        if graph.len() == importers.len() {
            return graph;
        }
    }
}

#[test]
fn no_modules_import_each_other_in_a_circle() {
    for package in PACKAGES {
        let left = circles(between_siblings(&imports_of(package)));
        assert!(left.is_empty(), "{package}: {left:#?}");
    }
}
