//! The CONNECT proxy. How soon it releases a caller is measured by `cargo bench-fleet callers`.

mod admission;
mod hung;
mod outages;
mod replicas;
mod routes;
mod sidecar;

use testbed::{ApiServer, Caller, Hub, Kubeconfig, Proxy};

use crate::support::*;

const LISTEN: &str = "--proxy-listen=127.0.0.1:0";

/// A standalone hub whose one cluster, `default`, is behind `link`.
struct Single {
    hub: Hub,
    caller: Caller,
    link: Proxy,
    target: String,
}

impl Single {
    async fn start(args: &[&str]) -> Self {
        let link = Proxy::to(ApiServer::shared().address);
        let kubeconfig = Kubeconfig::for_go(link.address, "proxied");
        let hub = start_hub(&kubeconfig, &[&["--standalone", LISTEN], args].concat()).await;
        hub.reaches("default", "Healthy").await;
        Self {
            caller: hub.caller().await,
            hub,
            target: link.target(),
            link,
        }
    }
}

#[track_caller]
fn assert_refused(status_line: &str, code: u16, words: &str) {
    let has_code = status_line.starts_with(&format!("HTTP/1.1 {code} "));
    assert!(has_code && status_line.contains(words), "{status_line:?}");
}
