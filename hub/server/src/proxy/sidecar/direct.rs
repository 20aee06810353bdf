//! The sidecar's own way to a cluster: one link for each address that has had a caller.

use std::{collections::BTreeSet, sync::Arc, time::Duration};

use cluster_tracker::{
    Address, Backend, BackendKind, Link, LinkOptions, LinkStream, Route, Settings, Tracker,
};
use clusterhub_core::config::tracker_options;
use moka::future::Cache;
use parking_lot::Mutex;
use rustls::server::Acceptor;
use tokio::{net::TcpStream, time::timeout};

use crate::proxy::{
    refusal::Refusal,
    usage::{CallResult, Usage},
};

const MAX_ADDRESSES: u64 = 20_000;
/// As long as a link without callers stays watched.
const UNUSED_LINK_LIFETIME: Duration = Duration::from_hours(2);
/// A link with more names than this is not checked, so further ones would only take memory.
const MAX_SERVER_NAMES: usize = 9;
/// A ClientHello with a post-quantum key share takes about half of this.
const CLIENT_HELLO_BYTES: usize = 4 << 10;
/// How long a protocol in which the server speaks first waits for its stream.
const CLIENT_HELLO_TIME: Duration = Duration::from_secs(2);

pub struct Direct {
    /// Tracks no cluster. The links share its limit on dials and its alarm.
    tracker: Tracker,
    settings: Settings,
    destinations: Cache<Address, Destination>,
}

/// One address. Each stream holds a clone, since dropping the link would cut the stream.
#[derive(Clone)]
pub struct Destination {
    link: Arc<Link>,
    options: Arc<Mutex<LinkOptions>>,
    address: Arc<Address>,
    pub usage: Arc<Usage>,
}

impl Direct {
    pub fn new(settings: Settings) -> Self {
        Self {
            tracker: Tracker::new(tracker_options()),
            settings,
            destinations: Cache::builder()
                .max_capacity(MAX_ADDRESSES)
                .time_to_idle(UNUSED_LINK_LIFETIME)
                .build(),
        }
    }

    pub async fn destination(&self, address: &Address) -> Result<Destination, Refusal> {
        let route = Route::to(address.clone());
        let route = route.map_err(|error| Refusal::NoRoute(error.to_string()))?;
        let new = async {
            let mut options = LinkOptions::default();
            options.settings.push(self.settings.clone());
            options.server_names = BTreeSet::from([address.host().to_owned()]);
            Destination {
                link: Arc::new(Link::new(&self.tracker, route, options.clone())),
                options: Arc::new(Mutex::new(options)),
                address: Arc::new(address.clone()),
                usage: Arc::default(),
            }
        };
        Ok(self.destinations.get_with_by_ref(address, new).await)
    }
}

impl Destination {
    pub async fn connect(&self) -> Result<LinkStream, Refusal> {
        let connected = self.link.connect().await;
        connected.map_err(|error| Refusal::Unreachable {
            whom: self.address.to_string().into(),
            outage: error.outage().clone(),
            outcome: CallResult::of(&error),
        })
    }

    /// Lets the link's checks ask for the TLS server name that this caller asks for. A front that
    /// routes by that name may answer no other, and the sidecar has no kubeconfig that names it.
    pub async fn learn_server_name(&self, caller: &TcpStream, early_bytes: &[u8]) {
        let mut hello = early_bytes.to_vec();
        if hello.is_empty() {
            hello.resize(CLIENT_HELLO_BYTES, 0);
            let peeked = timeout(CLIENT_HELLO_TIME, caller.peek(&mut hello)).await;
            hello.truncate(peeked.ok().and_then(Result::ok).unwrap_or(0));
        }
        let Some(server_name) = server_name_in(&hello, &self.address) else {
            return;
        };
        let backend = Backend {
            server_name,
            path: String::new(),
            kind: BackendKind::Unknown,
        };
        let mut options = self.options.lock();
        if options.backends.len() < MAX_SERVER_NAMES && !options.backends.contains(&backend) {
            options.server_names.insert(backend.server_name.clone());
            options.backends.push(backend);
            self.link.set_options(options.clone());
        }
    }
}

/// None if the caller does not speak TLS.
fn server_name_in(mut client_hello: &[u8], address: &Address) -> Option<String> {
    let mut acceptor = Acceptor::default();
    acceptor.read_tls(&mut client_hello).ok()?;
    let accepted = acceptor.accept().ok()??;
    let hello = accepted.client_hello();
    Some(hello.server_name().unwrap_or(address.host()).into())
}
