//! A TCP proxy that misbehaves on demand. Many can front one server to make a fleet.

use std::{
    io,
    net::SocketAddr,
    sync::{
        Arc, LazyLock,
        atomic::{AtomicUsize, Ordering::SeqCst},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpSocket, TcpStream,
        tcp::{ReadHalf, WriteHalf},
    },
    runtime::Runtime,
    sync::{Notify, mpsc, watch},
    task::JoinSet,
    time::{Instant, sleep, sleep_until, timeout},
};
use tokio_util::task::AbortOnDropHandle;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    None,
    /// Nothing gets through. Open connections stall until it ends; new ones never come to life.
    BlackHole,
    /// Open connections are reset, and the port is closed.
    Refuse,
    /// Added to each direction.
    Delay(Duration),
    /// Bytes a second, for each connection and direction.
    Throttle(usize),
    /// A new connection is closed once it has carried no bytes for this long, as by a balancer.
    IdleTimeout(Duration),
}

#[derive(Clone, Copy)]
struct Mode {
    fault: Fault,
    target: SocketAddr,
    /// Connections numbered below these are silent for good, or reset.
    silent_below: usize,
    reset_below: usize,
}

#[derive(Default)]
struct Counts {
    dials: Mutex<Vec<Instant>>,
    open: AtomicUsize,
    bytes: AtomicUsize,
}

pub struct Proxy {
    pub address: SocketAddr,
    mode: watch::Sender<Mode>,
    counts: Arc<Counts>,
    _task: AbortOnDropHandle<()>,
}

fn bind(address: SocketAddr) -> TcpSocket {
    let socket = TcpSocket::new_v4().unwrap();
    socket
        .set_reuseaddr(true)
        .and_then(|()| socket.bind(address))
        .unwrap();
    socket
}

impl Proxy {
    /// It also answers an HTTP CONNECT or a SOCKS5 handshake for `user:p@ss`, and then leads to
    /// `target` all the same.
    pub fn to(target: SocketAddr) -> Self {
        // On threads of their own, so that a busy test does not look like a dead network.
        static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());
        let _entered = RUNTIME.enter();
        let listen = || std::net::TcpListener::bind(("127.0.0.1", crate::ports::free_port())).ok();
        let first = std::iter::repeat_with(listen).flatten().next().unwrap();
        first.set_nonblocking(true).unwrap();
        let address = first.local_addr().unwrap();
        let counts = Arc::new(Counts::default());
        let (mode, mut modes) = watch::channel(Mode {
            fault: Fault::None,
            target,
            silent_below: 0,
            reset_below: 0,
        });
        let shared = counts.clone();
        let mut listener = tokio::net::TcpListener::from_std(first).unwrap();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            let template = modes.clone();
            loop {
                tokio::select! {
                    biased;
                    () = reach(&mut modes, |mode| mode.fault == Fault::Refuse) => {}
                    Some(_) = connections.join_next() => continue,
                    accepted = listener.accept() => {
                        let (client, _) = accepted.unwrap();
                        let mut dials = shared.dials.lock();
                        let number = dials.len();
                        connections.spawn(serve(client, number, template.clone(), shared.clone()));
                        dials.push(Instant::now());
                        continue;
                    }
                }
                drop(listener);
                reach(&mut modes, |mode| mode.fault != Fault::Refuse).await;
                listener = bind(address).listen(128).unwrap();
            }
        });
        Self {
            address,
            mode,
            counts,
            _task: AbortOnDropHandle::new(task),
        }
    }

    pub fn url(&self) -> String {
        format!("https://{}", self.address)
    }

    /// What a CONNECT names for a kubeconfig from [`crate::Kubeconfig::for_go`].
    pub fn target(&self) -> String {
        format!("localhost:{}", self.address.port())
    }

    pub fn set(&self, fault: Fault) {
        self.mode.send_modify(|mode| mode.fault = fault);
    }

    /// The open connections go silent for good, as when a NAT forgets them. New ones work.
    pub fn silence_open_connections(&self) {
        self.mode
            .send_modify(|mode| mode.silent_below = self.counts.dials.lock().len());
    }

    pub fn reset_open_connections(&self) {
        self.mode
            .send_modify(|mode| mode.reset_below = self.counts.dials.lock().len());
    }

    /// As a load balancer does when a server drains: open connections stay where they are.
    pub fn send_new_connections_to(&self, target: SocketAddr) {
        self.mode.send_modify(|mode| mode.target = target);
    }

    pub fn retarget(&self, target: SocketAddr) {
        self.send_new_connections_to(target);
        self.reset_open_connections();
    }

    /// When each connection was accepted.
    pub fn dials(&self) -> Vec<Instant> {
        self.counts.dials.lock().clone()
    }

    pub fn open_connections(&self) -> usize {
        self.counts.open.load(SeqCst)
    }

    /// In both directions, without TCP and IP headers.
    pub fn bytes(&self) -> usize {
        self.counts.bytes.load(SeqCst)
    }
}

async fn reach(modes: &mut watch::Receiver<Mode>, wanted: impl Fn(&Mode) -> bool) {
    if modes.wait_for(wanted).await.is_err() {
        std::future::pending().await
    }
}

async fn serve(
    mut client: TcpStream,
    number: usize,
    mut modes: watch::Receiver<Mode>,
    counts: Arc<Counts>,
) {
    counts.open.fetch_add(1, SeqCst);
    let mode = *modes.borrow();
    let flow = modes.clone();
    let moved = Notify::new();
    let count = |bytes: usize| {
        counts.bytes.fetch_add(bytes, SeqCst);
        moved.notify_one();
    };
    let idle = async {
        let Fault::IdleTimeout(limit) = mode.fault else {
            return std::future::pending().await;
        };
        while timeout(limit, moved.notified()).await.is_ok() {}
    };
    let relay = async {
        if mode.fault == Fault::BlackHole {
            return tokio::io::copy(&mut client, &mut tokio::io::sink())
                .await
                .map(drop);
        }
        answer_tunnel_request(&mut client).await?;
        let mut server = TcpStream::connect(mode.target).await?;
        client.set_nodelay(true).and(server.set_nodelay(true))?;
        let (from_client, to_client) = client.split();
        let (from_server, to_server) = server.split();
        tokio::select! {
            ended = pump(from_client, to_server, number, flow.clone(), &count, false) => ended,
            ended = pump(from_server, to_client, number, flow, &count, true) => ended,
        }
    };
    tokio::select! {
        _ = relay => {}
        () = idle => {}
        () = reach(&mut modes, |mode| mode.fault == Fault::Refuse || number < mode.reset_below) => {
            let _ = socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO));
        }
    }
    counts.open.fetch_sub(1, SeqCst);
}

/// Copies one direction. The server's close, like its data, is held back by a fault; the client's
/// ends it all.
async fn pump(
    from: ReadHalf<'_>,
    mut to: WriteHalf<'_>,
    number: usize,
    mut modes: watch::Receiver<Mode>,
    count: impl Fn(usize),
    holds_close: bool,
) -> io::Result<()> {
    let (sender, mut in_flight) = mpsc::channel::<(Instant, Vec<u8>)>(256);
    let read = async {
        loop {
            from.readable().await?;
            let mut chunk = Vec::with_capacity(16 << 10);
            let closed = match from.try_read_buf(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => continue,
                read => read.unwrap_or(0) == 0,
            };
            chunk.shrink_to_fit();
            let _ = sender.send((Instant::now(), chunk)).await;
            if closed {
                return if holds_close {
                    std::future::pending().await
                } else {
                    Ok(())
                };
            }
        }
    };
    let write = async {
        while let Some((read_at, chunk)) = in_flight.recv().await {
            reach(&mut modes, |mode| {
                mode.fault != Fault::BlackHole && number >= mode.silent_below
            })
            .await;
            let fault = modes.borrow().fault;
            match fault {
                _ if chunk.is_empty() => break,
                Fault::Delay(delay) => sleep_until(read_at + delay).await,
                Fault::Throttle(rate) => {
                    sleep(Duration::from_secs_f64(chunk.len() as f64 / rate as f64)).await
                }
                _ => {}
            }
            count(chunk.len());
            to.write_all(&chunk).await?;
        }
        Ok(())
    };
    tokio::select! { ended = read => ended, ended = write => ended }
}

async fn answer_tunnel_request(client: &mut TcpStream) -> io::Result<()> {
    let mut buffer = vec![0; 1024];
    client.peek(&mut buffer[..1]).await?;
    let steps: &[(&[u8], &[u8])] = match buffer[0] {
        b'C' => &[(b"Basic dXNlcjpwQHNz", b"HTTP/1.1 200 OK\r\n\r\n")],
        5 => &[
            (&[2], &[5, 2]),
            (b"\x04user\x04p@ss", &[1, 0]),
            (&[5, 1], &[5, 0, 0, 1, 127, 0, 0, 1, 0, 0]),
        ],
        _ => &[],
    };
    for (expected, answer) in steps {
        let length = client.read(&mut buffer).await?;
        if !buffer[..length]
            .windows(expected.len())
            .any(|window| window == *expected)
        {
            client
                .write_all(b"HTTP/1.1 407 Proxy Authentication Required\r\n\r\n")
                .await?;
            return Err(io::ErrorKind::PermissionDenied.into());
        }
        client.write_all(answer).await?;
    }
    Ok(())
}
