//! The flags for notifications.

use std::{path::PathBuf, time::Duration};

use clap::Args;
use clusterhub_core::config::{NotifyConfig, durations};

#[derive(Args)]
pub struct Notify {
    /// Post a JSON message about each outage and return to the URL in this file
    #[arg(long, value_name = "FILE")]
    notify_url_file: Option<PathBuf>,
    /// How long an outage must last before it is told
    #[arg(long, value_name = "TIME", default_value = "5m", value_parser = durations::from_flag)]
    notify_after: Duration,
}

impl Notify {
    pub fn config(&self) -> Option<NotifyConfig> {
        Some(NotifyConfig {
            url_file: self.notify_url_file.clone()?,
            after: self.notify_after,
        })
    }
}
