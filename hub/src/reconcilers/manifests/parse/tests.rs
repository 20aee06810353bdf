//! Manifests in every usual form, and broken ones.

use proptest::{prelude::*, test_runner::RngSeed};

use super::*;

const ONE: &str =
    "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  text: |\n    x\n    ---\n";
const TWO: &str = "apiVersion: v1\nkind: Namespace\nmetadata: {name: b}\n";

fn read(text: impl AsRef<[u8]>) -> Result<Bundle, String> {
    let mut reader = Reader::default();
    reader.source("Secret s", false, [("k", text.as_ref())])?;
    Ok(reader.finish())
}

#[test]
fn every_usual_form_gives_the_same_bundle() {
    let clean = read(format!("{ONE}---\n{TWO}")).unwrap();
    let [two, one] = [0, 1].map(|index| &clean.manifests[index].body);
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
        assert_eq!(read(&variant).unwrap(), clean, "{variant}");
    }
    let old_yaml = read(format!(
        "{TWO}spec: {{mode: 0644, on_off: yes, 80: x, base: &b {{c: 1}}, merged: {{<<: *b}}}}"
    ))
    .unwrap();
    let spec =
        json!({"mode": 420, "on_off": true, "80": "x", "base": {"c": 1}, "merged": {"c": 1}});
    assert_eq!(old_yaml.manifests[0].body["spec"], spec);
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
    let long = "x".repeat(50_000);
    let aliases = "*a,".repeat(50);
    let dropped =
        |start: &str| format!("---\napiVersion: v1\n{start}: [&a {long}, {aliases}]\n").repeat(4);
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
        (" ".repeat(MAX_BYTES + 1), "larger than 8 MiB"),
    ] {
        let error = read(text).unwrap_err();
        assert!(
            error.contains(expected) && !error.contains("hunter2"),
            "{error}"
        );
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
}
