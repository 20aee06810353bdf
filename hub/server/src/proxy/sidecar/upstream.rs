//! The sidecar's way through the hub, and how it notices a replica that has frozen.
//!
//! The kernel of a frozen replica still accepts connections and bytes, and a working one may take
//! seconds to answer a CONNECT. So each connection begins with a ping, `OPTIONS *`, which a replica
//! answers at once with its ID. The first connection to each replica is kept for further pings
//! while that replica has streams. If one goes unanswered, those streams are cut, and their callers
//! connect again. A ping on a new connection would not do, since the hub's Service may lead it to
//! another replica.

use std::{
    collections::HashMap,
    io,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering::Relaxed},
    },
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::TcpStream,
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::AbortOnDropHandle};

use super::HubProxyUrl;
use crate::proxy::{
    head::Head,
    refusal::{CLUSTER_DOWN_HEADER, MAX_HEAD_BYTES, MAX_HEADERS, PHRASE_PREFIX, REPLICA_HEADER},
};

/// How long a replica may take over a ping, together with the dial before it.
const PING_TIME: Duration = Duration::from_secs(1);
const PING_INTERVAL: Duration = Duration::from_millis(250);
/// How often a hub that does not work is tried. No caller waits for those tries.
const RETRY_INTERVAL: Duration = Duration::from_secs(1);
/// Each dial but the last finds a replica that was not watched yet.
const MAX_DIALS: usize = 16;

pub struct Upstream {
    url: HubProxyUrl,
    is_working: AtomicBool,
    /// By their IDs.
    replicas: Mutex<HashMap<String, Weak<Replica>>>,
}

/// A replica that is pinged until its last stream ends.
struct Replica {
    went_silent: CancellationToken,
    pinging: AbortOnDropHandle<()>,
}

pub struct HubStream {
    pub socket: TcpStream,
    replica: Arc<Replica>,
}

pub enum HubAnswer {
    Stream(HubStream),
    /// With the hub's message.
    ClusterIsDown(String),
    /// With the cause.
    Failed(String),
}

/// The head of one of the hub's responses.
struct Response {
    code: u16,
    message: String,
    replica: String,
    is_cluster_down: bool,
}

impl HubStream {
    /// Cancelled when the stream's replica goes silent.
    pub fn cut(&self) -> CancellationToken {
        self.replica.went_silent.child_token()
    }
}

impl Upstream {
    pub fn new(url: HubProxyUrl) -> Arc<Self> {
        Arc::new(Self {
            url,
            is_working: AtomicBool::new(true),
            replicas: Mutex::default(),
        })
    }

    /// False from a failed ping until one is answered.
    pub fn is_working(&self) -> bool {
        self.is_working.load(Relaxed)
    }

    pub async fn connect(self: &Arc<Self>, head: &Head) -> HubAnswer {
        let mut stream = match self.dial_a_watched_replica().await {
            Ok(stream) => stream,
            Err(error) => {
                self.note_failure(&error);
                return HubAnswer::Failed(error.to_string());
            }
        };
        let user = head.login.as_ref().map(|login| login.user.as_str());
        let request = self.request(&format!("CONNECT {}", head.target), user);
        let cut = stream.cut();
        let answer = cut.run_until_cancelled(exchange(&mut stream.socket, &request));
        match answer.await.unwrap_or_else(|| Err(silence())) {
            Ok(response) if response.code == 200 => HubAnswer::Stream(stream),
            Ok(response) if response.is_cluster_down => HubAnswer::ClusterIsDown(response.message),
            Ok(response) => HubAnswer::Failed(response.message),
            Err(error) => HubAnswer::Failed(error.to_string()),
        }
    }

    async fn dial_a_watched_replica(self: &Arc<Self>) -> io::Result<HubStream> {
        let mut newly_watched = Vec::new();
        for _ in 0..MAX_DIALS {
            let (socket, id) = self.dial().await?;
            let mut replicas = self.replicas.lock();
            let known = replicas.get(&id).and_then(Weak::upgrade);
            if let Some(replica) = known.filter(|replica| !replica.pinging.is_finished()) {
                return Ok(HubStream { socket, replica });
            }
            let went_silent = CancellationToken::new();
            let pinging = self.clone().keep_pinging(socket, went_silent.clone());
            let replica = Arc::new(Replica {
                went_silent,
                pinging: AbortOnDropHandle::new(tokio::spawn(pinging)),
            });
            replicas.retain(|_, replica| replica.strong_count() > 0);
            replicas.insert(id, Arc::downgrade(&replica));
            newly_watched.push(replica);
        }
        Err(io::Error::other("no replica answered twice"))
    }

    /// Returns a connection whose first ping has been answered, and the ID of its replica.
    async fn dial(&self) -> io::Result<(TcpStream, String)> {
        let address = &self.url.address;
        let dialling = async {
            let mut socket = TcpStream::connect((address.host(), address.port())).await?;
            socket.set_nodelay(true)?;
            let id = self.ping(&mut socket).await?;
            Ok((socket, id))
        };
        timeout(PING_TIME, dialling).await.map_err(|_| silence())?
    }

    async fn ping(&self, socket: &mut TcpStream) -> io::Result<String> {
        let response = exchange(socket, &self.request("OPTIONS *", None)).await?;
        if response.code != 200 {
            return Err(io::Error::other(response.message));
        }
        Ok(response.replica)
    }

    /// A replica that closes this connection either closes its streams too, or still serves them.
    /// So only silence cuts them.
    async fn keep_pinging(self: Arc<Self>, mut socket: TcpStream, went_silent: CancellationToken) {
        loop {
            sleep(PING_INTERVAL).await;
            match timeout(PING_TIME, self.ping(&mut socket)).await {
                Ok(Ok(_)) => {}
                Ok(Err(_)) => return,
                Err(_) => break,
            }
        }
        // First, so that the callers who are cut do not ask the hub again.
        self.note_failure(&silence());
        went_silent.cancel();
    }

    fn note_failure(self: &Arc<Self>, error: &io::Error) {
        if !self.is_working.swap(false, Relaxed) {
            return;
        }
        let hub = &self.url.address;
        tracing::warn!(%hub, %error, "cannot use the hub; dialling clusters directly");
        let upstream = self.clone();
        tokio::spawn(async move {
            sleep(RETRY_INTERVAL).await;
            while upstream.dial().await.is_err() {
                sleep(RETRY_INTERVAL).await;
            }
            upstream.is_working.store(true, Relaxed);
            tracing::info!(hub = %upstream.url.address, "the hub is back");
        });
    }

    fn request(&self, method_and_target: &str, callers_user: Option<&str>) -> String {
        let authorization = self.url.authorization(callers_user);
        format!("{method_and_target} HTTP/1.1\r\nProxy-Authorization: {authorization}\r\n\r\n")
    }
}

fn silence() -> io::Error {
    io::Error::other(format!("the hub gave no answer within {PING_TIME:?}"))
}

/// Sends a request, and reads the head of its response and nothing after that. What follows belongs
/// to the caller.
async fn exchange(socket: &mut TcpStream, request: &str) -> io::Result<Response> {
    socket.write_all(request.as_bytes()).await?;
    let mut received = Vec::new();
    let mut peeked = [0; 512];
    while received.len() < MAX_HEAD_BYTES {
        let length = socket.peek(&mut peeked).await?;
        if length == 0 {
            return Err(io::Error::other("the hub closed the connection"));
        }
        let before = received.len();
        received.extend(&peeked[..length]);
        let parsed = parse(&received)?;
        let of_the_head = parsed.as_ref().map_or(length, |(_, end)| end - before);
        socket.read_exact(&mut peeked[..of_the_head]).await?;
        if let Some((response, _)) = parsed {
            return Ok(response);
        }
    }
    Err(io::Error::other("the hub's answer is too long"))
}

/// Returns the response and the length of its head, or none if that is not complete yet.
fn parse(received: &[u8]) -> io::Result<Option<(Response, usize)>> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut head = httparse::Response::new(&mut headers);
    let httparse::Status::Complete(length) = head.parse(received).map_err(io::Error::other)? else {
        return Ok(None);
    };
    let header = |name: &str| {
        let mut all = head.headers.iter();
        let found = all.find(|header| header.name.eq_ignore_ascii_case(name))?;
        Some(String::from_utf8_lossy(found.value).into_owned())
    };
    let phrase = head.reason.unwrap_or_default();
    let response = Response {
        code: head.code.unwrap_or_default(),
        // The sidecar's own refusal puts the prefix back.
        message: phrase.trim_start_matches(PHRASE_PREFIX).to_owned(),
        replica: header(REPLICA_HEADER).unwrap_or_default(),
        is_cluster_down: header(CLUSTER_DOWN_HEADER).is_some(),
    };
    Ok(Some((response, length)))
}
