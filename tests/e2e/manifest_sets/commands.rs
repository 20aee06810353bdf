//! `clusterhub deliver` and `clusterhub rollout`.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};
use testbed::{Kubeconfig, fixtures::*, until_eq};

use super::{Delivered, Operator, deliver, next_revision, value};
use crate::bed::*;

fn login(password: &str) -> String {
    let start = "---\napiVersion: v1\nkind: Secret\nmetadata: {name: login}";
    format!("{start}\nstringData: {{password: {password}}}\n")
}

/// The ConfigMaps and the Secrets with one of the labels of packed parts.
async fn parts(bed: &Bed, label: &str) -> [Vec<Value>; 2] {
    let query = format!("?labelSelector=clusterhub.dev/{label}");
    [
        bed.items(&format!("{CONFIG_MAPS}{query}")).await,
        bed.items(&format!("{SECRETS}{query}")).await,
    ]
}

async fn count_parts(bed: &Bed, label: &str) -> [usize; 2] {
    parts(bed, label).await.map(|parts| parts.len())
}

#[tokio::test]
async fn a_large_bundle_is_split_switched_in_one_step_and_cleaned_up() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    let _hub = bed.hub(&[]).await;
    let operator = Operator::of(&bed);
    let mut random = fastrand::Rng::with_seed(1);
    let mut noise = |name: &str| {
        let bytes: Vec<u8> = std::iter::repeat_with(|| random.u8(..))
            .take(600_000)
            .collect();
        config_maps([name], &STANDARD.encode(bytes))
    };
    let large = noise("b") + &noise("c") + &login("hunter2");
    let (code, output) = operator.deliver(&large, &[]).await;
    assert!(code == 1 && output.contains("add --clusters"), "{output}");
    operator
        .delivers(&large, &["--clusters", "name=a", "--wait"])
        .await;
    bed.assert_has(
        &secret("login"),
        &json!({"data": {"password": "aHVudGVyMg=="}}),
    )
    .await;
    assert_eq!(count_parts(&bed, "source-of").await, [2, 1]);
    until_eq(async || count_parts(&bed, "revision-of").await, [0, 2]).await;

    // Every object moves to another place in the parts.
    let larger = noise("a") + &noise("a2") + &large;
    operator.delivers(&larger, &["--wait"]).await;
    assert_eq!(count_parts(&bed, "source-of").await, [3, 1]);
    assert!(bed.writes("a").iter().all(|write| write.verb != "delete"));
    let stored = bed.get(&set("base")).await;
    assert_eq!(stored["metadata"]["generation"], 2);
    for part in parts(&bed, "source-of").await.concat() {
        assert_eq!(
            part["metadata"]["annotations"]["clusterhub.dev/belongs-to"],
            "base"
        );
    }

    let output = operator.delivers(&larger, &[]).await;
    assert!(
        output.contains("0 to add, 0 to change, 0 to prune, 5 unchanged"),
        "{output}"
    );
    assert_eq!(bed.get(&set("base")).await["spec"], stored["spec"]);
    operator.delivers(&larger, &["--secret"]).await;
    assert_eq!(count_parts(&bed, "source-of").await, [0, 3]);
}

#[tokio::test]
async fn a_dry_run_shows_the_changes_without_a_write_or_a_secret() {
    let namespace = "---\n{apiVersion: v1, kind: Namespace, metadata: {name: shop}}\n";
    let same = config_maps(["same"], "1");
    let old = config_maps(["changes", "goes"], "1") + &same + namespace + &login("hunter2");
    let Delivered { bed, .. } = &deliver(&old, json!({})).await;
    let hook = "---\n{kind: Pod, metadata: {name: t, annotations: {helm.sh/hook: test}}}\n";
    let new = config_maps(["changes", "new"], "\\e[2J") + &same + &login("hunter3") + hook;
    let output = Operator::of(bed)
        .delivers(&new, &["--dry-run", "--clusters", "ring=canary"])
        .await;
    let expected = r#"skip    Pod t (test), a Helm hook
add     ConfigMap new
change  ConfigMap changes
          data.value: "1" -> "\u001b[2J"
change  Secret login
          data.password: (secret)
prune   ConfigMap goes
leave   Namespace shop (it leaves the set, but is not pruned)
select  ring=canary, in place of all clusters
lose    a (the objects stay there)
default/base (dry run): 1 to add, 2 to change, 1 to prune, 1 unchanged
warning: the set selects no cluster
"#;
    assert_eq!(output, expected);
    assert!(bed.writes("operator").is_empty());
}

#[tokio::test]
async fn bad_input_is_named_and_changes_nothing() {
    let bed = Bed::new(&[]).await;
    let operator = Operator::of(&bed);
    operator
        .delivers(&config_maps(["one"], "1"), &["--all-clusters"])
        .await;
    let writes = bed.writes("operator").len();
    for (manifests, words) in [
        (String::new(), "manifests.yaml: holds no objects"),
        (
            "a: 1\nb: hunter2: c".into(),
            "document 1, line 2: not valid YAML",
        ),
        ("#\n".repeat(17 << 20), "larger than 32 MiB"),
    ] {
        let (code, output) = operator.deliver(&manifests, &[]).await;
        assert!(
            code == 1 && output.contains(words) && !output.contains("hunter2"),
            "{output}"
        );
    }
    for (args, words) in [
        ("deliver base -f absent.yaml", "absent.yaml: No such file"),
        ("deliver base -f- --clusters=", "would select every cluster"),
        ("rollout undo base --to-revision=7", "keeps no revision 7"),
        (
            "rollout status other",
            "there is no ManifestSet default/other",
        ),
        ("rollout status base --timeout=1s", "has not ended within"),
    ] {
        let (code, output) = operator.run(&args.split(' ').collect::<Vec<_>>()).await;
        assert!(code != 0 && output.contains(words), "{output}");
    }
    assert_eq!(bed.writes("operator").len(), writes);
}

#[tokio::test]
async fn a_folder_is_read_with_its_subfolders_and_without_other_files() {
    let bed = Bed::new(&[]).await;
    let operator = Operator::of(&bed);
    for folder in ["chart/setup", "chart/.git"] {
        std::fs::create_dir_all(operator.folder.path(folder)).unwrap();
    }
    for (file, name) in [
        ("a.YAML", "a"),
        ("setup/b.yml", "b"),
        (".git/c.yaml", "c"),
        ("d.md", "d"),
    ] {
        operator
            .folder
            .write(&format!("chart/{file}"), config_maps([name], "1"));
    }
    operator
        .folder
        .write("chart/empty.yaml", "# Source: nothing\n");
    let chart = operator.folder.path("chart");
    let output = operator
        .succeeds(&[
            "deliver",
            "base",
            "-f",
            &chart,
            "--all-clusters",
            "--dry-run",
        ])
        .await;
    assert!(
        output.starts_with("add     ConfigMap a\nadd     ConfigMap b\ndefault/base"),
        "{output}"
    );
}

#[tokio::test]
async fn deliveries_that_race_or_are_refused_leave_a_whole_set_and_no_stray_part() {
    let bed = Bed::new(&[]).await;
    let versions =
        ["1", "2", "3", "4"].map(|version| (Operator::of(&bed), config_maps(["one"], version)));
    Operator::of(&bed)
        .delivers(&config_maps(["one"], "0"), &["--all-clusters"])
        .await;
    let racing = versions
        .iter()
        .map(|(operator, manifests)| operator.deliver(manifests, &[]));
    for (code, output) in futures::future::join_all(racing).await {
        assert!(
            code == 0 || output.contains("someone else changed"),
            "{output}"
        );
    }

    let verbs = ["get", "list", "create", "delete"];
    let rules = json!([
        {"apiGroups": [""], "resources": ["configmaps"], "verbs": verbs},
        {"apiGroups": ["clusterhub.dev"], "resources": ["manifestsets"], "verbs": ["get"]},
    ]);
    let reader = Kubeconfig::with_token(&bed.server.url(), &bed.account("reader", rules).await);
    let (code, output) = Operator::with(&reader)
        .deliver(&config_maps(["one"], "5"), &[])
        .await;
    assert!(code == 1 && output.contains("cannot patch"), "{output}");

    let [stored, _] = parts(&bed, "source-of").await;
    let names: Vec<&Value> = stored
        .iter()
        .map(|part| &part["metadata"]["name"])
        .collect();
    assert_eq!(
        names,
        [&bed.get(&set("base")).await["spec"]["sources"][0]["name"]]
    );
}

#[tokio::test]
async fn ten_revisions_are_kept_and_any_can_come_back() {
    let Delivered { bed, .. } = &deliver(&config_maps(["one"], "1"), json!({})).await;
    let operator = Operator::of(bed);
    let mut revision = Value::Null;
    for number in 1..=12 {
        put_source(bed, "base", &config_maps(["one"], &number.to_string())).await;
        revision = next_revision(bed, &revision).await;
        bed.set_status("base", json!({"revisions": [{"number": number}]}))
            .await;
    }
    until_eq(async || count_parts(bed, "revision-of").await, [10, 0]).await;
    let history = operator.succeeds(&["rollout", "history", "base"]).await;
    let lines: Vec<&str> = history.lines().collect();
    assert!(
        lines.len() == 11 && lines[1].starts_with("3 ") && lines[10].ends_with("current"),
        "{history}"
    );

    let output = operator
        .succeeds(&["rollout", "undo", "base", "--to-revision=3"])
        .await;
    assert!(
        output.contains("spec.sources now names the hub's copy"),
        "{output}"
    );
    bed.shows(&config_map("one"), value("3")).await;
    operator.succeeds(&["rollout", "undo", "base"]).await;
    bed.shows(&config_map("one"), value("12")).await;
    assert_eq!(count_parts(bed, "revision-of").await, [10, 0]);
}
