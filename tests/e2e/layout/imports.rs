//! Reads which modules of a crate import which, for the tests of the layout.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    path::Path,
};

use syn::{Item, UseTree, visit::Visit};

/// The names from the crate's root to a module or an item, such as `["server", "auth"]`.
pub type ModulePath = Vec<String>;

/// One module's use of an item that another module of the same crate defines.
#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Import {
    pub from: ModulePath,
    pub to: ModulePath,
}

/// The paths that one source file mentions, as they are written there.
#[derive(Default)]
struct Mentions {
    paths: Vec<ModulePath>,
    /// What each name that a `use` brings in stands for.
    aliases: BTreeMap<String, ModulePath>,
}

type Modules = BTreeMap<ModulePath, Mentions>;

/// Every import in the crate whose sources are in `folder`, unit tests aside.
///
/// An item that is reached through a re-export counts for the module that defines it.
pub fn of_crate(folder: &Path) -> BTreeSet<Import> {
    let mut modules = Modules::new();
    read_module(folder, Vec::new(), &mut modules);

    let mut imports = BTreeSet::new();
    for (from, mentions) in &modules {
        for path in &mentions.paths {
            if let Some(to) = defining_module(&modules, from, path)
                && to != *from
            {
                let from = from.clone();
                imports.insert(Import { from, to });
            }
        }
    }
    imports
}

fn read_module(root: &Path, module: ModulePath, modules: &mut Modules) {
    let location = root.join(module.join("/"));
    let file = if module.is_empty() {
        root.join("lib.rs")
    } else if location.join("mod.rs").exists() {
        location.join("mod.rs")
    } else {
        location.with_extension("rs")
    };
    let source = syn::parse_file(&fs::read_to_string(file).unwrap()).unwrap();

    let mut mentions = Mentions::default();
    for item in &source.items {
        match item {
            Item::Mod(child) if child.ident == "tests" => {}
            Item::Mod(child) if child.content.is_none() => {
                let mut path = module.clone();
                path.push(child.ident.to_string());
                read_module(root, path, modules);
            }
            item => mentions.visit_item(item),
        }
    }
    modules.insert(module, mentions);
}

/// The module that defines what `path` names inside `from`, or `None` if another crate does.
fn defining_module(modules: &Modules, from: &[String], path: &[String]) -> Option<ModulePath> {
    let mut module = from.to_vec();
    for (position, name) in path.iter().enumerate() {
        let child = [&module[..], std::slice::from_ref(name)].concat();
        if name == "crate" {
            module.clear();
        } else if name == "super" {
            module.pop();
        } else if modules.contains_key(&child) {
            module = child;
        } else if name != "self" {
            // A path that starts with any other name belongs to another crate, or has been
            // counted at the `use` that brought the name in.
            if position == 0 {
                return None;
            }
            return match modules[&module].aliases.get(name) {
                Some(original) => defining_module(modules, &module, original),
                None => Some(module),
            };
        }
    }
    // One plain name is a variable that happens to be named like a module.
    (path.len() > 1).then_some(module)
}

impl Mentions {
    fn add_use(&mut self, mut prefix: ModulePath, tree: &UseTree) {
        let (name, alias) = match tree {
            UseTree::Path(path) => {
                prefix.push(path.ident.to_string());
                return self.add_use(prefix, &path.tree);
            }
            UseTree::Group(group) => {
                for tree in &group.items {
                    self.add_use(prefix.clone(), tree);
                }
                return;
            }
            UseTree::Glob(_) => return self.paths.push(prefix),
            UseTree::Name(name) => (&name.ident, &name.ident),
            UseTree::Rename(rename) => (&rename.ident, &rename.rename),
        };
        prefix.push(name.to_string());
        self.aliases.insert(alias.to_string(), prefix.clone());
        self.paths.push(prefix);
    }
}

impl Visit<'_> for Mentions {
    fn visit_item_use(&mut self, item: &syn::ItemUse) {
        self.add_use(Vec::new(), &item.tree);
    }

    fn visit_path(&mut self, path: &syn::Path) {
        let names = path.segments.iter().map(|part| part.ident.to_string());
        self.paths.push(names.collect());
        syn::visit::visit_path(self, path);
    }

    /// The path in `pub(super)` is no import.
    fn visit_visibility(&mut self, _: &syn::Visibility) {}
}
