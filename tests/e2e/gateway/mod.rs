//! The gateway, and the commands that use it.

mod clients;
mod exact_answers;
mod get;
mod outages;
mod security;
mod streams;

use serde_json::{Value, json};
use testbed::{
    Api, Hub, Kubeconfig, Kubectl, Proxy,
    fixtures::*,
    hub::gateway_flags,
    mock::{Mock, Reply, reply},
    process::Scratch,
};

use crate::{bed::*, chart::install_workload_roles, support::*};

/// The cluster `a`, below a gateway's URL.
const A: &str = "/clusters/default/a";
const WATCH: &str = "/api/v1/namespaces/default/configmaps?watch=true&resourceVersion=0";
const DANA: &str = "system:serviceaccount:default:dana";

/// A hub with a gateway, and `dana`, who may use all clusters and administers `a`. The hub has only
/// the shipped roles there.
struct Gated {
    bed: Bed,
    hub: Hub,
    link: Proxy,
    folder: Scratch,
    url: String,
    token: String,
    dana: Api,
}

pub fn may_proxy(verbs: &[&str], names: &[&str]) -> Value {
    json!([{
        "apiGroups": ["clusterhub.dev"],
        "resources": ["workloadclusters/proxy"],
        "resourceNames": names,
        "verbs": verbs,
    }])
}

impl Gated {
    async fn start(args: &[&str]) -> Self {
        let bed = Bed::new(&[]).await;
        let link = Proxy::to(bed.server.address);
        let own_token = install_workload_roles(&bed, &["clusterhub-gateway"]).await;
        register(
            &bed,
            "a",
            &Kubeconfig::with_token(&link.url(), &own_token),
            json!({"name": "a"}),
        )
        .await;
        let token = bed
            .account("dana", may_proxy(&["get", "create"], &[]))
            .await;
        let binding = json!({
            "metadata": {"name": "through-the-gateway"},
            "roleRef": {"kind": "ClusterRole", "name": "cluster-admin"},
            "subjects": [{"kind": "User", "name": format!("clusterhub:{DANA}")}],
        });
        bed.post(
            "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings",
            &binding,
        )
        .await;
        let folder = Scratch::default();
        let hub = replica(&bed, &folder, args).await;
        hub.reaches("a", "Healthy").await;
        let url = hub.gateway_url().await;
        Self {
            dana: Api::new(&url, None).with_token(&token),
            bed,
            hub,
            link,
            folder,
            url,
            token,
        }
    }

    /// Another caller, with these rights in the management cluster.
    async fn caller(&self, name: &str, rules: Value) -> Api {
        Api::new(&self.url, None).with_token(&self.bed.account(name, rules).await)
    }

    /// Registers a cluster that answers as it is told, and otherwise as an API server would.
    async fn mock(
        &self,
        name: &str,
        answer: impl Fn(&str) -> Option<Reply> + Send + Sync + 'static,
    ) -> Mock {
        let mock = Mock::new(move |line| {
            let dana = json!({"status": {"userInfo": {"username": format!("clusterhub:{DANA}")}}});
            answer(line)
                .or(line
                    .contains("/selfsubjectreviews")
                    .then(|| reply(201, dana)))
                .or_else(|| no_nodes(line))
        })
        .await;
        let kubeconfig = Kubeconfig::of(&format!("{}/k8s/{name}", mock.url()), "hub");
        register(&self.bed, name, &kubeconfig, json!({"name": name})).await;
        let settled = json!({"state": "Healthy", "stale": false});
        self.hub.cluster_shows(name, settled).await;
        mock
    }

    /// Runs the command line with the gateway's flags, signed in as this user of a kubeconfig.
    async fn command_as(&self, user: Value, args: &[&str]) -> (i32, String) {
        let login = Kubeconfig::default().with("management", &self.bed.server.url(), user);
        let kubeconfig = format!("--kubeconfig={}", self.folder.write("login", login.text()));
        let authority = format!("--certificate-authority={}", self.folder.path("ca.crt"));
        command(&[args, &["--gateway", &self.url, &kubeconfig, &authority]].concat()).await
    }

    async fn command(&self, args: &[&str]) -> (i32, String) {
        self.command_as(json!({"token": self.token}), args).await
    }

    /// Dana's kubectl, with what `clusterhub kubeconfig` printed, at the cluster `a`.
    async fn kubectl(&self) -> Kubectl {
        let (code, kubeconfig) = self.command(&["kubeconfig"]).await;
        assert_eq!(code, 0, "{kubeconfig}");
        let kubectl = Kubectl::with_text(&kubeconfig);
        kubectl
            .run(&["config", "use-context", "default/a"])
            .await
            .unwrap();
        kubectl
    }
}

/// Answers the hub's own list and watch. Otherwise the cluster would soon turn `Degraded`.
fn no_nodes(line: &str) -> Option<Reply> {
    let (_, query) = line.split_once("/api/v1/nodes?")?;
    if query.contains("watch=") {
        return Some(Reply {
            stalls: true,
            ..reply(200, "")
        });
    }
    Some(reply(200, json!({"metadata": {"resourceVersion": "1"}})))
}

async fn replica(bed: &Bed, folder: &Scratch, args: &[&str]) -> Hub {
    let flags = gateway_flags(folder);
    bed.hub(&[&flags.each_ref().map(String::as_str), args].concat())
        .await
}

fn as_websocket(api: &Api) -> Api {
    let headers = [
        ("connection", "Upgrade"),
        ("upgrade", "websocket"),
        ("origin", "https://localhost"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ=="),
    ];
    headers.iter().fold(api.clone(), |api, (name, value)| {
        api.with_header(name, value)
    })
}

/// Waits until a response's body ends, and says whether it did so cleanly.
async fn ends_cleanly(response: http::Response<kube::client::Body>) -> bool {
    let rest = response.into_body().collect_bytes();
    tokio::time::timeout(ms(60_000), rest)
        .await
        .unwrap()
        .is_ok()
}
