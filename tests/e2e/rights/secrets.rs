//! Secret manifests at rest.

use serde_json::{Value, json};
use testbed::{fixtures::*, until};

use crate::{bed::*, operator::Operator};

const KEY: &str = "clusterhub-digest-key";
const PIN: &str =
    r#"{"apiVersion":"v1","data":{"pin":"MTIzNDU2"},"kind":"Secret","metadata":{"name":"pin"}}"#;
const JOB: &str = r#"{"apiVersion":"batch/v1","kind":"Job","metadata":{"name":"once"},"spec":{"template":{"spec":{"containers":[{"image":"i","name":"c"}],"restartPolicy":"Never"}}}}"#;

fn sha256(text: &str, length: usize) -> String {
    let hash = aws_lc_rs::digest::digest(&aws_lc_rs::digest::SHA256, text.as_bytes());
    let hex = hash
        .as_ref()
        .iter()
        .fold(String::new(), |text, byte| text + &format!("{byte:02x}"));
    hex[..length].into()
}

async fn source_kinds(bed: &Bed) -> Vec<Value> {
    let set = bed.get(&set("base")).await;
    set["spec"]["sources"]
        .as_array()
        .unwrap()
        .iter()
        .map(|source| source["kind"].clone())
        .collect()
}

#[tokio::test]
async fn secrecy_is_remembered_and_changing_it_runs_no_job_again() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let _hub = bed.hub(&[]).await;
    let operator = Operator::of(&bed);
    let manifests = |value: &str| format!("{}\n---\n{JOB}", config_maps(["settings"], value));
    let arrives = async |flags: &[&str], value: &str| {
        operator.delivers(&manifests(value), flags).await;
        bed.shows(&config_map("settings"), json!({"data": {"value": value}}))
            .await;
        let generation = bed.get(&set("base")).await["metadata"]["generation"].take();
        bed.set_status(
            "base",
            json!({"observedGeneration": generation, "clusters": {"applied": 1}}),
        )
        .await;
    };
    arrives(&["--all-clusters"], "1").await;
    arrives(&["--secret"], "2").await;
    arrives(&[], "3").await;
    assert_eq!(source_kinds(&bed).await, ["Secret"]);

    // As 21ea79c has left such a set.
    bed.patch(&set("base"), &json!({"spec": {"secret": null}}))
        .await;
    let (code, output) = operator.deliver(&manifests("4"), &[]).await;
    assert!(code == 1 && output.contains("add --secret"), "{output}");
    arrives(&["--secret=false"], "4").await;
    assert_eq!(source_kinds(&bed).await, ["ConfigMap"]);
    assert_eq!(bed.count("a", "delete", "jobs"), 0);
}

#[tokio::test]
async fn no_stored_digest_confirms_a_guess_and_a_lost_key_is_not_replaced() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let mut hub = bed.hub(&[]).await;
    let output = Operator::of(&bed)
        .delivers(PIN, &["--all-clusters", "--wait"])
        .await;
    let set_now = bed
        .set_status("base", json!({"revisions": [{"number": 1}]}))
        .await;
    let inventories = bed.get("/api/v1/namespaces/kube-system/configmaps").await;
    let marks = bed.get(&secret("pin")).await["metadata"].take();
    let readable = format!(
        "{output}{set_now}{inventories}{marks}{}",
        bed.get(&cluster("a")).await
    );
    let guess = sha256(PIN, 16);
    for digest in [sha256(&format!("default{guess}"), 12), guess] {
        assert!(!readable.contains(&digest), "{digest} in {readable}");
    }

    hub.stop().await;
    let key = bed.get(&secret(KEY)).await;
    bed.delete(&secret(KEY)).await;
    let _hub = bed.hub(&[]).await;
    let status = async || bed.get(&set("base")).await["status"].to_string();
    until(status, |status| status.contains("restore it")).await;
    bed.post(
        SECRETS,
        &json!({"metadata": {"name": KEY}, "data": key["data"]}),
    )
    .await;
    bed.set_status("base", condition("Ready", "Applied")).await;
    assert_eq!(bed.count("a", "patch", "secrets"), 1);
}
