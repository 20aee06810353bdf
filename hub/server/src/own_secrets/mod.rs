//! Makes and keeps what an installation needs that is random: the serving certificate and the
//! proxy's password.
//!
//! A chart cannot do that. Argo CD renders it again for each sync, and would get new values each
//! time. Every replica runs this, and a write holds only for the version that was read, so all
//! replicas end up with the same values.

mod certificate;
mod kept;
mod passwords;

use std::sync::Arc;

use clusterhub_core::{
    config::{CertificateSource, Config, PasswordSource},
    management::Management,
};
use futures::future::{BoxFuture, FutureExt};
use kept::Keeper;

use crate::{listener::ServingCertificate, proxy::Passwords};

/// One task for each Secret that the flags name.
pub fn tasks(
    config: &Config,
    management: &Arc<Management>,
    serving: Option<ServingCertificate>,
    passwords: Option<Arc<Passwords>>,
) -> Vec<BoxFuture<'static, ()>> {
    let mut tasks = Vec::new();
    if let (Some(CertificateSource::Secret(secret)), Some(serving)) =
        (&config.server.certificate, serving)
    {
        let keeper = Keeper::new(management, "certificate");
        tasks.push(certificate::keep(keeper, secret.clone(), serving).boxed());
    }
    let source = config
        .proxy
        .as_ref()
        .and_then(|proxy| proxy.passwords.as_ref());
    if let (Some(PasswordSource::Secret(secret)), Some(passwords)) = (source, passwords) {
        let keeper = Keeper::new(management, "passwords");
        tasks.push(passwords::keep(keeper, secret.clone(), passwords).boxed());
    }
    tasks
}
