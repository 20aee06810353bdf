//! Manifests in every usual form, and broken ones.

use proptest::{prelude::*, test_runner::RngSeed};
use serde_json::{Value, json};

use super::*;

const ONE: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    x\n    ---\n";
const TWO: &str = "apiVersion: v1\nkind: Namespace\nmetadata: {name: b}\n";

fn read(text: impl AsRef<[u8]>) -> Result<Bundle, String> {
    read_with(text, ReadOptions::default())
}

fn read_with(text: impl AsRef<[u8]>, options: ReadOptions) -> Result<Bundle, String> {
    let mut reader = Reader::of_stored_sources(options);
    reader.source("Secret s", |reader| {
        reader.file("Secret s, key k", false, text.as_ref())
    })?;
    Ok(reader.finish())
}

#[test]
fn every_usual_form_gives_the_same_bundle() {
    let clean = read(format!("{ONE}---\n{TWO}")).unwrap();
    let [two, one] = [0, 1].map(|index| clean.manifests[index].body().to_value());
    assert_eq!(
        (&two["kind"], &one["data"]["text"]),
        (&json!("Namespace"), &json!("x\n---\n"))
    );
    let typed = json!({
        "apiVersion": "v1",
        "kind": "NamespaceList",
        "items": [{"metadata": {"name": "b"}}],
    });
    for variant in [
        format!("\u{feff}# note\n---\n{TWO}--- # next\n---\n\n{ONE}---\n# end\n")
            .replace('\n', "\r\n"),
        format!("{one}\n{two:#}"),
        format!("{ONE}---\n{typed}\n---\n{TWO}"),
        json!({"apiVersion": "v1", "kind": "List", "items": [one, two]}).to_string(),
        format!(
            "{}---\n{TWO}status: {{}}\n",
            ONE.replace("name: a", "name: a\n  namespace: default\n  uid: x")
        ),
    ] {
        assert_eq!(
            read(&variant).unwrap().revision,
            clean.revision,
            "{variant}"
        );
    }
    let old_yaml = read(format!(
        "{TWO}spec: {{mode: 0644, on_off: yes, 80: x, base: &b {{c: 1}}, merged: {{<<: *b}}}}"
    ))
    .unwrap();
    let spec =
        json!({"mode": 420, "on_off": true, "80": "x", "base": {"c": 1}, "merged": {"c": 1}});
    assert_eq!(old_yaml.manifests[0].body().to_value()["spec"], spec);
}

#[test]
fn an_error_gives_the_place_and_none_of_the_text() {
    let bomb: String = (1..12)
        .map(|level| {
            format!(
                "l{level}: &l{level} [{}]\n",
                format!("*l{},", level - 1).repeat(9)
            )
        })
        .collect();
    let many: String = (0..1001)
        .map(|number| {
            format!(
                "---\n{}",
                TWO.replace("name: b", &format!("name: n{number}"))
            )
        })
        .collect();
    let (deep, closed) = ("[".repeat(60), "]".repeat(60));
    let long = "x".repeat(50_000);
    let aliases = "*a,".repeat(50);
    let dropped =
        |start: &str| format!("---\napiVersion: v1\n{start}: [&a {long}, {aliases}]\n").repeat(14);
    for (text, expected) in [
        (
            format!("---\n{TWO}---\nkind: A\npassword: hunter2: x\n"),
            "Secret s, key k, document 2, line 7: not valid",
        ),
        (
            format!("{TWO}---\n# note\napiVersion: v1\nkind: Secret\nx: hunter2"),
            "document 2, line 6: metadata.name is missing",
        ),
        ("hunter2".into(), "apiVersion is missing"),
        (
            format!("{ONE}---\n{ONE}    hunter2\n"),
            "defined differently in Secret s, key k, document 1",
        ),
        ("# nothing\n---\n".into(), "holds no objects"),
        (format!("l0: &l0 hunter2\n{bomb}"), "too many aliases"),
        (many, "may have 1000 objects"),
        (
            dropped("kind: List\nitems: []\nother"),
            "with aliases expanded",
        ),
        (
            dropped("kind: A\nmetadata: {name: a}\nstatus"),
            "with aliases expanded",
        ),
        (
            format!("{TWO}---\napiVersion: v1\nkind: List\nitems: {{a: hunter2}}"),
            "items must be a list",
        ),
        (" ".repeat(MAX_BYTES + 1), "larger than 32 MiB"),
        (" ".repeat(MAX_DOCUMENT_BYTES + 1), "larger than 8 MiB"),
        ("[".repeat(1_000_000), "nested more than 100 deep"),
        (
            format!("a: &a {deep}{closed}\nb: {deep}*a{closed}"),
            "nested more than 100 deep",
        ),
        (
            "a: *hunter2".into(),
            "line 1: not valid YAML or JSON: an alias has no anchor",
        ),
        (
            format!("{}\n", hook("Job", "x", "test")),
            "holds no objects",
        ),
    ] {
        let error = read(text).unwrap_err();
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
    }
}

#[test]
fn a_tag_before_a_comma_reads_as_in_the_first_release_or_is_an_error() {
    let bundle = read(format!("{TWO}spec: [!!str, a]")).unwrap();
    assert_eq!(
        bundle.manifests[0].body().to_value()["spec"],
        json!(["", "a"])
    );
    let error = read(format!("{TWO}spec: [!a,b")).unwrap_err();
    assert!(error.contains("document 1, line "), "{error}");
}

#[test]
fn syntax_that_only_the_first_release_accepted_reads_only_from_a_stored_source() {
    let text = format!("{TWO}spec: {{a: [::1]}}");
    assert!(Reader::default().file("f", false, text.as_bytes()).is_err());
    let bundle = read(text).unwrap();
    assert_eq!(
        bundle.manifests[0].body().to_value()["spec"],
        json!({"a": ["::1"]})
    );
}

#[test]
fn syntax_that_kubectl_accepts_and_libyaml_refuses_reads_as_in_kubectl() {
    let spec = r#"{a: [b:, c:?d], "e":[1], f: &g {"h":{}}, i: "it\'s \\' x:]", j: 'k\', l: m\'n}"#;
    let mut reader = Reader::default();
    let text = format!("{TWO}spec: {spec}");
    reader.file("f", false, text.as_bytes()).unwrap();
    assert_eq!(
        reader.finish().manifests[0].body().to_value()["spec"],
        json!({"a": ["b:", "c:?d"], "e": [1], "f": {"h": {}}, "i": r"it's \' x:]", "j": r"k\", "l": r"m\'n"})
    );
}

fn hook(kind: &str, name: &str, events: &str) -> Value {
    let metadata = json!({"name": name, "annotations": {"helm.sh/hook": events}});
    json!({"apiVersion": "batch/v1", "kind": kind, "metadata": metadata})
}

#[test]
fn only_hooks_for_an_install_or_an_upgrade_are_kept_and_each_has_its_place() {
    let skipped = [
        "pre-delete",
        " Post-Delete ",
        "pre-rollback,post-rollback",
        "test-success",
    ];
    let kept = ["post-install", "", "pre-delete, Pre-Upgrade"];
    let jobs = kept.iter().chain(&skipped).enumerate();
    let text: String = jobs
        .map(|(name, events)| hook("Job", &name.to_string(), events).to_string())
        .collect();
    let bundle = read(text).unwrap();
    let names: Vec<_> = bundle
        .manifests
        .iter()
        .map(|job| &job.identity.name)
        .collect();
    assert_eq!(names, ["2", "1", "0"]);
    assert_eq!(bundle.skipped_hooks.len(), skipped.len());
    assert_eq!(bundle.skipped_hooks[0].to_string(), "Job 3 (pre-delete)");
}

/// The data of a ConfigMap with this text in the cluster `edge/shop`, beside the ConfigMap `a`.
fn substituted(name: &str, text: &str) -> Result<Vec<Value>, String> {
    substituted_in("ConfigMap", name, json!({"key": text}))
}

fn substituted_in(kind: &str, name: &str, data: Value) -> Result<Vec<Value>, String> {
    let template = json!({
        "apiVersion": "v1",
        "kind": kind,
        "metadata": {"name": name},
        "data": data,
    });
    let options = ReadOptions {
        target_namespace: None,
        substitute: true,
    };
    let bundle = read_with(format!("{ONE}---\n{template}"), options).unwrap();
    let labels = [("a.io/zone", "north"), ("empty", ""), ("first", "a")];
    let annotations = [
        ("yaml", "\"\n---\nx: ${cluster.name}".into()),
        ("long", "x".repeat(1 << 20)),
    ];
    let manifests = bundle.for_cluster(&Values {
        name: "shop",
        namespace: "edge",
        labels: &labels.map(|(key, value)| (key.into(), value.into())).into(),
        annotations: &annotations.map(|(key, value)| (key.into(), value)).into(),
    })?;
    let own = manifests
        .iter()
        .filter(|manifest| manifest.identity.name != "a");
    Ok(own
        .map(|manifest| manifest.body().to_value()["data"].clone())
        .collect())
}

#[test]
fn variables_are_replaced_once_and_only_in_values() {
    let untouched = "${HOME} ${cluster.uid} ${labels.} $cluster.name ${labels.join()} ${";
    for (text, expected) in [
        ("${cluster.namespace}/${cluster.name}", "edge/shop"),
        ("é${labels.a.io/zone}é${labels.empty}", "énorthé"),
        (
            "${labels.a.io/zone:-x} ${labels.b:-a:-b} ${labels.empty:-c}${labels.b:-}",
            "north a:-b c",
        ),
        ("${ZONE:-${labels.a.io/zone}}", "${ZONE:-north}"),
        ("${annotations.yaml}", "\"\n---\nx: ${cluster.name}"),
        (
            "${labels.first:-${cluster.name}} ${labels.b:-${labels.c:-${cluster.name}}}",
            "a shop",
        ),
        (
            "${labels.first:-${labels.missing}}${labels.b:-${HOME}{}}",
            "a${HOME}{}",
        ),
        (untouched, untouched),
    ] {
        let data = substituted("b", text).unwrap();
        assert_eq!(data, [json!({"key": expected})]);
    }
}

#[test]
fn what_is_meant_as_a_variable_is_never_left_as_it_is() {
    let nested = "${labels.b:-".repeat(9) + &"}".repeat(9);
    for text in [
        "${labels.first",
        "${labels.first:-",
        "${labels.first:=x}",
        "${ labels.first }",
        "${Cluster.Name}",
        "${cluster.labels.first}",
        &nested,
    ] {
        let problem = substituted("b", text).unwrap_err();
        assert!(problem.starts_with("ConfigMap b: "), "{problem}");
    }
    let in_key = substituted_in("ConfigMap", "b", json!({"${cluster.name}": ""}));
    assert!(in_key.unwrap_err().contains("in a key"));
}

#[test]
fn variables_in_base64_are_replaced_and_a_value_is_not_taken_for_base64() {
    let secret = |text: &str| substituted_in("Secret", "b", json!({"key": text}));
    // These are `${cluster.name}` and `shop`.
    assert_eq!(
        secret("JHtjbHVzdGVy\nLm5hbWV9").unwrap(),
        [json!({"key": "c2hvcA=="})]
    );
    assert_eq!(
        secret("${labels.b:-c2hvcA==}").unwrap(),
        [json!({"key": "c2hvcA=="})]
    );
    assert_eq!(secret("//8=").unwrap(), [json!({"key": "//8="})]);
    assert!(
        secret("${cluster.name}")
            .unwrap_err()
            .contains("stringData")
    );
}

#[test]
fn values_that_are_missing_clash_or_are_too_large_are_named() {
    for (name, text, expected) in [
        (
            "b",
            "${labels.region}",
            "ConfigMap b: the WorkloadCluster has no label region",
        ),
        (
            "${labels.first}",
            "",
            "ConfigMap a: this cluster's values give two objects this name",
        ),
        (
            "b",
            &"${annotations.long}".repeat(9),
            "the annotation long makes the set too large",
        ),
    ] {
        let problem = substituted(name, text).unwrap_err();
        assert!(problem.ends_with(expected), "{problem}");
    }
}

/// Pieces of manifests, which in a random order reach most of the reader's branches.
fn pieces() -> impl Strategy<Value = Vec<&'static str>> {
    const PIECES: &[&str] = &[
        "---",
        "\n",
        "\r\n",
        "#",
        "é",
        "{",
        "}",
        " ",
        "apiVersion: v1\n",
        "kind: List\n",
        "kind: Secret\n",
        "metadata: 3\n",
        "metadata: {name: a}\n",
        "items: [1]\n",
        "items: {a: b}\n",
        "data: [1]\n",
        "data: {a: b}\n",
        "stringData: [1]\n",
        "stringData: {a: b}\n",
    ];
    prop::collection::vec(prop::sample::select(PIECES), 0..10)
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1),
        cases: 2000,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_gives_objects_or_an_error_with_its_source(pieces in pieces()) {
        match read(pieces.concat()) {
            Ok(bundle) => prop_assert!(!bundle.manifests.is_empty()),
            Err(error) => prop_assert!(error.starts_with("Secret s")),
        }
    }

    #[test]
    fn no_jumble_of_yamls_punctuation_panics(text in r#"([-?:,\[\]{}#&*!|>'"%@\\<+1aé \t\r\n\u{85}\u{feff}]|: |- ){0,24}"#) {
        prop_assert!(read(text).is_err());
    }
}
