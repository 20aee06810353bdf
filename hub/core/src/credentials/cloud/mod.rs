//! Makes the tokens for EKS, GKE and AKS in this process, from the pod's own identity.
//!
//! A kubeconfig for those clusters names an exec plugin. `logins` recognises the usual ones, and the
//! hub then does the plugin's work itself. So no Secret needs the right to run a command.
//!
//! The Secret's author chooses the server that receives the token, which is why only the namespaces
//! of `--cloud-identity-namespaces` get one. No endpoint, file or profile is taken from a Secret.
//!
//! reqsign finds the pod's credentials, since the clouds' own SDKs bring several times as many crates
//! and an HTTP stack each.

mod aws;
mod azure;
mod google;
mod logins;
mod platform;

use std::sync::{Arc, LazyLock};

use cluster_tracker::{BuiltInPlugins, ExecCommand, Token, TokenSource};
use futures::future::BoxFuture;
use logins::Login;

/// One for the process, so that all clusters share the pod's credentials.
static CLOUDS: LazyLock<Clouds> = LazyLock::new(|| {
    let context = platform::context();
    Clouds {
        aws: aws::Aws::new(&context),
        google: google::Google::new(&context),
        azure: azure::Azure::new(&context),
    }
});

struct Clouds {
    aws: aws::Aws,
    google: google::Google,
    azure: azure::Azure,
}

/// Whether one namespace's registrations may use the pod's identity.
#[derive(Clone, Copy, PartialEq)]
pub enum CloudIdentity {
    Allowed,
    Refused,
}

impl BuiltInPlugins for CloudIdentity {
    fn find(&self, command: &ExecCommand) -> Option<Result<Arc<dyn TokenSource>, String>> {
        let login = Login::of(command)?;
        if *self == Self::Refused {
            return Some(Err(
                "needs a cloud identity; to lend it the hub's, add this namespace to \
                 --cloud-identity-namespaces"
                    .into(),
            ));
        }
        Some(login.map(|login| Arc::new(login) as Arc<dyn TokenSource>))
    }
}

impl TokenSource for Login {
    fn token(&self) -> BoxFuture<'_, Result<Token, String>> {
        Box::pin(async move {
            let token = match self {
                Self::Eks(cluster) => CLOUDS.aws.token(cluster).await,
                Self::Gke => CLOUDS.google.token().await,
                Self::Aks => CLOUDS.azure.token().await,
            };
            token.map_err(|error| {
                // The causes may quote a token service's answer, so they stay out of the status.
                tracing::warn!(error = format!("{error:#}"), "cannot make a cloud's token");
                format!("{error}; the hub's log has the cause")
            })
        })
    }
}
