//! The real kube-controller-manager, and a stand-in for the kubelets that it waits for.

use std::{process::Command, time::Duration};

use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    Api, ApiServer, Kubeconfig,
    kubectl::use_proxy,
    process::{Process, Scratch},
    tools,
};

/// Runs until it is dropped.
pub struct ControllerManager {
    _process: Process,
    _kubelet: AbortOnDropHandle<()>,
    _folder: Scratch,
}

impl ControllerManager {
    /// `controllers` is its flag of that name. A Job's pod fails if its image ends in `:broken`,
    /// and else succeeds. Any other pod stays pending with such an image, and else becomes ready,
    /// with no address.
    pub fn start(server: &ApiServer, controllers: &str) -> Self {
        Self::through(&Kubeconfig::of(&server.url(), "admin"), server, controllers)
    }

    /// The same, with a way of its own to the server.
    pub fn through(kubeconfig: &Kubeconfig, server: &ApiServer, controllers: &str) -> Self {
        let folder = Scratch::default();
        let kubeconfig = folder.write("config", kubeconfig.text());
        let mut command = Command::new(tools::program("kube-controller-manager"));
        use_proxy(&mut command, None);
        command.args(["--kubeconfig", &kubeconfig, "--controllers", controllers]);
        command.args(["--secure-port=0", "--leader-elect=false"]);
        command.args(["--flex-volume-plugin-dir", &folder.path("plugins")]);
        Self {
            _process: Process::spawn(&mut command, folder.path("log")),
            _kubelet: AbortOnDropHandle::new(tokio::spawn(run_pods(server.api()))),
            _folder: folder,
        }
    }
}

async fn run_pods(api: Api) {
    loop {
        for pod in api
            .items("/api/v1/pods?fieldSelector=status.phase%3DPending")
            .await
        {
            let text = |field: &str| pod["metadata"][field].as_str().unwrap_or_default();
            let path = format!(
                "/api/v1/namespaces/{}/pods/{}/status",
                text("namespace"),
                text("name")
            );
            // The pod may be gone by now.
            api.request("PATCH", &path, Some(&json!({"status": status_of(&pod)})))
                .await;
        }
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}

fn status_of(pod: &Value) -> Value {
    let image = pod["spec"]["containers"][0]["image"]
        .as_str()
        .unwrap_or_default();
    if pod["spec"]["restartPolicy"] != "Always" {
        return json!({"phase": if image.ends_with(":broken") { "Failed" } else { "Succeeded" }});
    }
    if image.ends_with(":broken") {
        return json!({});
    }
    let long_ago = "2020-01-01T00:00:00Z";
    let ready = json!({"type": "Ready", "status": "True", "lastTransitionTime": long_ago});
    json!({"phase": "Running", "conditions": [ready]})
}
