//! Serves one caller: admits it, dials for it, and relays its bytes.

use std::{sync::Arc, time::Duration};

use cluster_tracker::{Link, LinkError, LinkStream, Reason};
use clusterhub_core::{config::timings::timings, net::waiting::PendingConnection};
use tokio::{io::AsyncWriteExt, net::TcpStream, time::timeout};

use super::{
    Proxy,
    destinations::{Choice, Destination},
    head::{self, Head, Login, Request, Sender},
    refusal::{CONNECTED, REPLICA_HEADER, Refusal},
    relay::{Accounts, Relay},
    usage::{CallResult, Reservation, Usage},
};

/// How long a caller waits for a replica that has only just started.
const START_TIME: Duration = Duration::from_secs(3);

/// A caller that may dial, and counts towards the limits.
struct Admitted {
    head: Head,
    destination: Destination,
    shares: [Reservation; 2],
}

/// A caller with a stream.
struct Connected {
    stream: LinkStream,
    early_bytes: Vec<u8>,
    usage: Arc<Usage>,
    _shares: [Reservation; 2],
    /// Keeps the link of a passed-through destination alive. Any other link must end with its last
    /// claim.
    _link: Option<Arc<Link>>,
}

pub async fn serve(proxy: Arc<Proxy>, mut socket: TcpStream, slot: PendingConnection) {
    // Boxed, so that a stream does not carry the memory of its dial for as long as it lasts.
    let connecting = Box::pin(connect(&proxy, &mut socket, slot));
    match connecting.await {
        Ok(Some(connected)) => {
            proxy.totals.requests(CallResult::Connected).inc();
            relay(&proxy, socket, connected).await;
        }
        Ok(None) => {}
        Err(refusal) => {
            proxy.totals.requests(refusal.outcome()).inc();
            if let Ok(caller) = socket.peer_addr() {
                proxy.refusal_log.note(&refusal, caller);
            }
            // The response fits into the socket's buffer, and the write fails only if the caller
            // has gone.
            let _ = socket.write_all(refusal.response().as_bytes()).await;
        }
    }
}

/// None if the caller hangs up without a request, as a TCP probe does.
async fn connect(
    proxy: &Proxy,
    socket: &mut TcpStream,
    slot: PendingConnection,
) -> Result<Option<Connected>, Refusal> {
    let request = tokio::select! {
        biased;
        read = read_request(socket, &proxy.via) => read?,
        () = slot.until_needed() => return Err(Refusal::CrowdedOut),
    };
    let admitted = match request {
        None => return Ok(None),
        Some(Request::Connect(head)) => {
            let admitted = admit(proxy, head).await?;
            // From here on the caller counts only towards its own cluster's streams, so a dial that
            // hangs holds nothing that others need.
            drop(slot);
            admitted
        }
        Some(Request::Ping(login)) => {
            check_password(proxy, login.as_ref())?;
            let _reservation = reserve_in_total(proxy)?;
            drop(slot);
            let Some(head) = answer_pings(proxy, socket).await? else {
                return Ok(None);
            };
            admit(proxy, head).await.map_err(|refusal| match refusal {
                Refusal::NotAllowed(address) => Refusal::LeftToSidecar(address),
                other => other,
            })?
        }
    };
    dial(proxy, admitted).await.map(Some)
}

pub async fn read_request(socket: &mut TcpStream, via: &str) -> Result<Option<Request>, Refusal> {
    let read = timeout(timings().request_read, head::read(socket, via)).await;
    read.map_err(|_| Refusal::TooSlow)?
}

/// Answers a sidecar's first ping and each further one, until it asks for a stream or hangs up.
async fn answer_pings(proxy: &Proxy, socket: &mut TcpStream) -> Result<Option<Head>, Refusal> {
    let id = proxy.replica_id;
    let answer = format!("HTTP/1.1 200 OK\r\n{REPLICA_HEADER}: {id}\r\nContent-Length: 0\r\n\r\n");
    loop {
        let written = timeout(timings().request_read, socket.write_all(answer.as_bytes())).await;
        if !matches!(written, Ok(Ok(()))) {
            return Ok(None);
        }
        match read_request(socket, &proxy.via).await? {
            Some(Request::Ping(_)) => {}
            Some(Request::Connect(head)) => return Ok(Some(head)),
            None => return Ok(None),
        }
    }
}

fn check_password(proxy: &Proxy, login: Option<&Login>) -> Result<(), Refusal> {
    match &proxy.passwords {
        Some(passwords) if !login.is_some_and(|login| passwords.accept(&login.password)) => {
            Err(Refusal::Unauthorized)
        }
        _ => Ok(()),
    }
}

fn reserve_in_total(proxy: &Proxy) -> Result<Reservation, Refusal> {
    let limit = proxy.totals.stream_limit(proxy.fleet.directory.count());
    let reservation = proxy.totals.usage.streams.take_one_within(limit);
    reservation.ok_or_else(|| Refusal::Full {
        whom: "this replica".into(),
        limit,
    })
}

async fn admit(proxy: &Proxy, head: Head) -> Result<Admitted, Refusal> {
    check_password(proxy, head.login.as_ref())?;
    let choice = match (head.sender, &head.login) {
        (Sender::HubByEnvironment, _) => return Err(Refusal::Loop),
        (Sender::HubByProxyUrl, _) => Choice::HubsOwn,
        (Sender::Caller, Some(login)) => Choice::ByUser(&login.user),
        (Sender::Caller, None) => Choice::Usual,
    };
    // With only some of the claims on an address, the wrong route might look like the only one.
    let directory = &proxy.fleet.directory;
    let known = timeout(START_TIME, directory.endpoints.until_known()).await;
    known.map_err(|_| Refusal::Starting)?;
    let destination = proxy.destinations.find(&head.target, choice)?;

    let limit = destination.max_streams;
    let own_share = destination.usage.streams.take_one_within(limit);
    let own_share = own_share.ok_or_else(|| Refusal::Full {
        whom: destination.name.clone(),
        limit,
    })?;
    let total_share = reserve_in_total(proxy)?;
    Ok(Admitted {
        head,
        destination,
        shares: [own_share, total_share],
    })
}

async fn dial(proxy: &Proxy, admitted: Admitted) -> Result<Connected, Refusal> {
    let Admitted {
        head,
        destination,
        shares,
    } = admitted;
    proxy.pass_on_verdicts(&destination);
    let dialled = destination.link.connect().await;
    let stream = dialled.map_err(|error| unreachable(proxy, &destination, error))?;
    if stream
        .socket()
        .is_some_and(|socket| proxy.own_addresses.is_peer_of(socket, head.target.port()))
    {
        return Err(Refusal::OwnAddress(head.target));
    }
    Ok(Connected {
        stream,
        early_bytes: head.early_bytes,
        usage: destination.usage,
        _shares: shares,
        _link: destination.is_passed_through.then_some(destination.link),
    })
}

fn unreachable(proxy: &Proxy, destination: &Destination, error: LinkError) -> Refusal {
    let outcome = CallResult::of(&error);
    for usage in [&destination.usage, &proxy.totals.usage] {
        let is_release = outcome == CallResult::Released;
        let counter = if is_release {
            &usage.released
        } else {
            &usage.refused
        };
        counter.inc();
    }
    // A sidecar that is told this dials by itself, and may have a way that this replica lacks.
    let has_own_fault = proxy.fleet.directory.excuses.present_fault().is_some();
    if has_own_fault || error.outage().reason == Reason::HubFault {
        return Refusal::OwnFault(destination.name.clone());
    }
    Refusal::Unreachable {
        whom: destination.name.clone(),
        outage: error.outage().clone(),
        outcome,
    }
}

async fn relay(proxy: &Proxy, mut socket: TcpStream, mut connected: Connected) {
    if socket.write_all(CONNECTED.as_bytes()).await.is_err() {
        return;
    }
    let cut = connected.stream.cut();
    let accounts = Accounts {
        own: &connected.usage,
        totals: &proxy.totals,
    };
    let mut relay = Relay::new(accounts, std::mem::take(&mut connected.early_bytes));
    let relaying = relay.run(&mut socket, &mut connected.stream, &proxy.drain_deadline);
    // However a stream ends, closing both sockets tells both ends.
    let _ = cut.run_until_cancelled(relaying).await;
    if cut.is_cancelled() {
        connected.usage.released.inc();
        proxy.totals.usage.released.inc();
    }
}
