//! Copies what a hub has stored out of one API server and into another.
//!
//! Objects go back in through etcd. The API would give them new UIDs, generations and field
//! managers, and those are what inventories, enrolments and discovery marks refer to.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::{Api, ApiServer, etcd::Etcd, until};

/// Objects by their key in etcd.
pub type Objects = BTreeMap<String, Value>;

/// Some objects of one kind.
pub struct Listing {
    pub path: &'static str,
    /// Where etcd holds them, below `/registry`.
    pub folder: &'static str,
}

pub const fn listing(path: &'static str, folder: &'static str) -> Listing {
    Listing { path, folder }
}

pub async fn read(api: &Api, listings: &[Listing]) -> Objects {
    let mut objects = Objects::new();
    for Listing { path, folder } in listings {
        let list = api.get(path).await;
        let items = list["items"].as_array();
        for mut object in items
            .unwrap_or_else(|| panic!("cannot list {path}"))
            .clone()
        {
            object["apiVersion"] = list["apiVersion"].clone();
            object["kind"] = json!(list["kind"].as_str().unwrap().strip_suffix("List"));
            let metadata = object["metadata"].as_object_mut().unwrap();
            metadata.remove("resourceVersion");
            let name = ["namespace", "name"].map(|part| object["metadata"][part].as_str());
            let name = name.into_iter().flatten().collect::<Vec<_>>().join("/");
            objects.insert(format!("/registry/{folder}/{name}"), object);
        }
    }
    objects
}

/// Stores the objects exactly as they were read, and waits until the API shows them.
pub async fn restore(server: &ApiServer, listings: &[Listing], objects: &Objects) {
    let etcd = Etcd::of(server);
    for (key, object) in objects {
        etcd.put(key, object.to_string().as_bytes()).await;
    }
    let api = server.api();
    let shown = async || read(&api, listings).await;
    until(shown, |shown| shown.keys().eq(objects.keys())).await;
}

/// Checks that no object has come, gone or changed.
#[track_caller]
pub fn assert_same(before: &Objects, after: &Objects) {
    assert_eq!(Vec::from_iter(before.keys()), Vec::from_iter(after.keys()));
    for (key, object) in before {
        assert_eq!(after[key], *object, "{key} changed");
    }
}
