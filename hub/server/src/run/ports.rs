//! Binds the hub's ports. That happens before any cluster is dialled, since a cluster's `proxy-url`
//! may name the hub's own proxy.

use clusterhub_agents::port::TunnelListener;
use clusterhub_core::config::{CertificateSource, Config};

use super::supervisor::Supervisor;
use crate::{
    listener::{Listener, ServingCertificate},
    proxy::ProxyListener,
};

pub struct Ports {
    pub rest: Listener,
    /// The certificate of `rest` and `gateway`, if it comes from a Secret that the hub keeps.
    pub kept_certificate: Option<ServingCertificate>,
    pub proxy: Option<ProxyListener>,
    pub gateway: Option<Listener>,
    pub agents: Option<TunnelListener>,
}

impl Ports {
    pub fn bind(config: &Config, supervisor: &mut Supervisor) -> anyhow::Result<Self> {
        let (rest, reloading) = Listener::bind(&config.server)?;
        if let Some(reloading) = reloading {
            supervisor.spawn("certificate reloader", reloading);
        }
        let proxy = config.proxy.as_ref().map(ProxyListener::bind);
        let (proxy, reloading) = proxy.transpose()?.unzip();
        if let Some(reloading) = reloading.flatten() {
            supervisor.spawn("password reloader", reloading);
        }
        let gateway = config.gateway.as_ref();
        let gateway = gateway.map(|gateway| rest.for_gateway(gateway.listen));
        let is_kept = matches!(
            config.server.certificate,
            Some(CertificateSource::Secret(_))
        );
        Ok(Self {
            kept_certificate: rest.certificate().filter(|_| is_kept),
            proxy,
            gateway: gateway.transpose()?,
            agents: config.tunnel_listen.map(TunnelListener::bind).transpose()?,
            rest,
        })
    }
}
