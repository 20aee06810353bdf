//! `clusterhub run`: checks its flags against each other.

use std::sync::Arc;

use anyhow::ensure;
use cluster_tracker::Trust;
use clusterhub_core::{
    config::{
        AccessReviewConfig, CatchUpConfig, CertificateFiles, CertificateSecret, CertificateSource,
        Config, DiscoverConfig, ElectionConfig, HostEndpointConfig, LeaseTimings,
        LoadBalancerConfig, ManagementConfig, Mode, PauseConfig, ReconcilerConfig, ServerConfig,
        StandaloneConfig,
    },
    credentials::kubeconfig,
};

use crate::flags::{Auth, CatchUp, Discover, Run};

impl Run {
    pub fn config(&self) -> anyhow::Result<Config> {
        let server = self.server_config()?;
        let proxy = self.proxy.config()?;
        let mode = if self.standalone {
            Mode::Standalone(StandaloneConfig {
                kubeconfig: self.kubeconfig.clone(),
                context_globs: self.context.clone(),
                state_dir: self.state_dir.clone(),
            })
        } else {
            Mode::Management(Arc::new(self.management_config(proxy.is_some())?))
        };
        let flags = &self.reconcilers;
        let host_endpoints = flags
            .host_endpoints
            .clone()
            .map(|clusters| HostEndpointConfig {
                clusters,
                resync: flags.host_endpoint_resync,
            });
        Ok(Config {
            hub_name: self.hub_name.clone(),
            replica_id: self.replica_id.clone(),
            mode,
            server,
            proxy,
            gateway: self.gateway.config(self.server.auth_grace),
            tunnel_listen: self.tunnel.listen,
            cluster_defaults: self.clusters.settings(),
            notify: self.notify.config(),
            dial_qps: self.clusters.dial_qps,
            memory_budget: self.memory_limit.map(|mebibytes| {
                cluster_tracker::MemoryBudget::new(((mebibytes as usize) << 20) / 2)
            }),
            reconcilers: ReconcilerConfig {
                queue: flags.queue(),
                sriov: flags.sriov,
                host_endpoints,
            },
        })
    }

    fn server_config(&self) -> anyhow::Result<ServerConfig> {
        let flags = &self.server;
        let reviews_access = flags.auth == Some(Auth::Kubernetes);
        ensure!(
            !(self.standalone && reviews_access),
            "--auth kubernetes needs a management cluster, and --standalone has none"
        );
        ensure!(
            flags.auth.is_some() || flags.listen.ip().is_loopback(),
            "--listen {} is open to other hosts; add --auth kubernetes, or --auth none to let \
             anyone in",
            flags.listen
        );
        let files = flags.tls_cert_file.clone().zip(flags.tls_key_file.clone());
        let files = files.map(|(certificate, key)| {
            CertificateSource::Files(CertificateFiles { certificate, key })
        });
        let secret = flags.tls_secret.clone().map(|name| {
            let names = flags.tls_names.clone();
            CertificateSource::Secret(CertificateSecret { name, names })
        });
        Ok(ServerConfig {
            listen: flags.listen,
            access_review: reviews_access.then_some(AccessReviewConfig {
                grace: flags.auth_grace,
            }),
            certificate: files.or(secret),
        })
    }

    fn management_config(&self, has_proxy: bool) -> anyhow::Result<ManagementConfig> {
        let flags = &self.management;
        ensure!(
            self.context.len() <= 1,
            "--context names the management cluster; give one, or add --standalone"
        );
        let discover = DiscoverConfig {
            capi: flags.discover.contains(&Discover::Capi),
            argocd: flags.discover.contains(&Discover::Argocd),
            flux: flags.discover.contains(&Discover::Flux),
            secrets: flags.discover.contains(&Discover::Secrets),
        };
        ensure!(
            flags.capi_pause_after.is_none() || discover.capi,
            "--capi-pause-after needs --discover capi"
        );
        ensure!(
            flags.argocd_pause_after.is_none() || discover.argocd,
            "--argocd-pause-after needs --discover argocd"
        );
        let catch_up = match &flags.catch_up {
            Some(sources) => CatchUpConfig {
                flux: sources.contains(&CatchUp::Flux),
                argocd: sources.contains(&CatchUp::Argocd),
            },
            None => CatchUpConfig {
                flux: has_proxy && discover.flux,
                argocd: has_proxy && discover.argocd,
            },
        };
        let mut trust = Trust::untrusted();
        trust.exec = flags.insecure_kubeconfig_exec;
        trust.insecure_tls = flags.insecure_kubeconfig_tls;
        Ok(ManagementConfig {
            kubeconfig: self.kubeconfig.clone(),
            context: self.context.first().cloned(),
            qps: flags.kube_api_qps,
            burst: flags.kube_api_burst,
            namespace: flags.namespace.clone(),
            selector: flags.selector.clone().unwrap_or_default(),
            trust,
            cloud_identity_namespaces: flags.cloud_identity_namespaces.clone(),
            gateway_url: flags.gateway_url.clone(),
            credentials_grace: flags.credentials_grace,
            discover,
            catch_up,
            pause: PauseConfig {
                capi_after: flags.capi_pause_after,
                argocd_after: flags.argocd_pause_after,
                max_fraction: flags.pause_max_fraction,
            },
            publish_cluster_profiles: flags.publish_cluster_profiles,
            load_balancers: self.load_balancer_config(),
            manifest_sets: self.reconcilers.manifest_sets,
            lease_namespace: self
                .replicas
                .leader_elect_namespace
                .clone()
                .unwrap_or_else(kubeconfig::own_namespace),
            election: self.election_config()?,
        })
    }

    fn load_balancer_config(&self) -> Option<LoadBalancerConfig> {
        let flags = &self.reconcilers;
        Some(LoadBalancerConfig {
            clusters: flags.load_balancers.clone()?,
            backend_cidrs: flags.load_balancer_backend_cidrs.clone(),
            annotation_globs: flags.load_balancer_annotations.clone(),
            limit: flags.load_balancer_limit,
        })
    }

    fn election_config(&self) -> anyhow::Result<Option<ElectionConfig>> {
        let flags = &self.replicas;
        if !flags.leader_elect {
            return Ok(None);
        }
        let timings = LeaseTimings {
            lease: flags.leader_elect_lease_duration,
            renew_deadline: flags.leader_elect_renew_deadline,
            retry: flags.leader_elect_retry_period,
        };
        ensure!(
            timings.lease >= timings.renew_deadline.mul_f64(1.2)
                && timings.renew_deadline >= timings.retry * 2,
            "--leader-elect-lease-duration must be at least 1.2 times \
             --leader-elect-renew-deadline, and that at least twice --leader-elect-retry-period"
        );
        let advertise_address = flags.advertise_address.unwrap_or(self.server.listen.ip());
        ensure!(
            !advertise_address.is_unspecified(),
            "--listen names no address for the other replicas; add --advertise-address"
        );
        Ok(Some(ElectionConfig {
            timings,
            advertise_address,
        }))
    }
}
