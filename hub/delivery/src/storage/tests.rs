//! The packed form.

use base64::{Engine, engine::general_purpose::STANDARD};
use clusterhub_manifests::{
    Bundle, MAX_BYTES, ReadOptions, Reader,
    packed::{Part, Secrecy, pack},
};
use serde_json::json;

use super::sources::unpack;

/// As users have it stored. Never change this text: add another for a new version.
const VERSION_1: &str = "H4sIAAAAAAACA6tWSizIDEstKs7Mz1OyUiozVNJRys7MSwGy/RJzU4sLEpNT\
                         gUK5qSWJKYkliUpW1Up5QHGgdKJSbS2Xrq4uFwCgqpj3QwAAAA==";

fn read(text: &str) -> Bundle {
    let mut reader = Reader::default();
    reader.file("file", false, text.as_bytes()).unwrap();
    reader.finish()
}

fn only_part(bytes: Vec<u8>) -> [Part; 1] {
    [Part {
        key: "packed-v1.1-of-1".into(),
        bytes,
        secret: false,
    }]
}

/// A Secret, a hook, and ConfigMaps that compress to a little over two parts.
fn large_bundle() -> Bundle {
    let mut random = fastrand::Rng::with_seed(1);
    let mut text = String::from(
        "{apiVersion: v1, kind: Secret, metadata: {name: s}, stringData: {a: '${cluster.name}'}}\n\
         ---\n{kind: Pod, metadata: {name: t, annotations: {helm.sh/hook: test}}}\n---\n",
    );
    for name in ["a", "b", "c"] {
        let noise: Vec<u8> = std::iter::repeat_with(|| random.u8(..))
            .take(700 << 10)
            .collect();
        let data = json!({"noise": STANDARD.encode(noise)});
        let object = json!({"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": name}, "binaryData": data});
        text += &format!("{object}\n");
    }
    read(&text)
}

#[test]
fn parts_read_back_as_their_bundle_but_only_whole_and_in_order() {
    let bundle = large_bundle();
    let mut parts = pack(&bundle, Secrecy::ByObject).unwrap();
    let secrecy: Vec<bool> = parts.iter().map(|part| part.secret).collect();
    assert_eq!(secrecy, [false, false, false, true]);
    assert!(unpack(&parts, ReadOptions::default()).unwrap() == bundle);

    let problem = |parts: &[Part]| unpack(parts, ReadOptions::default()).err().unwrap();
    assert!(problem(&parts[..2]).contains("last packed part is missing"));
    assert!(problem(&parts[1..]).contains("out of order"));
    parts[1].bytes[9] ^= 1;
    assert!(problem(&parts).contains("is damaged"));
}

#[test]
fn version_1_opens_whole() {
    let parts = only_part(STANDARD.decode(VERSION_1).unwrap());
    let bundle = unpack(&parts, ReadOptions::default()).unwrap();
    assert_eq!(
        bundle,
        read("{apiVersion: v1, kind: Namespace, metadata: {name: a}}")
    );
}

#[test]
fn a_part_is_not_unpacked_beyond_the_limit() {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), flate2::Compression::fast());
    std::io::Write::write_all(&mut encoder, &vec![b' '; MAX_BYTES + (1 << 20)]).unwrap();
    let mut bytes = encoder.finish().unwrap();
    // Whoever read on to the end would find the checksum missing.
    bytes.truncate(bytes.len() - 8);
    let problem = unpack(&only_part(bytes), ReadOptions::default()).unwrap_err();
    assert!(problem.contains("larger than 32 MiB"), "{problem}");
}
