//! Keeps a [`Fleet`] in a file, in a form that can still be restored in years to come.

use std::path::Path;

use jiff::Timestamp;
use rcgen::{CertificateParams, ExtendedKeyUsagePurpose, Issuer, KeyPair, SanType};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use x509_parser::{extensions::GeneralName, pem::parse_x509_pem};

use super::{AGENT_SECRET, Fleet, STORED, ServerKeys, Snapshot};
use crate::{
    compat::{
        history::{DAY, Redating},
        load, objects, save,
    },
    fixtures::{SECRETS, secret_text},
};

const RECORDING: &str = "21ea79c/stored.yaml";
const LAST_YEAR: i32 = 2099;
/// The hub renews a token after a tenth of its life, and a server grants 136 years at most.
const TOKEN_SECONDS: i64 = 130 * 365 * DAY;

#[derive(Deserialize, Serialize)]
pub struct Recording {
    server: ServerKeys,
    snapshot: Snapshot,
}

impl Recording {
    /// Runs this binary's hub, commands and agent, and takes what they leave when they are killed.
    pub async fn of(binary: &Path) -> Self {
        let fleet = Fleet::new(binary).await;
        fleet.prepare(binary).await;
        let hub = fleet.start_replica(binary, "old").await;
        let agent = fleet
            .populate(binary, &hub, hub.tunnel_address().await)
            .await;
        let mut snapshot = fleet.snapshot("old", &hub).await;
        drop((hub, agent));
        fleet.lengthen_credentials().await;
        snapshot.objects = objects::read(&fleet.api, &STORED).await;
        Self {
            server: fleet.keys,
            snapshot,
        }
    }

    pub fn recorded() -> Self {
        load(RECORDING)
    }

    pub fn record(&self) {
        save(RECORDING, self);
    }

    /// Puts it into a new server, runs this binary's hub and agent on it, and checks them.
    pub async fn assert_opens_whole(self, binary: &Path) {
        let mut snapshot = self.snapshot;
        snapshot.redate();
        let fleet = Fleet::with_keys(binary, self.server).await;
        objects::restore(&fleet.server, &STORED, &snapshot.objects).await;

        let started = Timestamp::now();
        let hub = fleet.start_replica(binary, "new").await;
        // Outside a test, the hub's name would lead to the new replica.
        let url = format!("ws://{}", hub.tunnel_address().await);
        let moved = json!({"stringData": {"hub-url": url}});
        let mut secret = fleet.api.patch(AGENT_SECRET, &moved).await;
        secret["metadata"]
            .as_object_mut()
            .unwrap()
            .remove("resourceVersion");
        let key = "/registry/secrets/clusterhub-agent/clusterhub-agent";
        snapshot.objects.insert(key.into(), secret);
        let _agent = fleet.start_agent(binary).await;

        fleet
            .assert_opens_whole("new", &hub, &snapshot, started)
            .await;
        fleet.assert_repairs_and_undoes(binary, &hub).await;
    }
}

impl Snapshot {
    fn redate(&mut self) {
        let redating = Redating::of(&self.histories[0]);
        for history in &mut self.histories {
            *history = redating.report(history);
        }
        for object in self.objects.values_mut() {
            for pointer in [
                "/status/history",
                "/metadata/annotations/clusterhub.dev~1shifts",
            ] {
                if let Some(Value::String(text)) = object.pointer_mut(pointer) {
                    *text = redating.text(text);
                }
            }
        }
    }
}

impl Fleet {
    /// The real credentials are due for renewal within days, and run out within a year. These differ
    /// from them only in their dates.
    async fn lengthen_credentials(&self) {
        let request = json!({"spec": {"expirationSeconds": TOKEN_SECONDS}});
        let path = "/api/v1/namespaces/kube-system/serviceaccounts/clusterhub/token";
        let token = self.api.post(path, &request).await["status"]["token"].take();
        let renewed = format!("{SECRETS}/registered-renewed-token");
        self.api
            .patch(&renewed, &json!({"stringData": {"token": token}}))
            .await;

        let due = format!("{LAST_YEAR}-01-01T00:00:00Z");
        let later = json!({"metadata": {"annotations": {"clusterhub.dev/renew-after": due}}});
        for published in ["joined-kubeconfig", "joined-argocd"] {
            self.api
                .patch(&format!("{SECRETS}/{published}"), &later)
                .await;
        }

        let certificate = json!({"stringData": {"tls.crt": self.lengthened_certificate().await}});
        self.api.patch(AGENT_SECRET, &certificate).await;
    }

    async fn lengthened_certificate(&self) -> String {
        let read = async |path: &str, key: &str| secret_text(&self.api, path, key).await;
        let authority = format!("{SECRETS}/clusterhub-tunnel-ca");
        let authority_key = KeyPair::from_pem(&read(&authority, "tls.key").await).unwrap();
        let authority = read(&authority, "tls.crt").await;
        let issuer = Issuer::from_ca_cert_pem(&authority, authority_key).unwrap();

        let (_, pem) = parse_x509_pem(read(AGENT_SECRET, "tls.crt").await.as_bytes()).unwrap();
        let real = pem.parse_x509().unwrap();
        let names = real.subject_alternative_name().unwrap().unwrap();
        let [GeneralName::URI(identity)] = names.value.general_names[..] else {
            panic!("the agent's certificate has other names than its identity");
        };
        let mut params = CertificateParams::default();
        params
            .distinguished_name
            .push(rcgen::DnType::CommonName, "clusterhub agent");
        params.subject_alt_names = vec![SanType::URI(identity.try_into().unwrap())];
        params.extended_key_usages = vec![ExtendedKeyUsagePurpose::ClientAuth];
        params.not_after = rcgen::date_time_ymd(LAST_YEAR, 1, 1);
        let key = KeyPair::from_pem(&read(AGENT_SECRET, "tls.key").await).unwrap();
        params.signed_by(&key, &issuer).unwrap().pem()
    }
}
