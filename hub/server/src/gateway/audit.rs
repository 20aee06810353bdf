//! Logs who did what.
//!
//! A write is logged at once. Reads are logged in batches, since waking the log's thread for each
//! costs a good part of what the request itself does.

use std::{sync::Arc, time::Duration};

use cluster_tracker::ClusterId;
use http::{HeaderValue, Method, StatusCode};
use parking_lot::Mutex;
use tokio::sync::Notify;

use super::access::GatewayUser;

const BATCH_TIME: Duration = Duration::from_millis(200);

pub struct Entry {
    pub gateway_user: Arc<GatewayUser>,
    pub cluster: ClusterId,
    pub method: Method,
    /// Without the query, since a command for exec may hold a secret.
    pub path: String,
    pub code: StatusCode,
    /// By which the cluster's own audit log knows the request.
    pub audit_id: Option<HeaderValue>,
}

#[derive(Default)]
pub struct Audit {
    reads: Mutex<Vec<Entry>>,
    has_reads: Notify,
}

impl Entry {
    pub fn log(&self) {
        let Self {
            gateway_user,
            cluster,
            method,
            path,
            code,
            audit_id,
        } = self;
        let audit_id = audit_id.as_ref().and_then(|id| id.to_str().ok());
        tracing::info!(user = gateway_user.name(), %cluster, %method, path, code = code.as_u16(), audit_id, "gateway request");
    }
}

impl Audit {
    pub fn log_soon(&self, read: Entry) {
        let mut reads = self.reads.lock();
        reads.push(read);
        if reads.len() == 1 {
            self.has_reads.notify_one();
        }
    }

    pub async fn keep_logging(&self) {
        loop {
            self.has_reads.notified().await;
            tokio::time::sleep(BATCH_TIME).await;
            self.flush();
        }
    }

    pub fn flush(&self) {
        let reads = std::mem::take(&mut *self.reads.lock());
        reads.iter().for_each(Entry::log);
    }
}
