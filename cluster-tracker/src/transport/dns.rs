//! Name lookups that cannot delay another cluster. Each uses the system's resolver, on a thread of
//! its own.

use std::{
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
    sync::atomic::{AtomicBool, Ordering::Relaxed},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::access::Address;

type Answer = Result<Vec<SocketAddr>, String>;
type Lookup = Shared<BoxFuture<'static, Answer>>;

/// In an outage of DNS each lookup holds its thread for many seconds, and a pod may run only so
/// many threads. Names that failed last time have their own few, so they cannot use up the others'.
static THREADS: Semaphore = Semaphore::const_new(384);
static THREADS_FOR_FAILING_NAMES: Semaphore = Semaphore::const_new(128);

/// One cluster's resolver.
///
/// `getaddrinfo` blocks and cannot be cancelled, so each lookup gets a thread of its own and none
/// from tokio's pool. A lookup that outlasts its dial is joined by the next one: a cluster never
/// has two, and a slow answer is not lost.
pub(crate) struct Resolver {
    lookup: fn(&Address) -> io::Result<Vec<SocketAddr>>,
    pending: Mutex<Option<(Address, Lookup)>>,
    /// The last lookup failed, or has not ended.
    failing: AtomicBool,
    /// The address that last accepted a connection.
    pub last_reached: Mutex<Option<SocketAddr>>,
}

impl Default for Resolver {
    fn default() -> Self {
        let lookup = |address: &Address| {
            Ok((address.host.as_str(), address.port)
                .to_socket_addrs()?
                .collect())
        };
        Self {
            lookup,
            pending: Mutex::default(),
            failing: AtomicBool::new(false),
            last_reached: Mutex::default(),
        }
    }
}

impl Resolver {
    pub async fn resolve(&self, address: &Address) -> Answer {
        if let Ok(ip) = address.host.parse::<IpAddr>() {
            return Ok(vec![SocketAddr::new(ip, address.port)]);
        }
        let lookup = match self.pending_lookup(address) {
            Some(lookup) => lookup,
            None => {
                let threads = if self.failing.load(Relaxed) {
                    &THREADS_FOR_FAILING_NAMES
                } else {
                    &THREADS
                };
                let permit = threads.acquire().await.map_err(|error| error.to_string())?;
                self.failing.store(true, Relaxed);
                let lookup = self.start(address.clone(), permit);
                *self.pending.lock() = Some((address.clone(), lookup.clone()));
                lookup
            }
        };
        let answer = lookup.await;
        self.pending.lock().take();
        self.failing.store(answer.is_err(), Relaxed);
        answer
    }

    fn pending_lookup(&self, address: &Address) -> Option<Lookup> {
        let (asked, lookup) = self.pending.lock().clone()?;
        (asked == *address).then_some(lookup)
    }

    fn start(&self, address: Address, permit: SemaphorePermit<'static>) -> Lookup {
        let lookup = self.lookup;
        let (sender, answer) = tokio::sync::oneshot::channel();
        let thread = std::thread::Builder::new()
            .name("dns".into())
            .stack_size(256 << 10);
        let started = thread
            .spawn(move || {
                let _permit = permit;
                sender.send(lookup(&address).map_err(|error| error.to_string()))
            })
            .map(drop);
        async move {
            started.map_err(|error| error.to_string())?;
            answer.await.map_err(|error| error.to_string())?
        }
        .boxed()
        .shared()
    }
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};

    use super::*;

    #[tokio::test]
    async fn names_that_keep_hanging_hold_few_threads_and_delay_no_other() {
        static OUTAGE: std::sync::Once = std::sync::Once::new();
        static STARTED: AtomicUsize = AtomicUsize::new(0);
        let stuck = |_: &Address| {
            STARTED.fetch_add(1, SeqCst);
            OUTAGE.wait();
            Ok(Vec::new())
        };
        let address = Address {
            host: "localhost".into(),
            port: 1,
        };
        let resolvers: Vec<_> = (0..600)
            .map(|_| Resolver {
                lookup: stuck,
                failing: AtomicBool::new(true),
                ..Resolver::default()
            })
            .collect();
        for resolver in resolvers.iter().chain(&resolvers) {
            let lookup = tokio::task::unconstrained(resolver.resolve(&address));
            assert!(lookup.now_or_never().is_none());
        }

        let started = resolvers.iter().filter(|one| one.pending.lock().is_some());
        assert_eq!(started.count(), 128);
        assert!(
            Resolver::default().resolve(&address).await.unwrap()[0]
                .ip()
                .is_loopback()
        );

        OUTAGE.call_once(|| ());
        for resolver in &resolvers {
            resolver.resolve(&address).await.unwrap();
        }
        assert_eq!(
            STARTED.load(SeqCst),
            600,
            "a second dial joins the first lookup"
        );
    }
}
