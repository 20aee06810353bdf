//! Decides which credentials a WorkloadCluster has while its Secret changes, breaks or is deleted.
//! The time is passed in, and there is no I/O.

use std::time::Duration;

use cluster_tracker::{Access, Location, Reason};
use clusterhub_api::SecretRef;
use clusterhub_core::{
    fleet::directory::NoAccess,
    kubernetes::conditions::{CREDENTIALS_VALID, Condition},
};
use tokio::time::Instant;

/// One version of the Secret that a reference leads to.
#[derive(Clone, PartialEq)]
pub struct SecretVersion {
    pub reference: SecretRef,
    /// None if the Secret does not exist.
    pub resource_version: Option<String>,
}

#[derive(Clone, Default)]
pub struct Credentials {
    /// What was read last, unless it must be read again.
    read: Option<SecretVersion>,
    last_good: Option<Access>,
    /// Where the Secret last said that the cluster is.
    location: Option<Location>,
    /// Whether the Secret still gives that location. If not, the location is dropped with the last
    /// good credentials.
    is_location_current: bool,
    failing: Option<Failing>,
}

#[derive(Clone)]
struct Failing {
    cause: NoAccess,
    since: Instant,
}

impl Credentials {
    pub fn has_read(&self, version: &SecretVersion) -> bool {
        self.read.as_ref() == Some(version)
    }

    /// Drops the last good credentials if the reference now leads elsewhere, since they may be for
    /// another cluster.
    pub fn refer_to(&mut self, reference: &SecretRef) {
        if self
            .read
            .as_ref()
            .is_some_and(|read| read.reference != *reference)
        {
            self.last_good = None;
            self.location = None;
        }
    }

    /// Notes where the Secret says that the cluster is, if it says.
    pub fn locate(&mut self, location: Option<Location>) {
        self.is_location_current = location.is_some();
        if location.is_some() {
            self.location = location;
        }
    }

    pub fn location(&self) -> Option<Location> {
        let holds = self.is_location_current || self.last_good.is_some();
        self.location.clone().filter(|_| holds)
    }

    /// Notes the result of reading a version. Without a version, the next reconcile reads again.
    pub fn record(
        &mut self,
        version: Option<SecretVersion>,
        result: Result<Access, NoAccess>,
        now: Instant,
    ) {
        self.read = version;
        match result {
            Ok(access) => {
                self.last_good = Some(access);
                self.failing = None;
            }
            Err(cause) => self.fail(cause, now),
        }
    }

    pub fn fail(&mut self, cause: NoAccess, now: Instant) {
        let since = self.failing.as_ref().map_or(now, |failing| failing.since);
        self.failing = Some(Failing { cause, since });
    }

    /// Drops the last good credentials once the Secret has been failing for the grace period. Until
    /// then, returns the time that is left.
    pub fn expire(&mut self, grace: Duration, now: Instant) -> Option<Duration> {
        let failing_for = now - self.failing.as_ref()?.since;
        if failing_for >= grace {
            self.last_good = None;
        }
        self.last_good.is_some().then(|| grace - failing_for)
    }

    pub fn access(&self) -> Result<Access, NoAccess> {
        match (&self.last_good, &self.failing) {
            (Some(access), _) => Ok(access.clone()),
            (None, Some(failing)) => Err(failing.cause.clone()),
            (None, None) => Err(NoAccess {
                reason: Reason::Pending,
                message: "reading its Secret".into(),
            }),
        }
    }

    pub fn condition(&self) -> Condition {
        match (&self.last_good, &self.failing) {
            (Some(_), None) => Condition::holds(CREDENTIALS_VALID, "Valid", ""),
            (None, None) => Condition::pending(CREDENTIALS_VALID),
            (last_good, Some(Failing { cause, .. })) => {
                let kept = if last_good.is_some() {
                    "; using the last good credentials for now"
                } else {
                    ""
                };
                Condition::fails(
                    CREDENTIALS_VALID,
                    cause.reason.as_str(),
                    &format!("{}{kept}", cause.message),
                )
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use cluster_tracker::Trust;
    use serde_json::json;

    use super::*;

    const GRACE: Duration = Duration::from_secs(300);

    fn version(name: &str) -> SecretVersion {
        SecretVersion {
            reference: SecretRef {
                name: name.into(),
                ..Default::default()
            },
            resource_version: Some("1".into()),
        }
    }

    fn working(now: Instant) -> Credentials {
        let kubeconfig = cluster_tracker::Kubeconfig::single(
            json!({"server": "https://127.0.0.1"}),
            json!({"token": "t"}),
        );
        let mut credentials = Credentials::default();
        credentials.record(
            Some(version("a")),
            Ok(kubeconfig.access(None, Trust::untrusted()).unwrap()),
            now,
        );
        credentials
    }

    fn cause(reason: Reason) -> NoAccess {
        NoAccess {
            reason,
            message: String::new(),
        }
    }

    #[test]
    fn the_grace_runs_from_the_first_failure_whatever_fails_later() {
        let start = Instant::now();
        let mut credentials = working(start);
        assert_eq!(credentials.expire(GRACE, start), None);
        credentials.fail(cause(Reason::SecretNotFound), start);
        credentials.fail(cause(Reason::InvalidCredentials), start + GRACE / 3);
        assert_eq!(
            credentials.expire(GRACE, start + GRACE / 2),
            Some(GRACE / 2)
        );
        assert!(credentials.access().is_ok());
        assert_eq!(credentials.expire(GRACE, start + GRACE), None);
        assert_eq!(credentials.access(), Err(cause(Reason::InvalidCredentials)));
    }

    #[test]
    fn a_reference_to_another_secret_gets_no_grace() {
        let mut credentials = working(Instant::now());
        credentials.refer_to(&version("a").reference);
        assert!(credentials.access().is_ok());
        credentials.refer_to(&version("b").reference);
        assert_eq!(credentials.access().unwrap_err().reason, Reason::Pending);
    }
}
