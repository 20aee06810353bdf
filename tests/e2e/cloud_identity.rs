//! Tokens for EKS, GKE and AKS. The token services are on loopback, and every variable that could lead
//! to a real one names them.

use std::{convert::Infallible, path::Path, sync::Arc};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use bytes::Bytes;
use http_body_util::{BodyExt, Full};
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::{Value, json};
use testbed::{
    Hub, Kubeconfig,
    fixtures::*,
    mock::{Mock, reply},
    pki::AUTHORITY,
    process::Scratch,
};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{bed::*, discovery::argo_secret, support::*};

/// STS and Google's metadata server, which speak plain HTTP here, and Entra, which speaks TLS.
struct Clouds {
    plain: String,
    entra: Mock,
    /// The URL and body of each plain request.
    requests: Arc<Mutex<Vec<String>>>,
    folder: Scratch,
    _serving: AbortOnDropHandle<()>,
}

fn sts_answer(action: &str, key: &str) -> String {
    let end = jiff::Timestamp::now() + jiff::SignedDuration::from_hours(1);
    format!(
        "<{action}Response><{action}Result><Credentials><AccessKeyId>{key}</AccessKeyId>\
         <SecretAccessKey>secret</SecretAccessKey><SessionToken>session</SessionToken>\
         <Expiration>{end:.0}</Expiration></Credentials></{action}Result></{action}Response>"
    )
}

impl Clouds {
    /// Google and Entra give `token`.
    async fn start(token: &str) -> Self {
        let granted = json!({"access_token": token, "expires_in": 3600}).to_string();
        let for_entra = granted.clone();
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let plain = listener.local_addr().unwrap().to_string();
        let requests = Arc::<Mutex<Vec<String>>>::default();
        let noted = requests.clone();
        let service = service_fn(move |request: http::Request<Incoming>| {
            let (noted, granted) = (noted.clone(), granted.clone());
            async move {
                let (head, body) = request.into_parts();
                let text = format!(
                    "{} {:?}",
                    head.uri,
                    body.collect().await.unwrap().to_bytes()
                );
                let answer = match &text {
                    text if text.contains("WithWebIdentity") => {
                        sts_answer("AssumeRoleWithWebIdentity", "ASIAOFTHEPOD00000000")
                    }
                    text if text.contains("AssumeRole") => {
                        sts_answer("AssumeRole", "ASIAOFTHEROLE0000000")
                    }
                    _ => granted,
                };
                noted.lock().push(text);
                Ok::<_, Infallible>(http::Response::new(Full::new(Bytes::from(answer))))
            }
        });
        let serving = tokio::spawn(async move {
            while let Ok((socket, _)) = listener.accept().await {
                tokio::spawn(
                    http1::Builder::new().serve_connection(TokioIo::new(socket), service.clone()),
                );
            }
        });
        Self {
            plain,
            entra: Mock::new(move |_| Some(reply(200, &for_entra))).await,
            requests,
            folder: Scratch::default(),
            _serving: AbortOnDropHandle::new(serving),
        }
    }

    async fn hub(&self, bed: &Bed, namespaces: &str) -> Hub {
        let projected = self.folder.write("token", "projected");
        let env = [
            ("HOME", &*self.folder.path("")),
            ("SSL_CERT_FILE", &self.folder.write("ca", AUTHORITY.pem())),
            ("AWS_REGION", "eu-west-1"),
            ("AWS_ACCESS_KEY_ID", ""),
            ("AWS_ROLE_ARN", "arn:aws:iam::111111111111:role/hub"),
            ("AWS_WEB_IDENTITY_TOKEN_FILE", &projected),
            ("AWS_ENDPOINT_URL_STS", &format!("http://{}", self.plain)),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            (
                "AWS_EC2_METADATA_SERVICE_ENDPOINT",
                &format!("http://{}", self.plain),
            ),
            ("GOOGLE_APPLICATION_CREDENTIALS", ""),
            ("GCE_METADATA_HOST", &self.plain),
            ("AZURE_AUTHORITY_HOST", &self.entra.url()),
            ("AZURE_TENANT_ID", "of-the-pod"),
            ("AZURE_CLIENT_ID", "hub"),
            ("AZURE_FEDERATED_TOKEN_FILE", &projected),
        ];
        let args = [
            "--discover=argocd",
            "--cloud-identity-namespaces",
            namespaces,
        ];
        Hub::start(Path::new(BINARY), &bed.kubeconfig(), &args, &env).await
    }
}

async fn argo_entry(bed: &Bed, name: &str, server: &str, mut config: Value) {
    config["tlsClientConfig"] = json!({"caData": STANDARD.encode(AUTHORITY.pem())});
    argo_secret(bed, name, name, server, config).await;
}

fn plugin(cloud: &str, env: Value) -> Value {
    json!({"execProviderConfig": {"command": "argocd-k8s-auth", "args": [cloud], "env": env}})
}

#[tokio::test]
async fn each_cloud_gets_a_token_of_the_pod_and_a_secret_chooses_no_endpoint() {
    let bed = Bed::new(&[]).await;
    let rules = json!([{"apiGroups": [""], "resources": ["nodes"], "verbs": ["list", "watch"]}]);
    let clouds = Clouds::start(&bed.account("of-the-cloud", rules).await).await;
    let tenants_own = Mock::new(|_| None).await;
    // A real server would have to send the token to the real STS.
    let eks = Mock::new(|_| None).await;
    let role = "arn:aws:iam::222222222222:role/shop";
    argo_entry(
        &bed,
        "eks",
        &eks.url(),
        json!({"awsAuthConfig": {"clusterName": "shop", "roleARN": role}}),
    )
    .await;
    argo_entry(&bed, "gke", &bed.server.url(), plugin("gcp", json!({}))).await;
    let redirected = json!({"AZURE_AUTHORITY_HOST": tenants_own.url(), "AZURE_TENANT_ID": "other"});
    argo_entry(&bed, "aks", &bed.server.url(), plugin("azure", redirected)).await;
    let exec =
        json!({"exec": {"command": "kubelogin", "args": ["get-token", "--login", "devicecode"]}});
    register(
        &bed,
        "by-kubeconfig",
        &Kubeconfig::default().with("a", &bed.server.url(), exec),
        json!({}),
    )
    .await;
    let hub = clouds.hub(&bed, "default").await;
    for name in ["gke", "aks", "by-kubeconfig"] {
        hub.reaches(name, "Healthy").await;
    }
    assert_eq!(clouds.entra.count("POST /of-the-pod/oauth2/v2.0/token"), 1);
    assert_eq!(tenants_own.count(""), 0);

    let probes = testbed::until(
        async || eks.headers_of("/readyz"),
        |probes| !probes.is_empty(),
    )
    .await;
    let token = probes[0]["authorization"].to_str().unwrap();
    let url = URL_SAFE_NO_PAD.decode(token.strip_prefix("Bearer k8s-aws-v1.").unwrap());
    let url = String::from_utf8(url.unwrap()).unwrap();
    assert!(
        url.starts_with("https://sts.eu-west-1.amazonaws.com/?") && url.contains("ASIAOFTHEROLE"),
        "{url}"
    );
    let requests = clouds.requests.lock().join("\n");
    for words in [
        "WebIdentityToken=projected",
        "222222222222",
        "userinfo.email",
    ] {
        assert_eq!(requests.matches(words).count(), 1, "{words}: {requests}");
    }
}

#[tokio::test]
async fn another_namespace_gets_no_token_and_is_told_the_flag() {
    let bed = Bed::new(&[]).await;
    let clouds = Clouds::start("unused").await;
    argo_entry(&bed, "gke", &bed.server.url(), plugin("gcp", json!({}))).await;
    let hub = clouds.hub(&bed, "argocd").await;
    assert_says(
        &hub.reaches("gke", "Invalid").await["message"],
        "--cloud-identity-namespaces",
    );
    assert!(clouds.requests.lock().is_empty());
}
