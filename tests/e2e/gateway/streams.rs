//! Watches, logs and execs that are quiet for long, or are lost.

use std::process::Stdio;

use testbed::{Fault, fixtures::*, kubelet::Kubelet, until};
use tokio::{io::AsyncWriteExt, process::Command, time::sleep};

use super::Gated;
use crate::support::*;

#[tokio::test]
async fn quiet_streams_outlast_a_balancers_idle_timeout() {
    let gated = Gated::start(&[]).await;
    let _kubelet = Kubelet::start(&gated.bed).await;
    // kubectl pings its execs every five seconds.
    gated.link.set(Fault::IdleTimeout(ms(8000)));
    let kubectl = gated.kubectl().await;
    kubectl.apply(&config_maps(["first"], "1")).await.unwrap();
    let watch = kubectl.spawn(&["get", "configmaps", "--watch"]);
    let mut log = kubectl.spawn(&["logs", "--follow", "--tail=0", "web"]);
    let mut exec = Command::from(kubectl.command(&["exec", "-i", "web", "--", "cat"]));
    exec.stdin(Stdio::piped()).stdout(Stdio::piped());
    let mut exec = exec.kill_on_drop(true).spawn().unwrap();
    until(async || watch.log(), |log| log.contains("first")).await;
    gated.hub.logs(r#""code":101"#).await;

    sleep(ms(11_000)).await;
    assert_eq!(log.exited(), None, "{}", log.log());
    kubectl.apply(&config_maps(["second"], "1")).await.unwrap();
    until(async || watch.log(), |log| log.contains("second")).await;
    exec.stdin.take().unwrap().write_all(b"late").await.unwrap();
    assert_eq!(exec.wait_with_output().await.unwrap().stdout, b"late");
}

#[tokio::test]
async fn a_stream_that_is_lost_ends_with_an_error() {
    let gated = Gated::start(&["--failure-threshold=100"]).await;
    let _kubelet = Kubelet::start(&gated.bed).await;
    let kubectl = gated.kubectl().await;
    kubectl.apply(&config_maps(["first"], "1")).await.unwrap();
    let watch = kubectl.spawn(&["get", "configmaps", "--watch"]);
    let mut log = kubectl.spawn(&["logs", "--follow", "--tail=0", "web"]);
    gated.hub.logs("pods/web/log").await;
    until(async || watch.log(), |log| log.contains("first")).await;

    // The hub's probes find a new connection, so the cluster stays available.
    gated.link.silence_open_connections();
    until(
        async || watch.log(),
        |log| log.contains("the watch was cut"),
    )
    .await;
    let ended = until(async || log.exited(), Option::is_some).await;
    assert_eq!(ended.unwrap().code(), Some(1));
}
