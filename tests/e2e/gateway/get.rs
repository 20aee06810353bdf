//! `clusterhub get`.

use std::process::Stdio;

use serde_json::{Value, json};
use testbed::{
    ApiServer, Fault, Kubeconfig, Kubectl, Proxy,
    fixtures::*,
    mock::{Mock, reply},
    process::Scratch,
};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::Gated;
use crate::support::*;

struct Printed {
    code: i32,
    out: String,
    errors: String,
}

pub fn start_get(folder: &Scratch, kubeconfig: &Kubeconfig, args: &str) -> tokio::process::Child {
    let mut command = tokio::process::Command::new(BINARY);
    command
        .arg("get")
        .args(args.split(' '))
        .env("KUBECONFIG", folder.write("config", kubeconfig.text()));
    command
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap()
}

async fn get(kubeconfig: &Kubeconfig, args: &str) -> Printed {
    let folder = Scratch::default();
    let output = start_get(&folder, kubeconfig, args)
        .wait_with_output()
        .await
        .unwrap();
    let text = |bytes: Vec<u8>| String::from_utf8(bytes).unwrap();
    Printed {
        code: output.status.code().unwrap(),
        out: text(output.stdout),
        errors: text(output.stderr),
    }
}

fn contexts(named: &[(&str, &str)]) -> Kubeconfig {
    let add =
        |config: Kubeconfig, (name, url): &(&str, &str)| config.with(name, url, admin("admin"));
    named.iter().fold(Kubeconfig::default(), add)
}

fn cells(table: &str) -> Vec<Vec<&str>> {
    table
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect()
}

#[tokio::test]
async fn it_prints_kubectls_columns_for_any_spelling_of_any_kind() {
    let server = pooled_server().await;
    let api = server.api();
    let mut crd = open_crd("things.shop.test", "Thing", "v1", "Cluster");
    crd["spec"]["names"]["shortNames"] = json!(["th"]);
    crd["spec"]["versions"][0]["additionalPrinterColumns"] =
        json!([{"name": "Size", "type": "integer", "jsonPath": ".size"}]);
    api.install_crd(&crd).await;
    let thing = json!({"apiVersion": "shop.test/v1", "kind": "Thing", "size": 3});
    api.apply("/apis/shop.test/v1/things/t", &thing).await;
    let kubeconfig = contexts(&[("a", &server.url())]);
    let kubectl = Kubectl::direct(&kubeconfig);
    kubectl.apply(&deployment("web:1")).await.unwrap();

    for args in [
        "th",
        "Thing t",
        "things.shop",
        "things.v1.shop.test",
        "ns",
        "namespace/default",
        "deploy -o wide",
        "deployments.apps -A",
        "svc -l component=apiserver",
        "ns --field-selector metadata.name!=default",
    ] {
        let theirs = kubectl
            .run(&[&["get"], &args.split(' ').collect::<Vec<_>>()[..]].concat())
            .await
            .unwrap();
        let ours = get(&kubeconfig, args).await;
        let (ours, theirs) = (cells(&ours.out), cells(&theirs));
        assert_eq!(ours.len(), theirs.len(), "{args}");
        let age = theirs[0].iter().position(|title| *title == "AGE");
        for (number, (ours, theirs)) in ours.iter().zip(&theirs).enumerate() {
            let mut expected = [&[if number == 0 { "CLUSTER" } else { "a" }], &theirs[..]].concat();
            if let Some(age) = age {
                expected[age + 1] = ours[age + 1];
            }
            assert_eq!(*ours, expected, "{args}");
        }
    }
    assert_eq!(
        get(&kubeconfig, "deploy web -A -o name").await.out,
        "a deployment.apps/web\n"
    );
    for (args, code, words) in [
        ("deploy absent", 1, "no deploy found"),
        ("deploy -n kube-system", 0, "no deploy found"),
        ("nonsense", 1, "no resource nonsense in: a"),
        ("pods,svc", 1, "one kind of resource at a time"),
        ("pods -l a=(", 1, "error: a: unable to parse"),
        (
            "pods --context b*",
            1,
            "none of the kubeconfig's 1 contexts",
        ),
    ] {
        let printed = get(&kubeconfig, args).await;
        assert!(
            printed.code == code && printed.errors.contains(words),
            "{args}: {}",
            printed.errors
        );
    }
}

#[tokio::test]
async fn large_lists_come_in_pages_as_one_list_that_names_each_cluster() {
    let server = pooled_server().await;
    let many = (0..1100).map(|number| json!({"metadata": {"name": format!("n{number}")}}));
    server.api().post_all(CONFIG_MAPS, many).await;
    let kubeconfig = contexts(&[("a", &server.url())]).with("b", &server.url(), admin("pager"));
    let list: Value = serde_json::from_str(&get(&kubeconfig, "cm -o json").await.out).unwrap();
    let items = list["items"].as_array().unwrap();
    let of_b = |item: &&Value| item["metadata"]["annotations"]["clusterhub.dev/cluster"] == "b";
    assert_eq!(
        (items.len(), items.iter().filter(of_b).count()),
        (2200, 1100)
    );
    assert_eq!([&list["kind"], &items[0]["kind"]], ["List", "ConfigMap"]);
    assert!(
        server
            .audit("pager")
            .iter()
            .filter(|request| request.verb == "list")
            .count()
            >= 3
    );

    for args in ["cm n1", "secrets"] {
        let yaml: Value = serde_saphyr::from_str(
            &get(&kubeconfig, &format!("{args} -o yaml --context a"))
                .await
                .out,
        )
        .unwrap();
        let json = get(&kubeconfig, &format!("{args} -o json --context a"))
            .await
            .out;
        assert_eq!(yaml, serde_json::from_str::<Value>(&json).unwrap());
    }
}

#[tokio::test]
async fn live_rows_appear_while_a_dark_cluster_is_awaited_which_is_then_named() {
    let server = ApiServer::shared();
    let dark = Proxy::to(server.address);
    dark.set(Fault::BlackHole);
    let kubeconfig = contexts(&[("dark", &dark.url()), ("live", &server.url())]);
    let folder = Scratch::default();
    let mut running = start_get(&folder, &kubeconfig, "ns default --connect-timeout=10m");
    let mut lines = BufReader::new(running.stdout.take().unwrap()).lines();
    lines.next_line().await.unwrap();
    assert!(
        lines
            .next_line()
            .await
            .unwrap()
            .unwrap()
            .starts_with("live ")
    );

    dark.set(Fault::Refuse);
    let output = running.wait_with_output().await.unwrap();
    let errors = String::from_utf8(output.stderr).unwrap();
    assert!(
        output.status.code() == Some(1) && errors.starts_with("error: dark: "),
        "{errors}"
    );
}

/// A server from before aggregated discovery, whose things have these columns and one row.
async fn old_server(columns: &[&str], row: Value) -> Mock {
    let columns: Vec<Value> = columns.iter().map(|name| json!({"name": name})).collect();
    let item = json!({"metadata": 1, "text": row});
    let table = json!({"columnDefinitions": columns, "rows": [{"cells": row}], "items": [item]});
    Mock::new(move |line| {
        let answer = match line.split(['?', ' ']).nth(1)? {
            "/apis" => json!({"groups": [{"name": "shop.test", "versions": [{"version": "v1"}]}]}),
            "/apis/shop.test/v1" => json!({"resources": [{"name": "things", "kind": "Thing"}]}),
            "/apis/shop.test/v1/things" => table.clone(),
            _ => return None,
        };
        Some(reply(200, answer))
    })
    .await
}

#[tokio::test]
async fn clusters_may_differ_in_columns_or_lack_the_kind_and_none_controls_the_terminal() {
    let old = old_server(&["Name", "Size"], json!(["one", 1])).await;
    let new = old_server(
        &["Name", "Hue\u{1b}[2J", "Size"],
        json!(["two", "red\u{9b}\u{202e}", 2]),
    )
    .await;
    let without = Mock::new(|_| None).await;
    let kubeconfig = contexts(&[
        ("old", &old.url()),
        ("new", &new.url()),
        ("without", &without.url()),
    ]);
    let printed = get(&kubeconfig, "things").await;
    assert_eq!(
        (printed.code, printed.errors.as_str()),
        (0, "no resource things in: without\n")
    );
    let mut size_at = 0;
    for line in printed.out.lines() {
        match line.split(' ').next().unwrap() {
            "CLUSTER" => size_at = line.find("SIZE").unwrap(),
            cluster => assert!(
                line[size_at..].starts_with(if cluster == "old" { '1' } else { '2' }),
                "{}",
                printed.out
            ),
        }
    }
    for format in ["table", "json", "yaml"] {
        let printed = get(&kubeconfig, &format!("things -o {format}")).await.out;
        assert!(
            printed.contains("two") && !printed.contains(['\u{1b}', '\u{9b}', '\u{202e}']),
            "{printed:?}"
        );
    }
}

#[tokio::test]
async fn through_the_gateway_it_asks_the_selected_clusters_and_names_a_dead_one() {
    let gated = Gated::start(&[]).await;
    let dead = gated.bed.register("b", &gated.bed.server).await;
    dead.set(Fault::BlackHole);
    gated.hub.reaches("b", "Unreachable").await;
    let (code, printed) = gated.command(&["get", "ns", "default", "-o", "name"]).await;
    assert_eq!(code, 1);
    assert!(
        printed.starts_with("default/a namespace/default\nerror: default/b: Unreachable ("),
        "{printed}"
    );
    let (code, printed) = gated
        .command(&["get", "workloadclusters", "--clusters=name=a"])
        .await;
    assert!(code == 0 && printed.lines().count() == 3, "{printed}");
}
