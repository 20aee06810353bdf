//! The hub's own traffic raises no alarm, and what is progressing does not time out.

use cluster_tracker::{Cluster, Error, Registration, Settings, State, Tracker};
use serde_json::Value;
use testbed::{ApiServer, Fault, Kubeconfig, Proxy, fixtures, until};
use tokio::net::TcpListener;

use crate::support::*;

/// A ConfigMap that is too random to compress.
pub fn bulky(name: &str, bytes: usize) -> Value {
    let mut rng = fastrand::Rng::with_seed(1);
    let mut object = digit(name, "1");
    object["data"]["bulk"] = String::from_iter((0..bytes).map(|_| rng.alphanumeric())).into();
    object
}

#[tokio::test]
async fn a_large_object_crosses_256_kbit_both_ways_at_the_default_timeouts() {
    let server = ApiServer::shared();
    let link = Proxy::to(server.address);
    let (path, _) = playground(&server.api(), "large").await;
    let tracker = Tracker::default();
    // So that there is a probe behind the upload, and one behind its answer.
    let settings = Settings::default().with_probe_interval(ms(2000));
    let registration = Registration::new(Kubeconfig::of(&link.url(), "large").access());
    let cluster = tracker.upsert(id("a"), registration.with_settings(settings));
    reaches(&cluster, State::Healthy).await;

    link.set(Fault::Throttle(32_000));
    let object = bulky("large", 484_000);
    let created = create(&cluster, &path, &object).await.unwrap();
    assert_eq!(created["data"], object["data"]);
    assert_no_alarm(&cluster);
    assert_eq!(link.dials().len(), 1);
}

#[tokio::test]
async fn a_link_that_goes_silent_in_the_middle_of_an_upload_is_noticed() {
    let server = ApiServer::shared();
    let link = Proxy::to(server.address);
    let (path, _) = playground(&server.api(), "silenced").await;
    let (_tracker, cluster) = track(&Kubeconfig::of(&link.url(), "silenced"), |_| {}).await;
    link.set(Fault::Throttle(32_000));
    let going_silent = async {
        until(async || link.bytes(), |bytes| *bytes > 50_000).await;
        link.set(Fault::BlackHole);
    };
    let object = bulky("large", 900_000);
    let (created, ()) = tokio::join!(create(&cluster, &path, &object), going_silent);
    assert!(
        matches!(created, Err(Error::Connection { .. })),
        "{created:?}"
    );
    reaches(&cluster, State::Unreachable).await;
}

/// A cluster in one of whose namespaces each new ConfigMap waits 3 s for a webhook that is silent.
struct SilentWebhook {
    cluster: Cluster,
    config_maps: String,
    _tracker: Tracker,
    _listener: TcpListener,
}

impl SilentWebhook {
    async fn new(namespace: &str, adjust: impl FnOnce(&mut Settings)) -> Self {
        let server = ApiServer::shared();
        let api = server.api();
        let (config_maps, _) = playground(&api, namespace).await;
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        fixtures::silent_webhook(&api, namespace, listener.local_addr().unwrap(), 3).await;

        let (tracker, cluster) = track(&Kubeconfig::of(&server.url(), namespace), adjust).await;
        Self {
            cluster,
            config_maps,
            _tracker: tracker,
            _listener: listener,
        }
    }

    async fn refusal(&self) -> Error {
        let created = create(&self.cluster, &self.config_maps, &digit("a", "1")).await;
        created.unwrap_err()
    }
}

#[tokio::test]
async fn a_write_outlasts_a_silent_webhook_and_names_it() {
    let impatient = |settings: &mut Settings| settings.request_timeout = ms(1000);
    let error = SilentWebhook::new("webhook", impatient)
        .await
        .refusal()
        .await;
    assert!(error.to_string().contains("silent.shop.test"), "{error}");
}

#[tokio::test]
async fn a_request_that_the_server_sits_on_times_out_though_pings_are_answered() {
    let impatient = |settings: &mut Settings| {
        settings.request_timeout = ms(500);
        settings.write_timeout = ms(500);
    };
    let error = SilentWebhook::new("sits", impatient).await.refusal().await;
    assert!(matches!(error, Error::Timeout(_)), "{error}");
}
