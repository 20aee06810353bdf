//! Imports go one way, as `docs/architecture.md` describes.

mod imports;

use std::{
    collections::{BTreeMap, BTreeSet},
    path::Path,
};

use imports::Import;

/// The folders of `hub/app/src`. Each may import only from the lines above its own.
const HUB_LAYERS: [&[&str]; 7] = [
    &["config", "objects"],
    &["identity", "net"],
    &["fleet", "management", "tunnel"],
    &["replicas"],
    &["sources", "publish", "reconcilers", "agent"],
    &["server"],
    &["cli", "run"],
];

/// For each module, the modules that it imports.
type Graph = BTreeMap<String, BTreeSet<String>>;

fn imports_of(package: &str) -> BTreeSet<Import> {
    let workspace = Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap();
    let imports = imports::of_crate(&workspace.join(package).join("src"));
    assert!(imports.len() > 50, "the imports of {package} were not read");
    imports
}

fn layer_of(folder: &str) -> usize {
    HUB_LAYERS
        .iter()
        .position(|layer| layer.contains(&folder))
        .unwrap_or_else(|| panic!("give hub/app/src/{folder} a place in HUB_LAYERS"))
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
fn a_folder_of_the_hub_imports_only_from_the_layers_above_it() {
    let mut wrong = Vec::new();
    for Import { from, to } in imports_of("hub/app") {
        if let (Some(importer), Some(imported)) = (from.first(), to.first())
            && importer != imported
            && layer_of(imported) >= layer_of(importer)
        {
            wrong.push(format!("{} imports {}", from.join("::"), to.join("::")));
        }
    }
    assert!(wrong.is_empty(), "{wrong:#?}");
}

#[test]
fn no_modules_of_the_hub_import_each_other_in_a_circle() {
    let left = circles(between_siblings(&imports_of("hub/app")));
    assert!(left.is_empty(), "{left:#?}");
}

#[test]
fn no_modules_of_the_library_import_each_other_in_a_circle() {
    let left = circles(between_siblings(&imports_of("cluster-tracker")));
    assert!(left.is_empty(), "{left:#?}");
}
