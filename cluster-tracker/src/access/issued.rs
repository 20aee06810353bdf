//! The credentials that are presented to the server at one time.

use base64::{Engine, engine::general_purpose::URL_SAFE_NO_PAD};
use http::{HeaderMap, HeaderName, HeaderValue, header::AUTHORIZATION};
use jiff::Timestamp;
use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};

use super::{AccessError, ClientCertificate, fields::Fields};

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

    pub(super) fn add_header(&mut self, name: HeaderName, value: &str) -> Result<(), &'static str> {
        let mut value = HeaderValue::from_str(value)
            .map_err(|_| "has a line break or control character in it")?;
        value.set_sensitive(name == AUTHORIZATION);
        self.headers.push((name, value));
        Ok(())
    }

    pub(super) fn impersonate(&mut self, user: &Fields) -> Result<(), AccessError> {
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

/// What a JWT says of itself. The signature is not checked.
pub fn jwt_claims(token: &str) -> Option<serde_json::Value> {
    let encoded = token.split('.').nth(1)?.trim_end_matches('=');
    serde_json::from_slice(&URL_SAFE_NO_PAD.decode(encoded).ok()?).ok()
}

/// When a JWT says that it expires.
pub fn jwt_expiry(token: &str) -> Option<Timestamp> {
    Timestamp::from_second(jwt_claims(token)?["exp"].as_f64()? as i64).ok()
}
