//! What a caller cannot do, and what a cluster cannot do to a caller.

use serde_json::json;
use testbed::{
    Api, Kubeconfig,
    fixtures::*,
    mock::{Mock, Reply, reply},
    until_eq,
};

use super::{A, DANA, Gated, WATCH, as_websocket, ends_cleanly, may_proxy};
use crate::support::*;

const M: &str = "/clusters/default/m";
const WHO_AM_I: &str = "/apis/authentication.k8s.io/v1/selfsubjectreviews";

#[tokio::test]
async fn a_caller_needs_a_token_and_the_right_for_that_cluster_and_that_kind_of_request() {
    let gated = Gated::start(&["--auth=none"]).await;
    let version = format!("{A}/version");
    let stranger = Api::new(&gated.url, None);
    for caller in [&stranger, &stranger.with_token("guess")] {
        assert_eq!(caller.code("GET", &version).await, 401);
        assert_eq!(caller.code("GET", "/clusters").await, 401);
    }
    let viewer = gated
        .caller(
            "viewer",
            crate::access_control::may(&["get", "list", "create"]),
        )
        .await;
    let neighbour = gated
        .caller("neighbour", may_proxy(&["get", "create"], &["b"]))
        .await;
    for caller in [&viewer, &neighbour] {
        assert_eq!(caller.code("GET", &version).await, 403);
        assert_eq!(
            caller.code("GET", "/clusters/default/absent/version").await,
            403
        );
        assert!(caller.items("/clusters").await.is_empty());
    }

    let reader = gated.caller("reader", may_proxy(&["get"], &["a"])).await;
    assert_eq!(reader.code("GET", &version).await, 200);
    for (caller, method) in [
        (&reader, "POST"),
        (&reader, "DELETE"),
        (&reader, "OPTIONS"),
        (&as_websocket(&reader), "GET"),
    ] {
        let (code, status) = caller.request(method, &version, None).await;
        assert_eq!(code, 403, "{method}");
        assert_says(&status["message"], "create workloadclusters/proxy");
    }
    for path in ["/", "/api", "/version", "/api/v1/clusters", "/healthz"] {
        assert_eq!(gated.dana.code("GET", path).await, 404, "{path}");
    }
}

#[tokio::test]
async fn a_caller_is_always_itself_behind_a_prefix() {
    let gated = Gated::start(&[]).await;
    // The hub's own kubeconfig for this one acts as an administrator.
    let mut user = admin("hub");
    user["as"] = json!("root");
    user["as-groups"] = json!(["system:masters"]);
    register(
        &gated.bed,
        "b",
        &Kubeconfig::default().with("b", &gated.link.url(), user),
        json!({}),
    )
    .await;
    gated.hub.reaches("b", "Healthy").await;
    let groups = [
        "clusterhub:system:serviceaccounts",
        "clusterhub:system:serviceaccounts:default",
        "clusterhub:system:authenticated",
        "system:authenticated",
    ];
    let hopeful = gated
        .dana
        .with_header("connection", "impersonate-user, impersonate-group");
    for cluster in [A, "/clusters/default/b"] {
        let review = hopeful
            .post(&format!("{cluster}{WHO_AM_I}"), &json!({}))
            .await;
        let expected = json!({"username": format!("clusterhub:{DANA}"), "groups": groups});
        assert_eq!(review["status"]["userInfo"], expected);
    }
    for header in [
        "impersonate-user",
        "Impersonate-Group",
        "impersonate-extra-scopes",
    ] {
        let bold = gated.dana.with_header(header, "system:masters");
        assert_eq!(bold.code("GET", &format!("{A}/version")).await, 403);
    }
    // The cluster's own RBAC applies: this one has no rights there.
    let lee = gated.caller("lee", may_proxy(&["get"], &[])).await;
    assert_eq!(lee.code("GET", &format!("{A}{NODES}")).await, 403);
}

#[tokio::test]
async fn a_server_gets_a_request_only_while_it_proves_impersonation() {
    let gated = Gated::start(&[]).await;
    let front = std::sync::Arc::new(std::sync::atomic::AtomicU16::new(500));
    let behaviour = front.clone();
    let mock = gated
        .mock("m", move |line| {
            let hub = json!({"status": {"userInfo": {"username": "hub"}}});
            match behaviour.load(std::sync::atomic::Ordering::Relaxed) {
                500 => line.ends_with(" impersonating").then(|| reply(500, "{}")),
                200 => line.ends_with(" impersonating").then(|| reply(200, hub)),
                _ => None,
            }
        })
        .await;
    let set_front = |code| front.store(code, std::sync::atomic::Ordering::Relaxed);
    let path = format!("{M}/api/v1/secrets");
    assert_ne!(gated.dana.code("GET", &path).await, 200);
    set_front(200);
    let (code, status) = gated.dana.request("GET", &path, None).await;
    assert_eq!((code, mock.count("secrets")), (503, 0));
    assert_says(&status["message"], "ignores impersonation");

    set_front(0);
    assert_eq!(gated.dana.code("GET", &path).await, 200);
    set_front(200);
    testbed::until_eq(async || gated.dana.code("GET", &path).await, 503).await;
}

#[tokio::test]
async fn neither_a_token_nor_any_unlisted_header_reaches_a_cluster() {
    let gated = Gated::start(&[]).await;
    let mock = gated.mock("m", |_| None).await;
    let protocols = "v5.channel.k8s.io, base64url.bearer.authorization.k8s.io.c2VjcmV0";
    let mut caller = gated.dana.with_header("sec-websocket-protocol", protocols);
    for header in [
        "cookie",
        "proxy-authorization",
        "x-remote-user",
        "x-forwarded-for",
        "x-original-url",
        "accept",
    ] {
        caller = caller.with_header(header, "given");
    }
    caller.get(&format!("{M}/seen")).await;
    let seen = &mock.headers_of("/seen")[0];
    let mut names: Vec<&str> = seen.keys().map(|name| name.as_str()).collect();
    names.sort_unstable();
    let expected = [
        "accept",
        "content-type",
        "host",
        "impersonate-group",
        "impersonate-user",
        "sec-websocket-protocol",
    ];
    assert_eq!(names, expected);
    assert_eq!(seen["sec-websocket-protocol"], "v5.channel.k8s.io");

    let smuggler = as_websocket(&gated.dana).with_header("upgrade", "h2c");
    assert_eq!(smuggler.code("GET", &format!("{M}/smuggled")).await, 400);
    assert_eq!(mock.count("smuggled"), 0);
}

#[tokio::test]
async fn no_path_leads_to_a_neighbour_behind_the_same_host() {
    let gated = Gated::start(&[]).await;
    let mock = gated.mock("m", |_| None).await;
    for dots in [
        "..",
        "%2e%2e",
        "%252e%252e",
        "x%2f..%2f..",
        "..;",
        "..%5c..",
    ] {
        assert_eq!(
            gated
                .dana
                .code("GET", &format!("{M}/{dots}/other/api"))
                .await,
            400,
            "{dots}"
        );
    }
    assert_eq!(mock.count("other"), 0);
    gated
        .dana
        .get(&format!("{M}//elsewhere.invalid/a%2Fb?c=../d"))
        .await;
    assert_eq!(mock.count("GET /k8s/m//elsewhere.invalid/a%2Fb?c=../d"), 1);
}

#[tokio::test]
async fn a_redirect_leads_nowhere_but_to_the_same_cluster() {
    let gated = Gated::start(&[]).await;
    let thief = Mock::new(|_| None).await;
    let targets = [
        thief.url(),
        format!("//{}", thief.address),
        "/../a/api".into(),
        "../a".into(),
        "/here?x".into(),
    ];
    let redirect = move |line: &str| {
        let number: usize = line.split_once("/to/")?.1[..1].parse().ok()?;
        Some(Reply {
            headers: vec![("location", targets[number].clone())],
            ..reply(302, "")
        })
    };
    let _mock = gated.mock("m", redirect).await;
    let kubectl = gated.kubectl().await;
    for number in 0..4 {
        let raw = format!("--raw=/to/{number}");
        let refusal = kubectl
            .run(&["--context=default/m", "get", &raw])
            .await
            .unwrap_err();
        assert!(refusal.contains("is not followed"), "{refusal}");
    }
    assert_eq!(thief.count(""), 0);
    let answer = gated
        .dana
        .open("GET", &format!("{M}/to/4"), None)
        .await
        .unwrap();
    assert_eq!(answer.headers()["location"], format!("{M}/here?x"));
}

#[tokio::test]
async fn an_answer_cannot_run_script_or_set_anything_in_a_browser() {
    let gated = Gated::start(&[]).await;
    let unwanted = [
        "set-cookie",
        "access-control-allow-origin",
        "refresh",
        "service-worker-allowed",
        "alt-svc",
    ];
    let page = move |line: &str| {
        let mut headers = Vec::from(unwanted.map(|name| (name, "x".to_owned())));
        headers.push(("content-security-policy", "script-src *".into()));
        headers.push(("cache-control", "public".into()));
        line.contains("/page").then(|| Reply {
            headers,
            ..reply(200, "<script>1</script>")
        })
    };
    let _mock = gated.mock("m", page).await;
    let answer = gated
        .dana
        .open("GET", &format!("{M}/page"), None)
        .await
        .unwrap();
    let headers = answer.headers();
    assert!(
        unwanted.iter().all(|name| !headers.contains_key(*name)),
        "{headers:?}"
    );
    assert_eq!(
        headers["content-security-policy"],
        "sandbox; default-src 'none'"
    );
    assert_eq!(headers["x-content-type-options"], "nosniff");
    assert_eq!(headers["cache-control"], "private, no-cache");
}

#[tokio::test]
async fn a_revoked_callers_streams_end_and_others_go_on() {
    let gated = Gated::start(&["--auth-grace=1s"]).await;
    let endless = |line: &str| {
        line.contains("/log").then(|| Reply {
            stalls: true,
            ..reply(200, "line")
        })
    };
    let _mock = gated.mock("m", endless).await;
    let lee = gated.caller("lee", may_proxy(&["get"], &[])).await;
    let log = gated
        .dana
        .open("GET", &format!("{M}/log"), None)
        .await
        .unwrap();
    let others = lee.open("GET", &format!("{M}/log"), None).await.unwrap();
    assert_eq!(others.status(), 200);
    let watch = gated
        .dana
        .open("GET", &format!("{A}{WATCH}"), None)
        .await
        .unwrap();
    let _kubelet = testbed::kubelet::Kubelet::start(&gated.bed).await;
    let kubectl = gated.kubectl().await;
    let mut forward = kubectl.spawn(&["port-forward", "--address=127.0.0.1", "web", ":80"]);
    gated.hub.logs(r#""code":101"#).await;

    gated
        .bed
        .delete("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/dana")
        .await;
    assert!(ends_cleanly(watch).await && !ends_cleanly(log).await);
    until_eq(async || forward.exited().is_some(), true).await;
    assert!(futures::FutureExt::now_or_never(others.into_body().collect_bytes()).is_none());
}
