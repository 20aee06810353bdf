//! A standalone hub's `--state-dir`, as 21ea79c leaves it when it is killed.

use std::{collections::BTreeMap, fs, path::Path};

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::{
    QUICK_FLAGS,
    history::{Redating, Report},
    load, save,
};
use crate::{
    ApiServer, Fault, Hub, Kubeconfig, Proxy, pki::AUTHORITY, process::Scratch,
    server::certificate_user,
};

const RECORDING: &str = "21ea79c/state-folder.yaml";
/// It has had an outage, and is in maintenance.
const SHOP: &str = "shop";
/// It is suspended. Its name cannot be that of a file.
const ODD: &str = "arn:aws:eks/Süd";
const ODD_IN_A_PATH: &str = "arn%3Aaws%3Aeks%2FS%C3%BCd";

#[derive(Deserialize, Serialize)]
pub struct StateFolder {
    /// By their paths in the folder.
    files: BTreeMap<String, String>,
    history: Report,
    /// What the release showed of each cluster.
    clusters: Vec<Value>,
}

impl StateFolder {
    /// Runs this binary through an outage, a maintenance and a suspension.
    pub async fn written_by(binary: &Path) -> Self {
        let link = Proxy::to(ApiServer::shared().address);
        let folder = Scratch::default();
        let hub = start(binary, &link, &folder).await;
        for (fault, state) in [(Fault::None, "Healthy"), (Fault::Refuse, "Unreachable")] {
            link.set(fault);
            hub.reaches(SHOP, state).await;
            hub.probes(ODD_IN_A_PATH, 8).await;
        }
        link.set(Fault::None);
        hub.reaches(SHOP, "Healthy").await;
        let maintenance = json!({"until": "2100-01-01T00:00:00Z", "note": "new router"});
        let path = format!("/api/v1/clusters/default/{SHOP}/maintenance");
        hub.post(&path, &maintenance).await;
        hub.act(ODD_IN_A_PATH, "suspend").await;
        hub.probes(SHOP, 4).await;

        let history = Report::of_last_week(&hub, SHOP).await;
        assert_eq!(history.outages.len(), 1);
        let read = |path: &str| fs::read_to_string(folder.path(path)).unwrap();
        history.until_covered_by(async || read("shifts.json")).await;
        let clusters = shown_by(&hub).await;
        drop(hub);
        let mut paths = vec!["shifts.json".to_owned()];
        for entry in fs::read_dir(folder.path("clusters")).unwrap() {
            paths.push(format!("clusters/{}", entry.unwrap().file_name().display()));
        }
        Self {
            files: paths
                .into_iter()
                .map(|path| (path.clone(), read(&path)))
                .collect(),
            history,
            clusters,
        }
    }

    pub fn recorded() -> Self {
        load(RECORDING)
    }

    pub fn record(&self) {
        save(RECORDING, self);
    }

    /// Checks that this binary, started on the folder, shows all that its writer did.
    pub async fn assert_opens_whole(&self, binary: &Path) {
        let redating = Redating::of(&self.history);
        let folder = Scratch::default();
        fs::create_dir(folder.path("clusters")).unwrap();
        for (path, text) in &self.files {
            folder.write(path, redating.text(text));
        }
        let link = Proxy::to(ApiServer::shared().address);
        let hub = start(binary, &link, &folder).await;
        hub.probes(SHOP, 4).await;
        assert_eq!(shown_by(&hub).await, self.clusters);
        redating
            .report(&self.history)
            .assert_is_given_by(&hub)
            .await;
    }
}

async fn start(binary: &Path, link: &Proxy, folder: &Scratch) -> Hub {
    let user = certificate_user(&AUTHORITY.issue("standalone"));
    let kubeconfig = Kubeconfig::default()
        .with(SHOP, &link.url(), user.clone())
        .with(ODD, &ApiServer::shared().url(), user);
    let own = ["--standalone", "--state-dir", &folder.path("")];
    Hub::start(binary, &kubeconfig, &[&own[..], &QUICK_FLAGS].concat(), &[]).await
}

async fn shown_by(hub: &Hub) -> Vec<Value> {
    let fields = ["name", "state", "since", "maintenance", "expectedOffline"];
    let kept = |cluster: &Value| Value::from_iter(fields.map(|name| (name, cluster[name].clone())));
    hub.items("/api/v1/clusters")
        .await
        .iter()
        .map(kept)
        .collect()
}
