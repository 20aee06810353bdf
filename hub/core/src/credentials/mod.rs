//! Reads a cluster's credentials from a kubeconfig, a Secret or an Argo CD entry.

pub mod argocd;
pub mod cloud;
pub mod contexts;
pub mod kubeconfig;
pub mod renewed_token;
pub mod secret;
