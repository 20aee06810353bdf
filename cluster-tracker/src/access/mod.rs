//! A validated endpoint and credentials.

mod address;
mod built_in;
mod credentials;
mod exec;
#[cfg(feature = "hub")]
mod export;
mod fields;
mod issued;
mod kubeconfig;
mod no_proxy;
mod provider;
mod route;
mod server;
mod tls;
mod token_file;

use std::{path::PathBuf, sync::Arc};

pub use address::Address;
pub use built_in::{BuiltInPlugins, ExecCommand, Token, TokenSource};
pub(crate) use credentials::Credentials;
pub(crate) use exec::PluginSlots;
pub(crate) use issued::Issued;
pub use issued::{jwt_claims, jwt_expiry};
pub use kubeconfig::Kubeconfig;
pub use provider::provider;
pub use route::Route;
pub(crate) use route::{Proxy, ProxyScheme};
pub use server::Location;
pub use tls::Authority;
pub(crate) use tls::{ClientCertificate, client_config};

use crate::Connector;

/// What a kubeconfig may make this process do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Trust {
    /// Run exec plugins.
    pub exec: bool,
    /// Read files that it names.
    pub files: bool,
    /// Use plain `http://`, or skip verifying the server's certificate.
    pub insecure_tls: bool,
    /// Let exec plugins prompt on this process's terminal, and take as long as they need.
    pub attended: bool,
}

impl Trust {
    /// For the operator's own file, in a program that runs by itself: all but prompts are allowed.
    pub fn operator() -> Self {
        Self {
            attended: false,
            ..Self::person()
        }
    }

    /// For the own file of a person who runs a command: everything is allowed, as in kubectl.
    pub fn person() -> Self {
        Self {
            exec: true,
            files: true,
            insecure_tls: true,
            attended: true,
        }
    }

    /// For a kubeconfig that someone else can write, such as one in a Secret: nothing is allowed.
    pub fn untrusted() -> Self {
        Self {
            exec: false,
            files: false,
            insecure_tls: false,
            attended: false,
        }
    }
}

/// Why a kubeconfig cannot be used. Names the field, and never quotes a credential.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct AccessError {
    message: String,
    files: Vec<PathBuf>,
}

impl AccessError {
    fn new(message: String) -> Self {
        Self {
            message,
            files: Vec::new(),
        }
    }

    /// The certificate and key files that were read or tried. A change to one may mend the error.
    pub fn files(&self) -> &[PathBuf] {
        &self.files
    }
}

/// Where one cluster is and how to sign in to it, from [`Kubeconfig::access`]. Cheap to clone.
#[derive(Clone, PartialEq, derive_more::Debug)]
#[debug("Access({:?})", self.server())]
pub struct Access(pub(crate) Arc<Details>);

#[derive(Clone, PartialEq)]
pub(crate) struct Details {
    pub endpoint: Arc<Endpoint>,
    pub credentials: Arc<Credentials>,
    pub namespace: String,
    pub files: Vec<PathBuf>,
}

/// What is fixed for the life of a connection, the client certificate aside.
#[derive(Clone, PartialEq)]
pub(crate) struct Endpoint {
    pub route: Route,
    /// Scheme, authority and path prefix, without a trailing slash.
    pub url: String,
    /// None for plain HTTP.
    pub tls: Option<(Authority, rustls::pki_types::ServerName<'static>)>,
    pub compression: bool,
}

impl Access {
    /// The API server's URL.
    pub fn server(&self) -> &str {
        &self.0.endpoint.url
    }

    /// Whether its credentials come from an exec plugin.
    #[cfg(feature = "hub")]
    pub fn has_plugin(&self) -> bool {
        self.0.credentials.has_plugin()
    }

    /// The current bearer token, for which an exec plugin may be run. None for a client certificate
    /// or a password.
    #[cfg(feature = "hub")]
    pub async fn bearer_token(&self) -> Result<Option<String>, AccessError> {
        let issued = self
            .0
            .credentials
            .issue(&PluginSlots::default(), false)
            .await;
        let (issued, _) = issued.map_err(AccessError::new)?;
        let mut values = issued
            .headers
            .iter()
            .filter(|(name, _)| name == http::header::AUTHORIZATION);
        Ok(
            values
                .find_map(|(_, value)| Some(value.to_str().ok()?.strip_prefix("Bearer ")?.into())),
        )
    }

    /// The same server and credentials, by way of a connector. See [`Route::through`].
    #[must_use]
    #[cfg(feature = "hub")]
    pub fn through(&self, connector: Arc<dyn Connector>) -> Self {
        let endpoint = Endpoint {
            route: self.0.endpoint.route.through(connector),
            ..Endpoint::clone(&self.0.endpoint)
        };
        Self(Arc::new(Details {
            endpoint: Arc::new(endpoint),
            ..Details::clone(&self.0)
        }))
    }

    /// The same server, with this bearer token in place of all its credentials.
    #[cfg(feature = "hub")]
    pub fn with_token(&self, token: &str) -> Result<Self, AccessError> {
        let refused = |problem: &str| AccessError::new(format!("token: {problem}"));
        if self.0.endpoint.tls.is_none() {
            return Err(refused("is never sent over plain http"));
        }
        Ok(Self(Arc::new(Details {
            credentials: Arc::new(Credentials::of_token(token).map_err(refused)?),
            ..Details::clone(&self.0)
        })))
    }

    /// The certificate and key files that were read. Build the `Access` again when one changes.
    pub fn files(&self) -> &[PathBuf] {
        &self.0.files
    }
}

#[cfg(test)]
mod tests;
