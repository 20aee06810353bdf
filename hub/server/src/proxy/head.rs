//! Reads a caller's CONNECT request, or a sidecar's ping.

use base64::{Engine, engine::general_purpose::STANDARD};
use cluster_tracker::Address;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::refusal::{MAX_HEAD_BYTES, MAX_HEADERS, Refusal};

pub enum Request {
    Connect(Head),
    /// `OPTIONS *`, by which a sidecar checks that this replica is alive.
    Ping(Option<Login>),
}

pub struct Head {
    pub target: Address,
    pub login: Option<Login>,
    pub sender: Sender,
    /// What the caller sent after its request, without waiting for the answer.
    pub early_bytes: Vec<u8>,
}

pub struct Login {
    pub user: String,
    pub password: Vec<u8>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Sender {
    Caller,
    /// The caller is a replica of this hub, because a cluster's `proxy-url` names the hub.
    HubByProxyUrl,
    /// The caller is a replica of this hub, because its own `HTTPS_PROXY` names the hub.
    HubByEnvironment,
}

/// `via` is the name by which the hub marks its own dials. Returns none if the caller hangs up
/// first.
pub async fn read(
    socket: &mut (impl AsyncRead + Unpin),
    via: &str,
) -> Result<Option<Request>, Refusal> {
    let mut received = Vec::with_capacity(512);
    loop {
        let room = MAX_HEAD_BYTES - received.len();
        if room == 0 {
            return Err(Refusal::TooLarge);
        }
        match (&mut *socket)
            .take(room as u64)
            .read_buf(&mut received)
            .await
        {
            Ok(0) | Err(_) => return Ok(None),
            Ok(_) => {}
        }
        if let Some(request) = parse(&received, via)? {
            return Ok(Some(request));
        }
    }
}

/// Returns none if the request is not complete yet.
fn parse(received: &[u8], via: &str) -> Result<Option<Request>, Refusal> {
    let mut headers = [httparse::EMPTY_HEADER; MAX_HEADERS];
    let mut request = httparse::Request::new(&mut headers);
    let length = match request.parse(received) {
        Ok(httparse::Status::Complete(length)) => length,
        Ok(httparse::Status::Partial) => return Ok(None),
        Err(httparse::Error::TooManyHeaders) => return Err(Refusal::TooLarge),
        Err(_) => {
            return Err(Refusal::Malformed(
                "the proxy speaks plain HTTP/1.1; use http://",
            ));
        }
    };
    let mut given_login = None;
    let mut marked_sender = None;
    for header in &*request.headers {
        let value = String::from_utf8_lossy(header.value);
        if header.name.eq_ignore_ascii_case("proxy-authorization") {
            given_login = login(&value);
        } else if header.name.eq_ignore_ascii_case("via") {
            let marked = value.split(',').find_map(|hop| sender(hop, via));
            marked_sender = marked.or(marked_sender);
        }
    }
    match (request.method, request.path) {
        (Some("OPTIONS"), Some("*")) => Ok(Some(Request::Ping(given_login))),
        (Some("CONNECT"), path) => {
            let target = path.and_then(|path| path.parse().ok());
            Ok(Some(Request::Connect(Head {
                target: target.ok_or(Refusal::Malformed("CONNECT needs HOST:PORT"))?,
                login: given_login,
                sender: marked_sender.unwrap_or(Sender::Caller),
                early_bytes: received[length..].to_vec(),
            })))
        }
        _ => Err(Refusal::NotConnect),
    }
}

fn login(authorization: &str) -> Option<Login> {
    let (scheme, encoded) = authorization.trim().split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("basic") {
        return None;
    }
    let decoded = STANDARD.decode(encoded.trim()).ok()?;
    let colon = decoded.iter().position(|byte| *byte == b':')?;
    Some(Login {
        user: String::from_utf8_lossy(&decoded[..colon]).into_owned(),
        password: decoded[colon + 1..].to_vec(),
    })
}

fn sender(hop: &str, via: &str) -> Option<Sender> {
    match hop.trim().strip_prefix("1.1 ")?.strip_prefix(via)? {
        " (proxy-url)" => Some(Sender::HubByProxyUrl),
        " (environment)" => Some(Sender::HubByEnvironment),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn head(text: &str) -> Head {
        match parse(text.as_bytes(), "hub").unwrap().unwrap() {
            Request::Connect(head) => head,
            Request::Ping(_) => panic!("{text:?} was read as a ping"),
        }
    }

    #[test]
    fn a_request_as_people_type_it_is_read() {
        let head = head("CONNECT A.test:1 HTTP/1.0\nproxy-AUTHORIZATION: basic  dTpwOnE=\n\nhello");
        assert_eq!(head.target, Address::new("a.test", 1));
        let login = head.login.unwrap();
        assert_eq!(
            (login.user.as_str(), &login.password[..]),
            ("u", &b"p:q"[..])
        );
        assert_eq!(head.early_bytes, b"hello");
    }

    #[test]
    fn only_this_hubs_own_mark_is_recognised() {
        let sender =
            |via: &str| head(&format!("CONNECT a:1 HTTP/1.1\r\nVia: {via}\r\n\r\n")).sender;
        assert_eq!(sender("1.1 hub (proxy-url)"), Sender::HubByProxyUrl);
        assert_eq!(
            sender("1.1 hub (environment), 1.1 squid"),
            Sender::HubByEnvironment
        );
        assert_eq!(sender("1.1 hub-2 (environment)"), Sender::Caller);
    }

    #[tokio::test]
    async fn a_request_without_an_end_is_refused_at_the_limit() {
        let mut endless = b"CONNECT a:1 HTTP/1.1\r\nA: ".chain(tokio::io::repeat(b'a'));
        assert!(matches!(
            read(&mut endless, "hub").await,
            Err(Refusal::TooLarge)
        ));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: proptest::test_runner::RngSeed::Fixed(14),
            failure_persistence: None,
            ..ProptestConfig::default()
        })]

        #[test]
        fn every_start_of_a_request_waits_for_the_rest(
            host in "[a-z]{1,20}",
            value in "[ -~]{0,40}",
        ) {
            let request = format!("CONNECT {host}:443 HTTP/1.1\r\nVia: {value}\r\n\r\n");
            for length in 0..request.len() {
                prop_assert!(parse(&request.as_bytes()[..length], "hub").unwrap().is_none());
            }
            prop_assert_eq!(head(&request).target, Address::new(&host, 443));
        }
    }
}
