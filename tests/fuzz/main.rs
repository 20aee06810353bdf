//! Coverage-guided fuzzing of the parsers that this project wrote. `tests/fuzz/run` builds and runs
//! it.
//!
//! They are private, so their files are compiled into this program, which also keeps the coverage
//! to our own code.

#![no_main]
#![allow(
    dead_code,
    unused_imports,
    reason = "only the parsers of the included files are called"
)]

#[path = "../../cluster-tracker/src/access/mod.rs"]
mod access;
#[path = "../../hub/core/src/config/allow.rs"]
mod allow;
#[path = "../../hub/server/src/proxy/head.rs"]
mod connect_head;
#[path = "../../hub/server/src/gateway/path.rs"]
mod gateway_path;
#[path = "../../hub/server/src/history/format.rs"]
mod history_format;
#[path = "../../cluster-tracker/src/id.rs"]
mod id;
#[path = "../../hub/server/src/history/ledger.rs"]
mod ledger;
#[path = "../../hub/manifests/src/lib.rs"]
mod manifests;
#[path = "../../hub/server/src/nodes/quantity.rs"]
mod quantity;
#[path = "../../hub/server/src/proxy/refusal.rs"]
mod refusal;
#[path = "../../cluster-tracker/src/transport/request_kind.rs"]
mod request_kind;
#[path = "../../hub/core/src/kubernetes/selector.rs"]
mod selector;
#[path = "../../cluster-tracker/src/setters.rs"]
mod setters;
#[path = "../../cluster-tracker/src/settings.rs"]
mod settings;
#[path = "../../cluster-tracker/src/cache/split.rs"]
mod split;
#[path = "../../hub/server/src/proxy/usage.rs"]
mod usage;

use std::sync::LazyLock;

use cluster_tracker::{Connector, Error};
use clusterhub_core::kubernetes::marks;
use futures::FutureExt;
use serde_json::{Value, json};

static PARSER: LazyLock<fn(&[u8])> =
    LazyLock::new(
        || match std::env::var("PARSER").unwrap_or_default().as_str() {
            "allow" => allow_pattern,
            "connect" => connect,
            "history" => history,
            "kubeconfig" => kubeconfig,
            "list" => list,
            "manifests" => manifests,
            "path" => path,
            "quantity" => quantity,
            "request" => request,
            "selector" => selector,
            "watch" => watch,
            other => panic!("PARSER={other:?} is not one of the folders in tests/fuzz/seeds"),
        },
    );

// libFuzzer's own hook would also abort at a panic that a parser catches. One that escapes still does.
libfuzzer_sys::fuzz_target!(init: drop(std::panic::take_hook()), |input: &[u8]| PARSER(input));

/// Nothing is dialled. An untrusted one reads no file, runs no plugin and is never plain HTTP.
fn kubeconfig(input: &[u8]) {
    let Ok(kubeconfig) = access::Kubeconfig::parse(input) else {
        return;
    };
    for context in kubeconfig.contexts().map(Some).chain([None]) {
        match kubeconfig.access(context, access::Trust::untrusted()) {
            Ok(access) => {
                assert!(access.files().is_empty() && access.0.credentials.fixed().is_some());
                assert!(
                    access.server().starts_with("https://")
                        && access.server().parse::<http::Uri>().is_ok()
                );
            }
            Err(error) => assert!(
                error.files().is_empty() && !error.to_string().contains(char::is_control),
                "{error}"
            ),
        }
    }
}

/// However it is cut, it gives the same items, and they are those that serde_json finds.
fn list(input: &[u8]) {
    let read = |size: usize| {
        let mut items = split::Items::new(1 << 20);
        let mut found = Vec::new();
        let mut keep = |item: &[u8]| {
            found.push(serde_json::from_slice::<Value>(item).ok());
            Ok(())
        };
        for chunk in input.chunks(size) {
            items.push(chunk, &mut keep).unwrap();
        }
        (
            found,
            serde_json::from_slice::<Value>(items.envelope()).ok(),
        )
    };
    let (found, envelope) = read(usize::MAX);
    assert!(
        [1, 7]
            .map(read)
            .iter()
            .all(|cut| (&cut.0, &cut.1) == (&found, &envelope))
    );

    #[derive(serde::Deserialize)]
    struct List {
        items: Vec<Value>,
    }
    if let (Ok(List { items }), Ok(Value::Object(_))) =
        (serde_json::from_slice(input), serde_json::from_slice(input))
    {
        assert_eq!(found, items.into_iter().map(Some).collect::<Vec<_>>());
        assert_eq!(envelope.unwrap()["items"], json!([]));
    }
}

/// However it is cut, it gives the same lines, and an event reads as serde_json reads it.
fn watch(input: &[u8]) {
    let read = |size: usize| {
        let mut lines = split::Lines::new(1 << 20);
        let mut found = Vec::new();
        let mut keep = |line: &[u8]| {
            found.push(line.to_vec());
            Ok(())
        };
        for chunk in input.chunks(size) {
            lines.push(chunk, &mut keep).unwrap();
        }
        found
    };
    assert_eq!(read(usize::MAX), read(3));
    for line in read(usize::MAX) {
        // In any other case the cache refuses the line, which is safe.
        if let Ok((kind, object)) = split::event(&line)
            && let Ok(whole @ Value::Object(_)) = serde_json::from_slice(&line)
            && let Ok(object) = serde_json::from_slice::<Value>(object)
        {
            assert_eq!((&json!(kind), &object), (&whole["type"], &whole["object"]));
        }
    }
}

/// What it gives can be marked for an apply, and reads back as itself.
fn manifests(input: &[u8]) {
    let read = |text: &[u8]| {
        let mut reader = manifests::Reader::default();
        reader.file("source", false, text).map(|()| reader.finish())
    };
    match read(input) {
        Err(error) => assert!(error.starts_with("source")),
        Ok(bundle) => {
            for manifest in bundle.manifests {
                assert_eq!(
                    read(manifest.json.as_bytes()).unwrap().manifests[0],
                    manifest
                );
                let mut body = manifest.body();
                body.set(&["metadata", "labels", marks::HUB], "hub");
                let value = body.to_value();
                assert_eq!(value["metadata"]["labels"][marks::HUB], "hub");
                assert_eq!(value.to_string(), body.to_string());
            }
        }
    }
}

fn quantity(input: &[u8]) {
    let Ok(text) = str::from_utf8(input) else {
        return;
    };
    let value = quantity::quantity(text);
    assert!(
        text.parse::<i32>()
            .ok()
            .is_none_or(|whole| value == f64::from(whole))
    );
}

/// A write always has a deadline, unless it follows a stream.
fn request(input: &[u8]) {
    let Ok(mut request) = http::Request::get(input).body(()) else {
        return;
    };
    let read = request_kind::RequestKind::of(&request);
    *request.method_mut() = http::Method::PATCH;
    assert_eq!(
        request_kind::RequestKind::of(&request),
        if read == request_kind::RequestKind::Stream {
            read
        } else {
            request_kind::RequestKind::Single
        }
    );
}

/// What is sent to the server means what was typed.
fn selector(input: &[u8]) {
    if let Ok(Ok(selector)) = str::from_utf8(input).map(selector::parse) {
        assert_eq!(selector::parse(&selector.to_string()), Ok(selector));
    }
}

/// A pattern without a wildcard that is also an address allows that address.
fn allow_pattern(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let pattern = text.parse::<allow::AllowPattern>();
    if let (Ok(pattern), Ok(address)) = (pattern, text.parse::<cluster_tracker::Address>())
        && address.to_string() == text
    {
        assert!(pattern.matches(&address));
    }
}

/// However it is cut, it gives the same target, which is safe to put into a status line.
fn connect(input: &[u8]) {
    let read = |first: usize| {
        let (first, rest) = input.split_at(first);
        let mut socket = tokio::io::AsyncReadExt::chain(first, rest);
        let head = connect_head::read(&mut socket, "hub")
            .now_or_never()
            .unwrap();
        match head.ok()?? {
            connect_head::Request::Connect(head) => Some(head.target.to_string()),
            connect_head::Request::Ping(_) => None,
        }
    };
    let target = read(0);
    assert_eq!(target, read(input.len() / 2));
    assert!(target.is_none_or(|target| target.bytes().all(|byte| byte.is_ascii_graphic())));
}

/// What it accepts can be worked on, and reads back.
fn history(input: &[u8]) {
    let Ok(mut ledger) = history_format::decode(&String::from_utf8_lossy(input)) else {
        return;
    };
    let now = ledger.through.max(ledger.last().start) + ledger::DAY;
    ledger.settle(&[], now);
    ledger.compact(now);
    let text = history_format::encode(&ledger);
    let is_within_limits = text.len() <= history_format::MAX_BYTES && now < 1 << 34;
    assert!(!is_within_limits || history_format::decode(&text).is_ok());
}

/// What is passed on to a cluster has no `..`, however often it is decoded.
fn path(input: &[u8]) {
    let text = String::from_utf8_lossy(input);
    let gateway_path::GatewayPath::Cluster { id, rest } = gateway_path::route(&text) else {
        return;
    };
    assert_eq!(gateway_path::prefix_of(&id) + rest, text);
    let mut decoded = rest.as_bytes().to_vec();
    for _ in 0..10 {
        let mut segments = decoded.split(|byte| b"/\\".contains(byte));
        assert!(segments.all(|segment| segment != b".."));
        decoded = percent_encoding::percent_decode(&decoded).collect();
    }
}
