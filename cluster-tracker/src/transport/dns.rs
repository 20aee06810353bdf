//! Name lookups that cannot delay another cluster.

use std::{
    io,
    net::{IpAddr, SocketAddr, ToSocketAddrs},
};

use futures::{
    FutureExt,
    future::{BoxFuture, Shared},
};
use parking_lot::Mutex;

use crate::access::Address;

type Answer = Result<Vec<SocketAddr>, String>;
type Lookup = Shared<BoxFuture<'static, Answer>>;

/// One cluster's resolver.
///
/// `getaddrinfo` blocks and cannot be cancelled, so each lookup gets a thread of its own and none
/// from a pool. A lookup that outlasts its dial is joined by the next one: a cluster never has two,
/// and a slow answer is not lost.
pub(crate) struct Resolver {
    lookup: fn(&Address) -> io::Result<Vec<SocketAddr>>,
    pending: Mutex<Option<(Address, Lookup)>>,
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
        }
    }
}

impl Resolver {
    pub async fn resolve(&self, address: &Address) -> Answer {
        if let Ok(ip) = address.host.parse::<IpAddr>() {
            return Ok(vec![SocketAddr::new(ip, address.port)]);
        }
        let lookup = self.join_or_start(address);
        let answer = lookup.await;
        self.pending.lock().take();
        answer
    }

    fn join_or_start(&self, address: &Address) -> Lookup {
        let mut pending = self.pending.lock();
        if let Some((asked, lookup)) = &*pending
            && asked == address
        {
            return lookup.clone();
        }
        let lookup = self.start(address.clone());
        *pending = Some((address.clone(), lookup.clone()));
        lookup
    }

    fn start(&self, address: Address) -> Lookup {
        let lookup = self.lookup;
        let (sender, answer) = tokio::sync::oneshot::channel();
        let thread = std::thread::Builder::new()
            .name("dns".into())
            .stack_size(256 << 10);
        let started = thread
            .spawn(move || sender.send(lookup(&address).map_err(|error| error.to_string())))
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
    async fn more_stuck_lookups_than_a_blocking_pool_holds_delay_no_other() {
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
                pending: Mutex::default(),
            })
            .collect();
        for resolver in resolvers.iter().chain(&resolvers) {
            assert!(resolver.resolve(&address).now_or_never().is_none());
        }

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
