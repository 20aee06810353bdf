//! The test bed's own promises, on which every other test rests.

use std::{fs, panic::AssertUnwindSafe};

use bytes::Bytes;
use flate2::{Compression, write::GzEncoder};
use futures::FutureExt;
use http_body_util::{BodyExt, Empty};
use serde_json::{Value, json};
use testbed::{
    ApiServer, Kubeconfig, fixtures::*, front::connect, lagging_front::LaggingFront,
    ports::free_port, process::Scratch, tools::Archive,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use crate::support::*;

fn archive_of_etcd() -> Vec<u8> {
    let folder = Scratch::default();
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive
        .append_path_with_name(folder.write("etcd", "the binary"), "bin/etcd")
        .unwrap();
    archive.into_inner().unwrap().finish().unwrap()
}

#[tokio::test]
async fn an_archive_is_unpacked_only_with_the_right_checksum() {
    let folder = Scratch::default();
    let bytes = archive_of_etcd();
    let right = hex::encode(aws_lc_rs::digest::digest(
        &aws_lc_rs::digest::SHA512,
        &bytes,
    ));
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();

    for (checksum, unpacked) in [("0".repeat(128), None), (right, Some("the binary"))] {
        let archive = Archive {
            url: format!("http://{}/etcd.tar.gz", listener.local_addr().unwrap()),
            checksum: format!("sha512:{checksum}"),
        };
        let into = folder.path("");
        let download = tokio::task::spawn_blocking(move || archive.fetch(into.as_ref()));
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
        let head = format!("HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n", bytes.len());
        let response = [head.as_bytes(), &bytes].concat();
        stream.write_all(&response).await.unwrap();
        assert_eq!(download.await.unwrap().is_ok(), unpacked.is_some());
        let found = fs::read_to_string(folder.path("bin/etcd")).ok();
        assert_eq!(found.as_deref(), unpacked);
    }
}

#[tokio::test]
async fn a_pooled_server_that_is_reset_keeps_nothing_of_its_last_test() {
    let mut pooled = testbed::pool::Pooled::start(BINARY.as_ref()).await;
    let api = pooled.server.api();
    let held = json!({"metadata": {"name": "held", "finalizers": ["shop.test/hold"]}});
    api.post(CONFIG_MAPS, &held).await;
    let crd = open_crd("things.shop.test", "Thing", "v1", "Cluster");
    api.install_crd(&crd).await;
    let binding = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/system:discovery";
    api.delete(binding).await;
    let namespace = "/api/v1/namespaces/default";
    let label = |value: Value| json!({"metadata": {"labels": {"left": value}}});
    api.patch(namespace, &label(json!("behind"))).await;

    pooled.reset().await;
    assert_eq!(api.items(CONFIG_MAPS).await.len(), 0);
    assert_eq!(api.code("GET", binding).await, 200);
    api.shows(namespace, label(Value::Null)).await;
    api.shows("/apis/shop.test/v1/things", Value::Null).await;
    assert_eq!(api.code("GET", CLUSTERS).await, 200);
}

#[tokio::test]
async fn asking_for_a_metric_that_does_not_exist_fails() {
    let kubeconfig = Kubeconfig::of(&ApiServer::shared().url(), "measured");
    let hub = start_hub(&kubeconfig, &["--standalone"]).await;
    assert!(hub.metric("clusterhub_tasks", "").await > 0.0);
    let misspelt = AssertUnwindSafe(hub.metric("clusterhub_task", ""));
    assert!(misspelt.catch_unwind().await.is_err());
}

#[test]
#[should_panic(expected = "the audit log has no request of misspelt")]
fn asking_for_the_requests_of_an_unknown_user_fails() {
    ApiServer::shared().audit("misspelt");
}

#[test]
fn no_other_run_can_take_the_block_of_a_port_that_was_handed_out() {
    let port = free_port();
    assert!(std::net::UdpSocket::bind(("127.0.0.1", port - port % 100)).is_err());
}

#[tokio::test]
async fn a_front_ends_a_watch_whose_server_has_died() {
    let server = ApiServer::start().await;
    let front = LaggingFront::to(server.address).await;
    let mut sender = connect(front.address, "admin").await;
    let path = format!("{CONFIG_MAPS}?watch=true&resourceVersion=0");
    let url = format!("https://{}{path}", front.address);
    let request = http::Request::get(url).body(Empty::<Bytes>::new());
    let watch = sender.send_request(request.unwrap()).await.unwrap();
    let mut ended = watch.into_body().collect();
    assert!(timeout(ms(1000), &mut ended).await.is_err());

    server.process.signal(rustix::process::Signal::KILL);
    assert!(timeout(ms(30_000), ended).await.is_ok());
}
