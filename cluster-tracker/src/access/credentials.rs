//! The `user` section, and the credentials that it yields over time.

use std::{path::PathBuf, time::Duration};

use base64::{Engine, engine::general_purpose::STANDARD};
use http::header::AUTHORIZATION;

use super::{
    AccessError, ClientCertificate, Issued, PluginSlots,
    exec::{Plugin, PluginSources},
    fields::Fields,
    tls::BadPair,
    token_file::TokenFile,
};

#[derive(Default, PartialEq)]
pub(crate) struct Credentials {
    fixed: Issued,
    renewal: Option<Renewal>,
}

#[derive(PartialEq)]
enum Renewal {
    TokenFile(TokenFile),
    Plugin(Box<Plugin>),
}

impl Credentials {
    pub(super) fn from_user(
        user: &Fields,
        cluster: &Fields,
        files: &mut Vec<PathBuf>,
        plugins: PluginSources,
    ) -> Result<Self, AccessError> {
        if user.get("auth-provider").is_some() {
            return Err(user.error(
                "auth-provider",
                "is not supported; use a token, a certificate or an exec plugin",
            ));
        }
        let plugin = user
            .get("exec")
            .map(|exec| Plugin::from_user(user, exec, cluster, plugins))
            .transpose()?;
        let mut fixed = Issued::default();
        fixed.impersonate(user)?;
        match (
            user.data("client-certificate", files)?,
            user.data("client-key", files)?,
        ) {
            (Some((certificate_field, certificate)), Some((key_field, key))) => {
                fixed.set_certificate(ClientCertificate::from_pem(&certificate, &key).map_err(
                    |bad| match bad {
                        BadPair::Certificate(problem) => user.error(&certificate_field, problem),
                        BadPair::Key(problem) => user.error(&key_field, problem),
                    },
                )?);
            }
            (Some((field, _)), None) => {
                return Err(user.error("client-key-data", format!("is needed with {field}")));
            }
            (None, _) => {}
        }
        let mut renewal = None;
        if let Some(path) = user.path("tokenFile")? {
            renewal = Some(Renewal::TokenFile(TokenFile::new(path)));
        } else if let Some(token) = user.text("token")? {
            fixed
                .set_token(&token)
                .map_err(|problem| user.error("token", problem))?;
        } else if let Some(name) = user.text("username")? {
            let login = STANDARD.encode(format!(
                "{name}:{}",
                user.text("password")?.unwrap_or_default()
            ));
            fixed
                .add_header(AUTHORIZATION, &format!("Basic {login}"))
                .map_err(|bad| user.error("username", bad))?;
        } else if fixed.certificate.is_none() {
            renewal = plugin.map(|plugin| Renewal::Plugin(Box::new(plugin)));
        }
        Ok(Self { fixed, renewal })
    }

    pub(super) fn of_token(token: &str) -> Result<Self, &'static str> {
        let mut credentials = Self::default();
        credentials.fixed.set_token(token)?;
        Ok(credentials)
    }

    #[cfg(feature = "hub")]
    pub fn has_plugin(&self) -> bool {
        matches!(self.renewal, Some(Renewal::Plugin(_)))
    }

    /// The credentials, if no file or plugin has to be asked for them.
    pub fn fixed(&self) -> Option<&Issued> {
        self.renewal.is_none().then_some(&self.fixed)
    }

    /// The credentials to use now, and how soon they need renewal. `rejected` says that the last
    /// ones got a 401.
    pub async fn issue(
        &self,
        slots: &PluginSlots,
        rejected: bool,
    ) -> Result<(Issued, Option<Duration>), String> {
        let issued = self.fixed.clone();
        match &self.renewal {
            None => Ok((issued, None)),
            Some(Renewal::Plugin(plugin)) => plugin.issue(issued, slots, rejected).await,
            Some(Renewal::TokenFile(file)) => Ok((file.issue(issued).await?, None)),
        }
    }
}
