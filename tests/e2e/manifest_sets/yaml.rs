//! The hub and the real kubectl read the same YAML, and must store the same objects.

use serde_json::{Value, json};
use testbed::fixtures::*;

use super::{Operator, applied_once, kubectl};
use crate::bed::*;

/// Each is what follows `spec:`.
const ACCEPTED: &[&str] = &[
    "\n  tier: web\n  tier: web\n  size: 1\n  size: 2",
    "\n  a: {b: 1}\n  a: {c: 2}",
    "\n  revision: 35e8120\n  other: 35e8",
    "\n  name: \"x\"# why\n  list: [a]# why\n  single: 'y'#",
    " {a: &a {x: 1, z: 1}, b: &b {x: 2}, c: {x: 0, <<: *a}, d: {<<: *a, x: 0}, e: {<<: [*b, *a]}}",
    "\n  a: &x 1\n  b: &x 2\n  c: *x\n  *x : key\n  quoted: {'<<': 1}\n  value: <<",
    "\n  list: [\n a,\nb\n]\n  text: \"one\ntwo\"",
    "\n  keep: |+\n    a\n\n  strip: >-\n    a\n    b\n\n    c",
    "\n  indented: |2\n      a\n  tab: |\n    a\n    \tb\n  comment: |# why\n    a",
    "\n  plain: a\n    b # c\n  hash: a#b\n  url: http://shop.test:80/?a=b\n  dash: -a\n  tab:\tx",
    " {a: [b:c, d: e, 'f':g], h, ? i : j, l: [1, 2, ], url: http://shop.test}",
    " {a:, b: [c:, é:]}",
    " {a: !!str 1, b: !!int '2', c: !!float 3, d: !!bool yes, e: !custom 4, f: ! 5}",
    " {g: !!binary aGk=, h: !!map {}, i: !!timestamp 2001-01-01}",
    " {1: a, 1.5: b, 0x10: c, yes: d, 1e7: e, 0.00001: f, 2001-01-01: g, .inf: h}",
    " {1.10: i, 3.14159265358979: j, 100000.0: k}",
    r#" {a: "\e\0\x41\u00e9\U0001F600\_ \L \P\t\ ", b: 'it''s', c: é😀}"#,
    r#" {a: "é it\'s \\' \\\' \" \'", b: 'c\', d: e\'f}"#,
    "\r\n  crlf: |\r\n    a\r\n    b\r\n  next: c\r",
    "\n  list:\n  - a\n  -\n  - - b\n  - c: 1\n    d: 2\n  ? long\n  : key",
    " {a: 1}\n...",
    // This one ends the file, with no line break.
    "\n  last: |\n    a",
];

const REFUSED: &[&str] = &[
    " {a: .inf}",
    " {a: .nan}",
    " {~: a}",
    " {[a]: b}",
    " {a: *absent}",
    " &loop {a: *loop}",
    " {<<: 1}",
    " {a: !!int x}",
    "\n\ta: b",
    "\n  a: b: c",
    "\n  a: 1\n b: 2",
    "\n  a: @b",
    "\n  a: \"\\q\"",
    "\n  a: \u{7}",
];

const SCALARS: &str = "
    y Y yes Yes YES yEs n NO off Off oFF on true TRUE tRUE ~ null Null NULL nULL
    0 -0 +1 007 08 0o17 0O17 0x1F 0X1f -0x1f 0x 0b101 -0b101 0b-1 0x-1 1_000 1__0 _1 1_ 0_x1
    1. .5 .5_0 ._5 +.5 1.0 -0.0 1.50 1e3 1E+3 1e-3 1e 1e21 1e400 1.2.3 12:30 1:2:3
    2001-01-01 2001-01-01T10:00:00Z +inf -nan .Infinity = 100m 1Gi
    9223372036854775807 9223372036854775808 -9223372036854775809 18446744073709551616
    0xFFFFFFFFFFFFFFFF 9007199254740993.0 1234567890123456789.0 0.1234567890123456789
";

const JSON: &str = r#"{
    "apiVersion": "shop.test/v1", "kind": "Thing", "metadata": {"name": "z"},
    "spec": {"a": 1.0, "b": 1e2, "c": 1, "c": "\/"}
}"#;

fn thing(number: usize, spec: &str) -> String {
    let name = format!("t{number:02}");
    format!("---\napiVersion: shop.test/v1\nkind: Thing\nmetadata: {{name: {name}}}\nspec:{spec}")
}

/// The known corner cases, and seeded strings of the characters that numbers have.
fn scalars() -> String {
    let mut random = fastrand::Rng::with_seed(1);
    let mut scalars: Vec<String> = SCALARS.split_whitespace().map(String::from).collect();
    for _ in 0..3000 {
        let length = random.usize(2..8);
        let character = || random.choice(*b"0001789+-._eExob").unwrap() as char;
        scalars.push(std::iter::repeat_with(character).take(length).collect());
    }
    scalars
        .iter()
        .map(|scalar| format!("\n  '{scalar}': [{scalar}]"))
        .collect()
}

#[tokio::test]
async fn what_kubectl_accepts_gives_the_same_objects_and_what_it_refuses_is_refused() {
    let bed = Bed::new(&[]).await;
    let _link = bed.register("a", &bed.server).await;
    bed.install_crd(&open_crd("things.shop.test", "Thing", "v1", "Namespaced"))
        .await;
    bed.namespace("kubectl").await;
    let kubectl = kubectl(&bed.server);
    let operator = Operator::of(&bed);
    let mut documents = vec![JSON.to_owned(), thing(0, &scalars())];
    documents.extend(
        (1..)
            .zip(ACCEPTED)
            .map(|(number, spec)| thing(number, spec)),
    );
    let file = format!("\u{feff}{}", documents.join("\n"));
    kubectl.apply_server_side(&file, "kubectl").await.unwrap();
    operator.delivers(&file, &["--all-clusters"]).await;
    let _hub = bed.hub(&[]).await;
    bed.set_status("base", applied_once()).await;

    let things = async |namespace: &str| {
        bed.items(&format!("/apis/shop.test/v1/namespaces/{namespace}/things"))
            .await
    };
    let (ours, theirs) = (things("default").await, things("kubectl").await);
    assert_eq!([ours.len(), theirs.len()], [documents.len(); 2]);
    let mut differences = Vec::new();
    for (ours, theirs) in ours.iter().zip(&theirs) {
        let fields = |thing: &Value| thing["spec"].as_object().unwrap().clone();
        for key in fields(ours).keys().chain(fields(theirs).keys()) {
            let (we, they) = (ours["spec"].get(key), theirs["spec"].get(key));
            if we != they {
                differences.push(json!({"key": key, "hub": we, "kubectl": they}).to_string());
            }
        }
    }
    assert_eq!(differences, [""; 0]);

    for spec in REFUSED {
        let file = thing(0, spec);
        assert!(
            kubectl.apply_server_side(&file, "kubectl").await.is_err(),
            "{spec}"
        );
        let (code, output) = operator.deliver(&file, &["--dry-run"]).await;
        assert!(
            code == 1 && output.contains("not valid YAML"),
            "{spec}: {output}"
        );
    }
}
