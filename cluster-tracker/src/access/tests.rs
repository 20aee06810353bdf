use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::*;

const CLEAN: &str = "apiVersion: v1
kind: Config
current-context: a
clusters:
- name: a
  cluster:
    server: https://127.0.0.1:6443
users:
- name: a
  user:
    token: hunter2
contexts:
- name: a
  context: {cluster: a, user: a}
";

fn read(bytes: impl AsRef<[u8]>) -> Result<Access, AccessError> {
    Kubeconfig::parse(bytes.as_ref())?.access(None, Trust::untrusted())
}

fn with(mut cluster: Value, user: Value) -> Result<Access, AccessError> {
    cluster
        .as_object_mut()
        .unwrap()
        .entry("server")
        .or_insert(json!("https://127.0.0.1"));
    let contexts = json!([{"name": "a", "context": {"cluster": "a", "user": "a"}}]);
    let users = json!([{"name": "a", "user": user}]);
    read(
        json!({
            "clusters": [{"name": "a", "cluster": cluster}],
            "users": users,
            "contexts": contexts,
        })
        .to_string(),
    )
}

#[test]
fn a_file_as_people_save_it_gives_the_clean_result() {
    let utf16: Vec<u8> = format!("\u{feff}{CLEAN}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect();
    assert_eq!(read(utf16), read(CLEAN));
    for variant in [
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        format!(
            "# exported\n---\n\n{}\n---\n---\nkind: Config\nusers: null\n",
            CLEAN.replace('\n', "\n\n")
        ),
        CLEAN.replace("token: hunter2", "token: |\n      hunter2"),
        CLEAN.replace(
            "token: hunter2",
            "Token: hunter2\n    exec: null\n    client-key-data: ''\n    tokenFile: ''",
        ),
        CLEAN.replace("https://127.0.0.1:6443", "127.0.0.1:6443/"),
        CLEAN.replace("current-context: a", "current-context: ''"),
        CLEAN.replace(": a", ": no"),
        CLEAN.replace(": a", ": 007"),
        format!("{CLEAN}- name: broken\n  context: 3\n- context: {{}}\n"),
    ] {
        assert_eq!(read(&variant).unwrap(), read(CLEAN).unwrap(), "{variant}");
    }
}

#[test]
fn wrapped_base64_and_stray_pem_blocks_are_read() {
    let made = rcgen::generate_simple_self_signed(["a".into()]).unwrap();
    let bundle = format!(
        "\u{feff}{}text\n{}",
        made.signing_key.public_key_pem(),
        made.cert.pem().replace('\n', "\r\n")
    );
    let wrapped: String = STANDARD
        .encode(bundle)
        .as_bytes()
        .chunks(64)
        .map(|line| format!("{}\n", line.escape_ascii()))
        .collect();
    let trusting =
        |data: String| with(json!({"certificate-authority-data": data}), json!({})).unwrap();
    assert_eq!(
        trusting(wrapped),
        trusting(STANDARD.encode(made.cert.pem()))
    );
}

#[test]
fn a_refusal_names_the_field_and_quotes_no_credential() {
    let [one, other] = [(); 2].map(|()| rcgen::generate_simple_self_signed(["a".into()]).unwrap());
    let mismatched = json!({
        "client-certificate-data": STANDARD.encode(one.cert.pem()),
        "client-key-data": STANDARD.encode(other.signing_key.serialize_pem()),
    });
    let clusters = [
        ("server", json!("http://127.0.0.1")),
        ("server", json!("https://me:hunter2@127.0.0.1")),
        ("server", json!("https://127.0.0.1:99999")),
        ("server", json!(["hunter2"])),
        ("insecure-skip-tls-verify", json!(true)),
        ("certificate-authority", json!("/etc/passwd")),
        ("certificate-authority-data", json!("hunter2!")),
        (
            "certificate-authority-data",
            json!(STANDARD.encode("hunter2")),
        ),
        ("proxy-url", json!("ftp://me:hunter2@127.0.0.1")),
    ];
    let users = [
        ("exec", json!({"command": "hunter2"})),
        ("auth-provider", json!({"name": "gcp"})),
        ("tokenFile", json!("/etc/passwd")),
        ("client-key", json!("/etc/passwd")),
        ("client-certificate", json!("/etc/passwd")),
        ("token", json!("hunter2\nX-Other: 1")),
        ("as", json!("hunter2\r\n")),
    ];
    let refusals = (clusters
        .map(|(field, value)| (field, with(json!({field: value}), json!({}))))
        .into_iter())
    .chain(users.map(|(field, value)| (field, with(json!({}), json!({field: value})))))
    .chain([
        ("client-key-data", with(json!({}), mismatched)),
        ("user \"b\"", read(CLEAN.replace("user: a", "user: b"))),
        (
            "line 11",
            read(CLEAN.replace("token: hunter2", "token: hunter2: x")),
        ),
        (
            "defined twice",
            read(format!("{CLEAN}- name: a\n  context: {{cluster: b}}\n")),
        ),
        ("not a kubeconfig", read("hunter2")),
    ]);
    for (field, result) in refusals {
        let message = result.unwrap_err().to_string();
        assert!(
            message.contains(field) && !message.contains("hunter2"),
            "{field}: {message}"
        );
    }
    assert!(
        !format!("{:?}{:?}", read(CLEAN), Kubeconfig::parse(CLEAN.as_bytes())).contains("hunter2")
    );
}

#[test]
fn alias_bombs_and_deep_nesting_are_refused() {
    let levels = (1..12).map(|level| {
        format!(
            "l{level}: &l{level} [{}]\n",
            format!("*l{},", level - 1).repeat(9)
        )
    });
    assert!(read(format!("{CLEAN}l0: &l0 x\n{}", levels.collect::<String>())).is_err());
    assert!(read(format!("{CLEAN}deep: {}", "[".repeat(100_000))).is_err());
}

#[test]
fn expiry_comes_from_the_token() {
    let claims = base64::engine::general_purpose::URL_SAFE_NO_PAD.encode(r#"{"exp": 1800000000}"#);
    let access = with(json!({}), json!({"token": format!("e30.{claims}.x")})).unwrap();
    assert_eq!(
        access
            .0
            .credentials
            .fixed()
            .unwrap()
            .expires
            .unwrap()
            .as_second(),
        1_800_000_000
    );
}

#[test]
fn a_handshake_offers_the_cheap_key_exchange_first() {
    let config = client_config(&Authority::Unverified, None);
    assert_eq!(
        config.crypto_provider().kx_groups[0].name(),
        rustls::NamedGroup::X25519
    );
}
