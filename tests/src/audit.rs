//! Reads an API server's audit log, which shows what the hub really asked for.

use std::{
    fs::File,
    io::{Read, Seek, SeekFrom},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::Deserialize;

pub(crate) const POLICY: &str = r#"{
    "apiVersion": "audit.k8s.io/v1",
    "kind": "Policy",
    "omitStages": ["RequestReceived"],
    "rules": [{"level": "None", "users": ["system:apiserver", "admin"]}, {"level": "Metadata"}]
}"#;

/// A request is logged only after it has been answered, and a hub that has just started may have
/// made none yet.
const FIRST_REQUEST_TIME: Duration = Duration::from_secs(10);

/// One request in the audit log.
#[derive(Clone, Debug)]
pub struct Audited {
    pub verb: String,
    /// Empty for a path such as `/readyz`.
    pub resource: String,
    pub name: String,
    pub uri: String,
    pub code: u64,
    pub agent: String,
    pub at: Timestamp,
}

impl Audited {
    /// How long a watch asked to last.
    pub fn watch_seconds(&self) -> Option<u64> {
        let (_, rest) = self.uri.split_once("timeoutSeconds=")?;
        rest.split('&').next()?.parse().ok()
    }

    /// A replica's heartbeat does not count, since it goes on however quiet the fleet is.
    pub fn is_write(&self) -> bool {
        let is_heartbeat = self.resource == "leases" && self.name.contains("-shifts-");
        !is_heartbeat
            && ["create", "update", "patch", "delete"].contains(&self.verb.as_str())
            && !self.resource.ends_with("reviews")
    }

    pub fn is_read(&self) -> bool {
        ["get", "list"].contains(&self.verb.as_str()) && !self.resource.is_empty()
    }

    /// A list of everything, as opposed to the check of a version after a reconnect.
    pub fn is_full_list(&self) -> bool {
        self.verb == "list" && !self.uri.contains("limit=1")
    }
}

/// One line of the log.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Event {
    stage: String,
    verb: String,
    #[serde(rename = "requestURI")]
    request_uri: String,
    #[serde(default)]
    user_agent: String,
    #[serde(default)]
    object_ref: ObjectRef,
    #[serde(default)]
    response_status: ResponseStatus,
    request_received_timestamp: Timestamp,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ObjectRef {
    resource: String,
    name: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct ResponseStatus {
    code: u64,
}

impl From<Event> for Audited {
    fn from(event: Event) -> Self {
        Self {
            verb: event.verb,
            resource: event.object_ref.resource,
            name: event.object_ref.name,
            uri: event.request_uri,
            code: event.response_status.code,
            agent: event.user_agent,
            at: event.request_received_timestamp,
        }
    }
}

pub(crate) struct AuditLog {
    path: String,
    start: Mutex<Start>,
}

/// What comes before this is left out.
#[derive(Clone, Copy, Default)]
struct Start {
    offset: u64,
    time: Timestamp,
}

impl AuditLog {
    pub fn new(path: String) -> Self {
        Self {
            path,
            start: Mutex::default(),
        }
    }

    pub fn forget_requests(&self) {
        *self.start.lock() = Start {
            offset: self.open().metadata().unwrap().len(),
            time: Timestamp::now(),
        };
    }

    /// Panics if the user has made no request. Otherwise a misspelt name would pass every check
    /// that something did not happen.
    #[track_caller]
    pub fn requests_of(&self, user: &str) -> Vec<Audited> {
        let started = Instant::now();
        loop {
            let requests = self.read(user);
            if !requests.is_empty() {
                return requests;
            }
            let may_come = started.elapsed() < FIRST_REQUEST_TIME;
            assert!(may_come, "the audit log has no request of {user}");
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    fn read(&self, user: &str) -> Vec<Audited> {
        let start = *self.start.lock();
        let mut file = self.open();
        file.seek(SeekFrom::Start(start.offset)).unwrap();
        let mut log = String::new();
        file.read_to_string(&mut log).unwrap();
        let mention = format!(r#""username":"{user}""#);
        let mut requests = Vec::new();
        for line in log.lines().filter(|line| line.contains(&mention)) {
            // The first line and the last may be incomplete.
            let Ok(event) = serde_json::from_str::<Event>(line) else {
                continue;
            };
            let is_repeat = event.verb == "watch" && event.stage != "ResponseStarted";
            if !is_repeat && event.request_received_timestamp >= start.time {
                requests.push(event.into());
            }
        }
        requests
    }

    fn open(&self) -> File {
        File::open(&self.path).unwrap_or_else(|error| panic!("{}: {error}", self.path))
    }
}
