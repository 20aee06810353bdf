//! Reads and writes an API server's storage directly, through etcd's JSON gateway.

use std::collections::BTreeMap;

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use crate::{Api, ApiServer};

pub struct Etcd(Api);

impl Etcd {
    pub fn of(server: &ApiServer) -> Self {
        Self(Api::new(&server.etcd_url, None))
    }

    /// The key of every object, and the revision at which it was last written.
    pub async fn revisions(&self) -> BTreeMap<String, u64> {
        // "0" is the character after "/".
        let range = json!({
            "key": STANDARD.encode("/registry/"),
            "range_end": STANDARD.encode("/registry0"),
            "keys_only": true,
        });
        let answer = self.0.post("/v3/kv/range", &range).await;
        let read = |entry: &Value| {
            let key = String::from_utf8(bytes(&entry["key"])).unwrap();
            (key, number(&entry["mod_revision"]))
        };
        answer["kvs"].as_array().unwrap().iter().map(read).collect()
    }

    pub async fn get(&self, key: &str) -> Vec<u8> {
        let range = json!({"key": STANDARD.encode(key)});
        bytes(&self.0.post("/v3/kv/range", &range).await["kvs"][0]["value"])
    }

    /// Gives the new revision.
    pub async fn put(&self, key: &str, value: &[u8]) -> u64 {
        let entry = json!({"key": STANDARD.encode(key), "value": STANDARD.encode(value)});
        number(&self.0.post("/v3/kv/put", &entry).await["header"]["revision"])
    }

    /// Each key gets a revision of its own. A watch resumes after a revision, and would miss the rest
    /// of a transaction.
    pub async fn delete(&self, key: &str) {
        let range = json!({"key": STANDARD.encode(key)});
        self.0.post("/v3/kv/deleterange", &range).await;
    }
}

fn bytes(encoded: &Value) -> Vec<u8> {
    STANDARD.decode(encoded.as_str().unwrap()).unwrap()
}

/// The gateway gives 64-bit numbers as strings.
fn number(text: &Value) -> u64 {
    text.as_str().unwrap().parse().unwrap()
}
