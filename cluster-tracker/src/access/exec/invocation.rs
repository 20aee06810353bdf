//! What a plugin is given, and what it gives back.

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

use crate::access::{ExecCommand, jwt_expiry};

#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Invocation {
    pub command: ExecCommand,
    /// For `KUBERNETES_EXEC_INFO`; null for a plugin that is built in.
    pub request: Value,
    pub is_attended: bool,
}

/// The status of an ExecCredential.
#[derive(Clone, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Credential {
    pub token: Option<String>,
    pub client_certificate_data: Option<String>,
    pub client_key_data: Option<String>,
    pub expiration_timestamp: Option<Timestamp>,
}

impl Credential {
    pub fn expires(&self) -> Option<Timestamp> {
        let of_token = self.token.as_deref().and_then(jwt_expiry);
        self.expiration_timestamp.into_iter().chain(of_token).min()
    }
}
