//! One cluster that `clusterhub get` asks: directly, or through a gateway.

use std::sync::Arc;

use anyhow::{Context, bail};
use cluster_tracker::{Cluster, ClusterId, Error};
use http::{Request, header};
use serde::de::DeserializeOwned;

use crate::gateway::{GatewayClient, path_of};

pub enum Endpoint {
    Direct(Cluster),
    Gateway(Arc<GatewayClient>, ClusterId),
}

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
                    Err(Error::Api(status)) => bail!(status.message),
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
                    _ => bail!(answer.message()),
                }
            }
        }
    }
}
