//! The `user` section, and the credentials that it yields over time.

use std::{path::PathBuf, time::Duration};

use base64::{
    Engine,
    engine::general_purpose::{STANDARD, URL_SAFE_NO_PAD},
};
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{
    AccessError, ClientCertificate, PluginSlots,
    exec::Plugin,
    fields::{Fields, read_credential},
    tls::BadPair,
};

#[derive(Default, PartialEq)]
pub(crate) struct Credentials {
    fixed: Issued,
    renewal: Option<Renewal>,
}

#[derive(PartialEq)]
enum Renewal {
    TokenFile(PathBuf),
    Plugin(Box<Plugin>),
}

/// What is presented to the server at one time.
#[derive(Clone, Default, PartialEq)]
pub(crate) struct Issued {
    /// Authorization and impersonation.
    pub headers: Vec<(HeaderName, HeaderValue)>,
    pub certificate: Option<ClientCertificate>,
    /// The earliest known expiry.
    pub expires: Option<Timestamp>,
}

impl Issued {
    pub fn sign(&self, headers: &mut HeaderMap) {
        for (name, _) in &self.headers {
            headers.remove(name);
        }
        for (name, value) in &self.headers {
            headers.append(name, value.clone());
        }
    }

    pub(super) fn set_token(&mut self, token: &str) -> Result<(), &'static str> {
        match token.trim() {
            "" => Err("is empty"),
            token => {
                self.expire_by(jwt_expiry(token));
                self.add_header(AUTHORIZATION, &format!("Bearer {token}"))
            }
        }
    }

    pub(super) fn set_certificate(&mut self, certificate: ClientCertificate) {
        self.expire_by(certificate.expires);
        self.certificate = Some(certificate);
    }

    pub(super) fn expire_by(&mut self, time: Option<Timestamp>) {
        self.expires = self.expires.into_iter().chain(time).min();
    }

    fn add_header(&mut self, name: HeaderName, value: &str) -> Result<(), &'static str> {
        let mut value = HeaderValue::from_str(value)
            .map_err(|_| "has a line break or control character in it")?;
        value.set_sensitive(name == AUTHORIZATION);
        self.headers.push((name, value));
        Ok(())
    }

    fn impersonate(&mut self, user: &Fields) -> Result<(), AccessError> {
        let mut wanted = vec![
            (
                "as",
                "impersonate-user".to_owned(),
                Vec::from_iter(user.text("as")?),
            ),
            (
                "as-uid",
                "impersonate-uid".to_owned(),
                Vec::from_iter(user.text("as-uid")?),
            ),
            (
                "as-groups",
                "impersonate-group".to_owned(),
                user.texts("as-groups")?,
            ),
        ];
        if let Some(extra) = user.get("as-user-extra") {
            let keys = extra
                .as_object()
                .ok_or_else(|| user.error("as-user-extra", "must be a mapping"))?
                .keys();
            for key in keys {
                let header = format!(
                    "impersonate-extra-{}",
                    utf8_percent_encode(key, NON_ALPHANUMERIC)
                );
                wanted.push((
                    "as-user-extra",
                    header,
                    user.within("as-user-extra", extra).texts(key)?,
                ));
            }
        }
        for (field, header, values) in wanted {
            let header = HeaderName::try_from(header)
                .map_err(|_| user.error(field, "has an unusable key"))?;
            for value in values {
                self.add_header(header.clone(), &value)
                    .map_err(|problem| user.error(field, problem))?;
            }
        }
        Ok(())
    }
}

fn jwt_expiry(token: &str) -> Option<Timestamp> {
    let claims = URL_SAFE_NO_PAD
        .decode(token.split('.').nth(1)?.trim_end_matches('='))
        .ok()?;
    let claims: serde_json::Value = serde_json::from_slice(&claims).ok()?;
    Timestamp::from_second(claims["exp"].as_f64()? as i64).ok()
}

impl Credentials {
    pub(super) fn from_user(
        user: &Fields,
        cluster: &Fields,
        files: &mut Vec<PathBuf>,
    ) -> Result<Self, AccessError> {
        if user.get("auth-provider").is_some() {
            return Err(user.error(
                "auth-provider",
                "is not supported; use a token, a certificate or an exec plugin",
            ));
        }
        let plugin = user
            .get("exec")
            .map(|exec| Plugin::from_user(user, exec, cluster))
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
            renewal = Some(Renewal::TokenFile(path));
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

    /// The credentials, if no file or plugin has to be asked for them.
    pub fn fixed(&self) -> Option<&Issued> {
        self.renewal.is_none().then_some(&self.fixed)
    }

    /// The credentials to use now, and how soon they need renewal. `rejected` says that the last ones got a 401.
    pub async fn issue(
        &self,
        slots: &PluginSlots,
        rejected: bool,
    ) -> Result<(Issued, Option<Duration>), String> {
        let mut issued = self.fixed.clone();
        match &self.renewal {
            None => Ok((issued, None)),
            Some(Renewal::Plugin(plugin)) => plugin.issue(issued, slots, rejected).await,
            Some(Renewal::TokenFile(path)) => {
                let path = path.clone();
                let read = tokio::task::spawn_blocking(move || read_credential(&path)).await;
                let bytes = read.map_err(|error| error.to_string()).flatten();
                let bytes = bytes.map_err(|problem| format!("tokenFile: {problem}"))?;
                let token = encoding_rs::UTF_8.decode(&bytes).0;
                issued
                    .set_token(&token)
                    .map_err(|problem| format!("tokenFile: {problem}"))?;
                Ok((issued, None))
            }
        }
    }
}
