//! Real etcd and kube-apiserver processes behind fault proxies, for tests, the demo and benchmarks.
//!
//! Everything listens on loopback, needs no root, and ends with the process that started it.

pub mod agent;
pub mod api;
pub mod audit;
pub mod backup;
pub mod clock;
pub mod compat;
pub mod controller_manager;
pub mod etcd;
pub mod fixtures;
pub mod front;
pub mod hub;
pub mod kubectl;
pub mod kubelet;
pub mod lagging_front;
pub mod mock;
pub mod nginx;
pub mod pki;
pub mod pool;
pub mod ports;
pub mod process;
pub mod proxy;
pub mod server;
pub mod service;
pub mod sidecar;
pub mod tools;
pub mod tunnel;
pub mod webhook;

use std::{
    fmt::Debug,
    path::{Path, PathBuf},
    time::{Duration, Instant},
};

pub use api::Api;
pub use controller_manager::ControllerManager;
pub use hub::Hub;
pub use kubectl::Kubectl;
pub use proxy::{Fault, Proxy};
pub use server::{ApiServer, Kubeconfig};
pub use service::Service;
pub use sidecar::Sidecar;
pub use tunnel::Caller;

const PATIENCE: Duration = Duration::from_secs(60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(25);
const LONGEST_PAUSE: Duration = Duration::from_millis(150);

/// A file or folder of the repository, by its path from the root.
pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(path)
}

/// Waits until `read` gives something that `wanted` accepts, and panics with the last value if it
/// never does.
pub async fn until<T: Debug>(mut read: impl AsyncFnMut() -> T, wanted: impl Fn(&T) -> bool) -> T {
    let started = Instant::now();
    loop {
        let value = read().await;
        if wanted(&value) {
            return value;
        }
        assert!(
            started.elapsed() < PATIENCE,
            "gave up waiting at {}; last saw {value:#?}",
            std::any::type_name_of_val(&wanted)
        );
        // Many tests wait at once, and most reads cost a server some work.
        let pause = (started.elapsed() / 8).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        tokio::time::sleep(pause).await;
    }
}

/// Waits until `read` gives `expected`.
pub async fn until_eq<T: Debug + PartialEq<E>, E: Debug>(
    mut read: impl AsyncFnMut() -> T,
    expected: E,
) {
    #[derive(Debug)]
    struct Wanting<'a, T, E>(T, &'a E);
    until(
        async || Wanting(read().await, &expected),
        |Wanting(seen, expected)| seen == *expected,
    )
    .await;
}
