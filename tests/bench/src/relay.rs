//! What the proxy costs, beside squid and tinyproxy: latency, CPU and memory.
//!
//! The targets are held against squid, or against tinyproxy where only that is installed.
//! The far end is an echo server, since an API server's own time would hide the proxy's.

use std::{net::SocketAddr, path::Path, process::Command};

use futures::future::join_all;
use testbed::{
    Caller, Hub,
    ports::free_port,
    process::{Process, Scratch},
    tools, until,
};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    contender::OURS,
    fleet::{self, cpu_seconds, mebibytes},
    report::{Report, percentile},
};

const IDLE_STREAMS: usize = 10_000;
/// The contenders take turns, so that a slow moment of the machine falls on all of them.
const ROUNDS: usize = 100;
const REQUESTS_IN_A_ROUND: usize = 400;
const DIALS_IN_A_ROUND: usize = 15;
const REFUSALS: usize = 20_000;
const DOWNLOADS_AT_ONCE: usize = 4;
const MIB_IN_A_DOWNLOAD: usize = 16;
/// As a stream's first byte, it asks for a download. Any other is echoed.
const DOWNLOAD: u8 = b'D';

struct Contender<'a> {
    name: &'static str,
    caller: Caller,
    process: &'a Process,
}

pub async fn run(binary: &Path, report: &mut Report) {
    let (origin, _serving) = start_origin().await;
    let folder = Scratch::default();
    let peers = [start_squid(&folder).await, start_tinyproxy(&folder).await];
    let peers: Vec<Peer> = peers.into_iter().flatten().collect();
    assert!(
        !peers.is_empty(),
        "this scenario needs squid or tinyproxy on PATH"
    );
    let hub = start_hub(binary, origin).await;
    let mut contenders = vec![Contender {
        name: OURS,
        caller: hub.caller().await,
        process: &hub.process,
    }];
    contenders.extend(peers.iter().map(|peer| Contender {
        name: peer.name,
        caller: peer.caller.clone(),
        process: &peer.process,
    }));
    latency(&contenders, origin, report).await;
    throughput(&contenders, origin, report).await;
    refusals(&contenders[0], report).await;
    idle_streams(&start_hub(binary, origin).await, origin, report).await;
}

/// The origin is registered, so its streams are checked as a cluster's are.
async fn start_hub(binary: &Path, origin: SocketAddr) -> Hub {
    let kubeconfig = fleet::kubeconfig([format!("https://{origin}")]);
    let limit = format!("--proxy-max-cluster-streams={IDLE_STREAMS}");
    Hub::start(
        binary,
        &kubeconfig,
        &["--standalone", "--proxy-listen=127.0.0.1:0", &limit],
        &[],
    )
    .await
}

async fn start_origin() -> (SocketAddr, AbortOnDropHandle<()>) {
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let address = listener.local_addr().unwrap();
    let serving = tokio::spawn(async move {
        while let Ok((socket, _)) = listener.accept().await {
            tokio::spawn(answer(socket));
        }
    });
    (address, AbortOnDropHandle::new(serving))
}

async fn answer(mut socket: TcpStream) -> std::io::Result<()> {
    socket.set_nodelay(true)?;
    let mut first = [0];
    socket.peek(&mut first).await?;
    if first != [DOWNLOAD] {
        let (mut reader, mut writer) = socket.split();
        return tokio::io::copy(&mut reader, &mut writer).await.map(drop);
    }
    socket.read_u8().await?;
    let mebibyte = vec![0; 1 << 20];
    for _ in 0..MIB_IN_A_DOWNLOAD {
        socket.write_all(&mebibyte).await?;
    }
    Ok(())
}

struct Peer {
    name: &'static str,
    caller: Caller,
    process: Process,
}

/// None if it is not installed. `config` is handed the address to listen on.
async fn start_peer(
    name: &'static str,
    args: [&str; 2],
    folder: &Scratch,
    config: impl FnOnce(SocketAddr) -> String,
) -> Option<Peer> {
    let mut command = Command::new(tools::on_path(name)?);
    let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
    command.args(args).arg(folder.write(name, config(address)));
    let process = Process::spawn(&mut command, folder.path(&format!("{name}.log")));
    until(
        async || TcpStream::connect(address).await.is_ok(),
        |listens| *listens,
    )
    .await;
    Some(Peer {
        name,
        caller: Caller::of(address),
        process,
    })
}

/// With no log, cache or helper, and with large reads.
async fn start_squid(folder: &Scratch) -> Option<Peer> {
    let config = |address| {
        format!(
            "http_port {address}\nhttp_access allow localhost\naccess_log none\ncache deny all\n\
             cache_log /dev/null\npid_filename none\npinger_enable off\nnetdb_filename none\n\
             visible_hostname localhost\ndns_nameservers 127.0.0.1\nread_ahead_gap 1 MB\n"
        )
    };
    start_peer("squid", ["-N", "-f"], folder, config).await
}

async fn start_tinyproxy(folder: &Scratch) -> Option<Peer> {
    let config = |address: SocketAddr| {
        format!(
            "Listen {}\nPort {}\nLogLevel Critical\nMaxClients 1000\nTimeout 600\n",
            address.ip(),
            address.port()
        )
    };
    start_peer("tinyproxy", ["-d", "-c"], folder, config).await
}

/// None dials the origin directly.
async fn dial(caller: Option<&Caller>, origin: SocketAddr) -> TcpStream {
    let socket = match caller {
        Some(caller) => caller.tunnel(&origin.to_string()).await.unwrap(),
        None => TcpStream::connect(origin).await.unwrap(),
    };
    socket.set_nodelay(true).unwrap();
    socket
}

async fn round_trip(socket: &mut TcpStream) {
    let mut message = [b'e'; 512];
    socket.write_all(&message).await.unwrap();
    socket.read_exact(&mut message).await.unwrap();
}

/// In microseconds.
#[derive(Default)]
struct Latencies {
    requests: Vec<f64>,
    first_requests: Vec<f64>,
}

impl Latencies {
    async fn add_round(&mut self, caller: Option<&Caller>, origin: SocketAddr) {
        let mut socket = dial(caller, origin).await;
        for _ in 0..REQUESTS_IN_A_ROUND {
            let started = std::time::Instant::now();
            round_trip(&mut socket).await;
            self.requests.push(started.elapsed().as_secs_f64() * 1e6);
        }
        for _ in 0..DIALS_IN_A_ROUND {
            let started = std::time::Instant::now();
            round_trip(&mut dial(caller, origin).await).await;
            self.first_requests
                .push(started.elapsed().as_secs_f64() * 1e6);
        }
    }
}

async fn latency(contenders: &[Contender<'_>], origin: SocketAddr, report: &mut Report) {
    let mut direct = Latencies::default();
    let mut proxied: Vec<Latencies> = contenders.iter().map(|_| Latencies::default()).collect();
    for _ in 0..ROUNDS {
        direct.add_round(None, origin).await;
        for (contender, latencies) in contenders.iter().zip(&mut proxied) {
            latencies.add_round(Some(&contender.caller), origin).await;
        }
    }
    let mut compare = |measure: &str, samples: fn(&Latencies) -> &Vec<f64>| {
        let median = |latencies: &Latencies| percentile(samples(latencies).clone(), 50);
        let names = contenders.iter().map(|contender| contender.name);
        let added: Vec<(&str, f64)> = names
            .zip(
                proxied
                    .iter()
                    .map(|through| median(through) - median(&direct)),
            )
            .collect();
        let [(_, ours), (peer, theirs)] = [added[0], added[1]];
        let target = format!("no more than {peer}");
        report.compare(measure, &added, "µs", Some((&target, ours <= theirs)));
    };
    compare("median latency added to a request", |latencies| {
        &latencies.requests
    });
    compare("the same on a new connection", |latencies| {
        &latencies.first_requests
    });
}

async fn download(caller: &Caller, origin: SocketAddr) {
    let mut socket = dial(Some(caller), origin).await;
    socket.write_u8(DOWNLOAD).await.unwrap();
    let mut mebibyte = vec![0; 1 << 20];
    for _ in 0..MIB_IN_A_DOWNLOAD {
        socket.read_exact(&mut mebibyte).await.unwrap();
    }
}

async fn throughput(contenders: &[Contender<'_>], origin: SocketAddr, report: &mut Report) {
    let before: Vec<f64> = contenders
        .iter()
        .map(|one| cpu_seconds(one.process))
        .collect();
    for _ in 0..ROUNDS {
        for contender in contenders {
            join_all((0..DOWNLOADS_AT_ONCE).map(|_| download(&contender.caller, origin))).await;
        }
    }
    let moved = (ROUNDS * DOWNLOADS_AT_ONCE * MIB_IN_A_DOWNLOAD) as f64;
    let rate =
        |(one, before): (&Contender, f64)| (one.name, moved / (cpu_seconds(one.process) - before));
    let rates: Vec<(&str, f64)> = contenders.iter().zip(before).map(rate).collect();
    let is_most = rates.iter().all(|(_, theirs)| rates[0].1 >= *theirs);
    report.compare(
        "moved for each CPU second",
        &rates,
        "MiB",
        Some(("no less than any peer", is_most)),
    );
}

async fn refusals(hub: &Contender<'_>, report: &mut Report) {
    let before = cpu_seconds(hub.process);
    let flood = async |_| {
        for _ in 0..REFUSALS / 8 {
            assert!(hub.caller.refusal("127.0.0.1:1").await.contains(" 403 "));
        }
    };
    join_all((0..8).map(flood)).await;
    let each = (cpu_seconds(hub.process) - before) / REFUSALS as f64;
    report.one(
        "CPU for a refusal, its connection included",
        each * 1e6,
        "µs",
        None,
    );
}

async fn idle_streams(hub: &Hub, origin: SocketAddr, report: &mut Report) {
    let caller = hub.caller().await;
    let limit = hub.metric("clusterhub_proxy_stream_limit", "").await as usize;
    let count = IDLE_STREAMS.min(limit);
    if count < IDLE_STREAMS {
        eprintln!("    the limit on open files allows only {count} of {IDLE_STREAMS} streams");
    }
    let before = mebibytes(&hub.process, "VmRSS");
    let mut streams = Vec::new();
    for _ in 0..count {
        let mut socket = dial(Some(&caller), origin).await;
        round_trip(&mut socket).await;
        streams.push(socket);
    }
    let percent = fleet::idle_percent(&hub.process, 15.0).await;
    let each = (mebibytes(&hub.process, "VmRSS") - before) * 1024.0 / count as f64;
    for socket in &mut streams {
        round_trip(socket).await;
    }
    report.one(
        &format!("memory for each of {count} idle streams"),
        each,
        "KiB",
        Some(("under 16 KiB", each < 16.0)),
    );
    report.one("CPU for all of them", percent, "% of a core", None);
}
