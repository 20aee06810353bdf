//! `clusterhub get` prints all that kubectl would, and prints it unchanged.

use fastrand::Rng;
use serde_json::{Value, json};
use testbed::{ApiServer, Kubeconfig, Kubectl, fixtures::*, process::Scratch, until_eq};

use super::{Gated, get::start_get};
use crate::support::*;

const SAMPLES: &str = "/apis/shop.test/v1/namespaces/default/samples";

fn text(random: &mut Rng) -> String {
    let pieces = Vec::from_iter(
        "\t,\n,\n,\r\n, ,  ,a,word,é,😀,\\,\",',: ,#, #,- ,|,>,%,@,`,&x,*x,!t,{,],?,---,...,~,null,\
         yes,No,on,y,1,007,0x1F,0o7,1_000,1e3,.5,.inf,12:30:45,2001-01-01,<<,=,\0,\x1b[31m,\x7f,\
         \u{85},\u{a0},\u{2028},\u{202e},\u{2066},\u{feff},\u{ffff},\\u0009,\
         a long line that goes on for well over eighty characters so that a writer may fold it"
            .split(','),
    );
    let length = [1, 1, 2, 3, 8][random.usize(..5)];
    (0..length)
        .map(|_| pieces[random.usize(..pieces.len())])
        .collect()
}

fn value(random: &mut Rng, depth: u32) -> Value {
    let size = random.usize(..4);
    match random.u8(..if depth == 0 { 7 } else { 11 }) {
        0 => json!(random.i64(..) >> random.u8(..64)),
        1 => json!([true, 0.1, 1e-7, -2.5e30, "", {}, []])[random.usize(..7)].clone(),
        2..7 => json!(text(random)),
        7 | 8 => (0..size).map(|_| value(random, depth - 1)).collect(),
        _ => (0..size)
            .map(|_| (text(random), value(random, depth - 1)))
            .collect(),
    }
}

/// The `spec` of each object that kubectl has printed, as one list or one after the other.
fn specs(printed: &str) -> Vec<Value> {
    let objects = serde_json::Deserializer::from_str(printed).into_iter::<Value>();
    let items = objects
        .map(Result::unwrap)
        .flat_map(|object| object["items"].as_array().cloned().unwrap_or(vec![object]));
    items.map(|mut item| item["spec"].take()).collect()
}

#[tokio::test]
async fn what_is_printed_reads_back_as_kubectl_has_it_directly_and_through_the_gateway() {
    let gated = Gated::start(&[]).await;
    let crd = open_crd("samples.shop.test", "Sample", "v1", "Namespaced");
    gated.bed.install_crd(&crd).await;
    let mut random = Rng::with_seed(1);
    let samples = (0..150).map(|number| {
        let values = Vec::from_iter((0..6).map(|_| value(&mut random, 2)));
        json!({
            "apiVersion": "shop.test/v1",
            "kind": "Sample",
            "metadata": {"name": format!("sample-{number}")},
            "spec": {"values": values, "script": "a\tb\nc\td\n"},
        })
    });
    gated.bed.post_all(SAMPLES, samples).await;
    let kubectl = Kubectl::direct(&Kubeconfig::of(&gated.bed.server.url(), "admin"));
    let expected = specs(&kubectl.run(&["get", "samples", "-o=json"]).await.unwrap());
    assert_eq!(expected.len(), 150);

    let direct = format!("--kubeconfig={}", kubectl.kubeconfig_path());
    for format in ["-o=yaml", "-o=json"] {
        for (code, printed) in [
            command(&["get", "samples", format, &direct]).await,
            gated.command(&["get", "samples", format]).await,
        ] {
            assert_eq!(code, 0, "{printed}");
            assert!(!printed.contains(['\x1b', '\u{202e}', '\u{2066}']));
            let file = gated.folder.write("printed", printed);
            let read_back = ["label", "--local", "-o=json", "-f", &file, "read=back"];
            let found = specs(&kubectl.run(&read_back).await.unwrap());
            assert_eq!(found.len(), expected.len());
            for (found, expected) in found.iter().zip(&expected) {
                assert_eq!(found, expected, "{format}");
            }
        }
    }
}

#[tokio::test]
async fn a_reader_that_waits_until_the_list_has_expired_still_gets_every_row() {
    let flags = ["--etcd-compaction-interval=1s", "--watch-cache=false"];
    let server = ApiServer::with_flags(&flags).await;
    let api = server.api();
    let long = |number| json!({"metadata": {"name": format!("{number}-{}", "x".repeat(240))}});
    api.post_all(CONFIG_MAPS, (0..1400).map(long)).await;
    let folder = Scratch::default();
    let waiting = start_get(
        &folder,
        &Kubeconfig::of(&server.url(), "pager"),
        "cm -o=name",
    );
    until_eq(
        async || {
            server
                .audit("pager")
                .iter()
                .filter(|call| call.verb == "list")
                .count()
        },
        3,
    )
    .await;

    let first = api.get(&format!("{CONFIG_MAPS}?limit=1")).await;
    let token = first["metadata"]["continue"].as_str().unwrap();
    let write_and_go_on = async || {
        let secret = json!({"metadata": {"generateName": "noise-"}});
        api.post(SECRETS, &secret).await;
        api.code("GET", &format!("{CONFIG_MAPS}?limit=1&continue={token}"))
            .await
    };
    until_eq(write_and_go_on, 410).await;
    let output = waiting.wait_with_output().await.unwrap();
    let rows = String::from_utf8(output.stdout).unwrap().lines().count();
    assert_eq!((rows, output.status.code()), (1400, Some(0)));
}

#[tokio::test]
async fn objects_that_overfill_a_page_are_listed_in_smaller_pages() {
    let gated = Gated::start(&[]).await;
    let large = |number| {
        let data = json!({"release": "x".repeat(1_000_000)});
        json!({"metadata": {"name": format!("large-{number}")}, "data": data})
    };
    gated.bed.post_all(CONFIG_MAPS, (0..68).map(large)).await;
    let kubeconfig = Kubeconfig::of(&gated.bed.server.url(), "admin").text();
    let direct = format!("--kubeconfig={}", gated.folder.write("direct", kubeconfig));
    for (code, printed) in [
        command(&["get", "cm", "-o=json", &direct]).await,
        gated.command(&["get", "cm", "-o=json"]).await,
    ] {
        assert_eq!((code, printed.matches("\"large-").count()), (0, 68));
    }
}
