//! One cluster that `clusterhub get` asks: directly, or through a gateway.

use std::sync::Arc;

use anyhow::{Context, anyhow};
use cluster_tracker::{Cluster, ClusterId, Error};
use http::{Request, header};
use kube::core::Status;
use serde::de::DeserializeOwned;

use crate::gateway::{GatewayClient, TooLarge, path_of};

pub enum Endpoint {
    Direct(Cluster),
    Gateway(Arc<GatewayClient>, ClusterId),
}

/// A 410 for a list that began too long ago, with the token that goes on in the present state.
#[derive(Debug, thiserror::Error)]
#[error("the list has expired")]
pub struct Expired(pub String);

impl Endpoint {
    pub fn name(&self) -> String {
        match self {
            Self::Direct(cluster) => cluster.id().name().into(),
            Self::Gateway(_, id) => id.to_string(),
        }
    }

    /// Waits until the cluster can be asked, and gives its default namespace.
    pub async fn connect(&self) -> anyhow::Result<String> {
        let Self::Direct(cluster) = self else {
            return Ok("default".into());
        };
        let health = cluster.first_verdict().await;
        let client = cluster.client().ok().context(health.message)?;
        Ok(client.default_namespace().into())
    }

    /// None if the server says 404.
    pub async fn get<T: DeserializeOwned>(
        &self,
        path: &str,
        accept: &str,
    ) -> anyhow::Result<Option<T>> {
        match self {
            Self::Direct(cluster) => {
                let request = Request::get(path)
                    .header(header::ACCEPT, accept)
                    .body(Vec::new())?;
                match cluster.call(request).await {
                    Ok(answer) => Ok(Some(answer)),
                    Err(Error::Api(status)) if status.code == 404 => Ok(None),
                    Err(Error::Api(status)) => Err(refusal(&status, status.message.clone())),
                    Err(Error::TooLarge { .. }) => Err(TooLarge.into()),
                    Err(error) => Err(error.into()),
                }
            }
            Self::Gateway(gateway, id) => {
                let answer = gateway.get(&(path_of(id) + path), accept).await?;
                match answer.code.as_u16() {
                    200 => Ok(Some(
                        serde_json::from_slice(&answer.body).map_err(Error::from)?,
                    )),
                    404 => Ok(None),
                    _ => {
                        let status = serde_json::from_slice(&answer.body).unwrap_or_default();
                        Err(refusal(&status, answer.message()))
                    }
                }
            }
        }
    }
}

fn refusal(status: &Status, message: String) -> anyhow::Error {
    match status
        .metadata
        .as_ref()
        .and_then(|list| list.continue_.clone())
    {
        Some(token) if status.code == 410 => Expired(token).into(),
        _ => anyhow!(message),
    }
}
