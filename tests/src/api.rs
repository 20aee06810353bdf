//! A plain JSON client, built on stock kube so that it shares no fault with the code under test.

use std::fmt;

use base64::{Engine, engine::general_purpose::STANDARD};
use futures::{StreamExt, stream};
use serde_json::{Value, json};

use crate::{pki::Pair, until};

#[derive(Clone)]
pub struct Api {
    pub client: kube::Client,
    headers: Vec<(String, String)>,
}

/// One look at an object, as it is printed when waiting for the object fails.
struct Sighting<'a> {
    path: &'a str,
    wanted: &'a Value,
    code: u16,
    found: Value,
}

impl Sighting<'_> {
    fn is_as_wanted(&self) -> bool {
        if self.wanted.is_null() {
            return self.code == 404;
        }
        self.code == 200 && contains(&self.found, self.wanted)
    }
}

impl fmt::Debug for Sighting<'_> {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            path,
            wanted,
            code,
            found,
        } = self;
        write!(
            formatter,
            "GET {path}: {code} {found:#}, and wanted {wanted}"
        )
    }
}

impl Api {
    pub fn new(url: &str, identity: Option<&Pair>) -> Self {
        let mut config = kube::Config::new(url.parse().unwrap());
        config.accept_invalid_certs = true;
        config.default_retry = false;
        // A given root spares each client the loading of the system's.
        config.root_cert = Some(Vec::new());
        config.auth_info.client_certificate_data =
            identity.map(|pair| STANDARD.encode(&pair.certificate));
        config.auth_info.client_key_data = identity.map(|pair| STANDARD.encode(&pair.key).into());
        Self {
            client: config.try_into().unwrap(),
            headers: Vec::new(),
        }
    }

    pub fn with_header(&self, name: &str, value: &str) -> Self {
        let mut api = self.clone();
        api.headers.push((name.into(), value.into()));
        api
    }

    pub fn with_token(&self, token: &str) -> Self {
        self.with_header("authorization", &format!("Bearer {token}"))
    }

    pub async fn open(
        &self,
        method: &str,
        path: &str,
        body: Option<&Value>,
    ) -> kube::Result<http::Response<kube::client::Body>> {
        let format = match method {
            "PATCH" if path.contains("fieldManager") => "application/apply-patch+yaml",
            "PATCH" => "application/merge-patch+json",
            _ => "application/json",
        };
        let body = body.map(Value::to_string).unwrap_or_default().into_bytes();
        let mut request = http::Request::builder()
            .method(method)
            .uri(path)
            .header("content-type", format)
            .body(body.into())
            .unwrap();
        for (name, value) in &self.headers {
            request.headers_mut().insert(
                http::HeaderName::try_from(name).unwrap(),
                value.parse().unwrap(),
            );
        }
        self.client.send(request).await
    }

    /// The status, 0 if there was no answer, and the body, as a JSON string if it is not JSON.
    pub async fn request(&self, method: &str, path: &str, body: Option<&Value>) -> (u16, Value) {
        let response = match self.open(method, path, body).await {
            Ok(response) => response,
            Err(error) => return (0, error.to_string().into()),
        };
        let code = response.status().as_u16();
        let bytes = response
            .into_body()
            .collect_bytes()
            .await
            .unwrap_or_default();
        (
            code,
            serde_json::from_slice(&bytes)
                .unwrap_or_else(|_| String::from_utf8_lossy(&bytes).into()),
        )
    }

    /// The status of a request without a body.
    pub async fn code(&self, method: &str, path: &str) -> u16 {
        self.request(method, path, None).await.0
    }

    async fn expect(&self, method: &str, path: &str, body: Option<&Value>) -> Value {
        let (code, answer) = self.request(method, path, body).await;
        assert!(
            (200..300).contains(&code),
            "{method} {path}: {code} {answer}"
        );
        answer
    }

    /// Null unless the answer is 200.
    pub async fn get(&self, path: &str) -> Value {
        let (code, body) = self.request("GET", path, None).await;
        if code == 200 { body } else { Value::Null }
    }

    pub async fn items(&self, path: &str) -> Vec<Value> {
        self.get(path).await["items"]
            .as_array()
            .cloned()
            .unwrap_or_default()
    }

    pub async fn post(&self, path: &str, body: &Value) -> Value {
        self.expect("POST", path, Some(body)).await
    }

    pub async fn post_all(&self, path: &str, bodies: impl IntoIterator<Item = Value>) {
        stream::iter(bodies)
            .for_each_concurrent(8, async |body| drop(self.post(path, &body).await))
            .await;
    }

    pub async fn patch(&self, path: &str, body: &Value) -> Value {
        self.expect("PATCH", path, Some(body)).await
    }

    pub async fn apply(&self, path: &str, body: &Value) -> Value {
        let mut body = body.clone();
        body["metadata"]["name"] = json!(path.rsplit('/').next());
        self.patch(&format!("{path}?fieldManager=testbed&force=true"), &body)
            .await
    }

    pub async fn delete(&self, path: &str) {
        self.expect("DELETE", path, None).await;
    }

    /// Waits until the object at `path` contains `wanted`, and gives it. Null waits for its
    /// absence.
    pub async fn shows(&self, path: &str, wanted: Value) -> Value {
        let read = async || {
            let (code, found) = self.request("GET", path, None).await;
            Sighting {
                path,
                wanted: &wanted,
                code,
                found,
            }
        };
        until(read, Sighting::is_as_wanted).await.found
    }

    pub async fn namespace(&self, name: &str) {
        self.apply(
            &format!("/api/v1/namespaces/{name}"),
            &json!({"apiVersion": "v1", "kind": "Namespace"}),
        )
        .await;
    }

    /// Creates a service account in `default` with these cluster-wide rules, or changes its rules.
    /// Gives a new token.
    pub async fn account(&self, name: &str, rules: Value) -> String {
        let rbac = |kind: &str| format!("/apis/rbac.authorization.k8s.io/v1/{kind}/{name}");
        let version = "rbac.authorization.k8s.io/v1";
        let account = format!("/api/v1/namespaces/default/serviceaccounts/{name}");
        self.apply(
            &account,
            &json!({"apiVersion": "v1", "kind": "ServiceAccount"}),
        )
        .await;
        self.apply(
            &rbac("clusterroles"),
            &json!({"apiVersion": version, "kind": "ClusterRole", "rules": rules}),
        )
        .await;
        let binding = json!({
            "apiVersion": version,
            "kind": "ClusterRoleBinding",
            "roleRef": {
                "apiGroup": "rbac.authorization.k8s.io",
                "kind": "ClusterRole",
                "name": name,
            },
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": name}],
        });
        self.apply(&rbac("clusterrolebindings"), &binding).await;
        self.token("default", name).await
    }

    pub async fn token(&self, namespace: &str, account: &str) -> String {
        let path = format!("/api/v1/namespaces/{namespace}/serviceaccounts/{account}/token");
        self.post(&path, &json!({"spec": {"expirationSeconds": 7200}}))
            .await["status"]["token"]
            .as_str()
            .unwrap()
            .into()
    }

    /// Gives a service account of `default` a ClusterRole within one namespace.
    pub async fn bind(&self, account: &str, role: &str, namespace: &str) {
        let binding = json!({
            "metadata": {"name": account},
            "roleRef": {"kind": "ClusterRole", "name": role},
            "subjects": [{"kind": "ServiceAccount", "namespace": "default", "name": account}],
        });
        let path =
            format!("/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings");
        self.post(&path, &binding).await;
    }

    pub async fn install_crd(&self, crd: &Value) {
        let path = format!(
            "/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}",
            crd["metadata"]["name"].as_str().unwrap()
        );
        self.apply(&path, crd).await;
        let spec = &crd["spec"];
        let text = |value: &Value| value.as_str().unwrap().to_owned();
        let stored = spec["versions"]
            .as_array()
            .unwrap()
            .iter()
            .find(|version| version["storage"] == true)
            .unwrap();
        let list = format!(
            "/apis/{}/{}/{}",
            text(&spec["group"]),
            text(&stored["name"]),
            text(&spec["names"]["plural"])
        );
        self.shows(&list, json!({})).await;
    }
}

/// Whether every member of `wanted` is in `found`, and every element of a wanted list is in the
/// found list. Null stands for absent, and an empty list for an empty one.
pub fn contains(found: &Value, wanted: &Value) -> bool {
    match (found, wanted) {
        (_, Value::Object(members)) => members
            .iter()
            .all(|(key, member)| contains(&found[key], member)),
        (Value::Array(items), Value::Array(elements)) if !elements.is_empty() => elements
            .iter()
            .all(|element| items.iter().any(|item| contains(item, element))),
        _ => found == wanted,
    }
}
