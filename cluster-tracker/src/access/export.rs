//! Parts of a kubeconfig, in the form that another kubeconfig needs.

use base64::{Engine, engine::general_purpose::STANDARD};
use serde_json::{Value, json};

use super::{AccessError, Kubeconfig, Trust, kubeconfig::section};

impl Kubeconfig {
    /// The `token`, `tokenFile` or `exec` of a context's user, as the `user` of another kubeconfig.
    /// Its paths are absolute.
    pub fn token_login(&self, context: Option<&str>) -> Result<Value, AccessError> {
        let trust = Trust::operator();
        let (context, _) = self.context_and_cluster(context, trust)?;
        let user = section(&self.users, "user", &context.required("user")?, trust)?;
        if let Some(path) = user.path("tokenFile")? {
            return Ok(json!({"tokenFile": path.to_string_lossy()}));
        }
        if let Some(token) = user.text("token")? {
            return Ok(json!({"token": token.trim()}));
        }
        let Some(exec @ Value::Object(fields)) = user.get("exec") else {
            return Err(user.error("token", "is not set, and nor is tokenFile or exec"));
        };
        let mut fields = fields.clone();
        let command = user.within("exec", exec).required("command")?;
        if command.contains('/') {
            fields.insert(
                "command".into(),
                user.directory.join(command).to_string_lossy().into(),
            );
        }
        Ok(json!({"exec": fields}))
    }

    /// A context's cluster, as the `cluster` of a kubeconfig for another machine: the file of its CA
    /// is read and put inline. Blocks the thread.
    pub fn portable_cluster(&self, context: Option<&str>) -> Result<Value, AccessError> {
        let (_, cluster) = self.context_and_cluster(context, Trust::operator())?;
        let mut portable = json!({"server": cluster.required("server")?});
        for field in ["tls-server-name", "proxy-url"] {
            if let Some(text) = cluster.text(field)? {
                portable[field] = text.into();
            }
        }
        for field in ["insecure-skip-tls-verify", "disable-compression"] {
            if cluster.flag(field)? {
                portable[field] = true.into();
            }
        }
        if let Some((_, pem)) = cluster.data("certificate-authority", &mut Vec::new())? {
            portable["certificate-authority-data"] = STANDARD.encode(pem).into();
        }
        Ok(portable)
    }
}
