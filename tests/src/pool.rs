//! Lends API servers to tests, since starting one costs far more than most tests do.
//!
//! Each server has the hub's CRDs and is lent to one test at a time. Between two tests its etcd is
//! put back as it was, which also removes what finalizers or a missing controller would keep.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use parking_lot::Mutex;

use crate::{ApiServer, etcd::Etcd, fixtures::install_own, until};

/// What the server itself keeps writing.
const SERVERS_OWN_KEYS: [&str; 2] = [
    "/registry/leases/kube-system/apiserver-",
    "/registry/masterleases/",
];

static IDLE: Mutex<Vec<Pooled>> = Mutex::new(Vec::new());

/// A server that can be put back as it was.
pub struct Pooled {
    pub server: Arc<ApiServer>,
    /// What its etcd holds when no test has touched it.
    clean: BTreeMap<String, Original>,
}

struct Original {
    value: Vec<u8>,
    /// The revision at which the key was last seen to have that value.
    revision: u64,
}

/// Gives a server back when it is dropped.
struct Loan(Option<Pooled>);

/// A server with the CRDs of this binary and nothing else, and an empty audit log.
///
/// It is the caller's until the caller's runtime ends. By then the test has dropped every hub and
/// client that could still write to it. A test that signals or restarts a server starts its own.
pub async fn server(binary: &Path) -> Arc<ApiServer> {
    let idle = IDLE.lock().pop();
    let pooled = match idle {
        Some(mut pooled) => {
            pooled.reset().await;
            pooled
        }
        None => Pooled::start(binary).await,
    };
    let server = pooled.server.clone();
    server.forget_requests();
    let loan = Loan(Some(pooled));
    tokio::spawn(async move {
        let _loan = loan;
        std::future::pending::<()>().await;
    });
    server
}

impl Drop for Loan {
    fn drop(&mut self) {
        // A test that fails may have left the server in any state.
        if !std::thread::panicking() {
            IDLE.lock().extend(self.0.take());
        }
    }
}

impl Pooled {
    pub async fn start(binary: &Path) -> Self {
        let server = ApiServer::on_one_thread().await;
        install_own(&server.api(), binary).await;
        let etcd = Etcd::of(&server);
        let mut clean = BTreeMap::new();
        for (key, revision) in revisions(&etcd).await {
            let value = etcd.get(&key).await;
            clean.insert(key, Original { value, revision });
        }
        Self {
            server: Arc::new(server),
            clean,
        }
    }

    pub async fn reset(&mut self) {
        let etcd = Etcd::of(&self.server);
        // The server's own controllers react to a removal, so one pass may not be enough.
        until(async || self.undo_changes(&etcd).await, Vec::is_empty).await;
    }

    /// Gives the keys that differed.
    async fn undo_changes(&mut self, etcd: &Etcd) -> Vec<String> {
        let now = revisions(etcd).await;
        let mut added = Vec::from_iter(now.keys().cloned());
        added.retain(|key| !self.clean.contains_key(key));
        // A kind's objects go before its CRD, so that the server sees each of them go.
        added.sort_by_key(|key| key.starts_with("/registry/apiextensions.k8s.io/"));
        for key in &added {
            etcd.delete(key).await;
        }

        let mut differed = added;
        for (key, original) in &mut self.clean {
            if now.get(key) != Some(&original.revision) {
                original.revision = etcd.put(key, &original.value).await;
                differed.push(key.clone());
            }
        }
        differed
    }
}

async fn revisions(etcd: &Etcd) -> BTreeMap<String, u64> {
    let mut revisions = etcd.revisions().await;
    revisions.retain(|key, _| !SERVERS_OWN_KEYS.iter().any(|own| key.starts_with(own)));
    revisions
}
