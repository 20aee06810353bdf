//! Receives the hub's notifications.

use std::{convert::Infallible, sync::Arc};

use http_body_util::BodyExt;
use hyper::{body::Incoming, server::conn::http1, service::service_fn};
use hyper_util::rt::TokioIo;
use parking_lot::Mutex;
use serde_json::Value;
use tokio::{net::TcpListener, task::JoinSet};
use tokio_util::task::AbortOnDropHandle;

use crate::{process::Scratch, until};

/// The part of its URL that no log may show.
pub const SECRET: &str = "hook-secret";

pub struct Webhook {
    pub url: String,
    folder: Scratch,
    state: Arc<Mutex<State>>,
    _task: AbortOnDropHandle<()>,
}

#[derive(Clone, Copy, Default)]
pub enum Mood {
    #[default]
    Takes,
    Fails,
    Hangs,
}

#[derive(Default)]
struct State {
    mood: Mood,
    tries: usize,
    taken: Vec<Value>,
}

async fn answer(
    state: Arc<Mutex<State>>,
    request: http::Request<Incoming>,
) -> Result<http::Response<String>, Infallible> {
    let body = request.into_body().collect().await.unwrap().to_bytes();
    let mood = state.lock().mood;
    state.lock().tries += 1;
    let mut response = http::Response::default();
    match mood {
        Mood::Takes => state
            .lock()
            .taken
            .push(serde_json::from_slice(&body).unwrap()),
        Mood::Fails => *response.status_mut() = http::StatusCode::SERVICE_UNAVAILABLE,
        Mood::Hangs => std::future::pending().await,
    }
    Ok(response)
}

impl Webhook {
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}/{SECRET}", listener.local_addr().unwrap());
        let state = Arc::<Mutex<State>>::default();
        let shared = state.clone();
        let task = tokio::spawn(async move {
            let mut connections = JoinSet::new();
            while let Ok((stream, _)) = listener.accept().await {
                let state = shared.clone();
                let service = service_fn(move |request| answer(state.clone(), request));
                connections
                    .spawn(http1::Builder::new().serve_connection(TokioIo::new(stream), service));
            }
        });
        Self {
            url,
            folder: Scratch::default(),
            state,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// The flag that has a hub post here.
    pub fn flag(&self) -> String {
        let file = self.folder.path("url");
        if !std::fs::exists(&file).unwrap() {
            self.folder.write("url", format!("{}\n", self.url));
        }
        format!("--notify-url-file={file}")
    }

    pub fn set(&self, mood: Mood) {
        self.state.lock().mood = mood;
    }

    /// How many messages have arrived, taken or not.
    pub fn tries(&self) -> usize {
        self.state.lock().tries
    }

    pub fn messages(&self) -> Vec<Value> {
        self.state.lock().taken.clone()
    }

    /// Waits until at least this many have been taken, and gives the text of each.
    pub async fn texts(&self, count: usize) -> Vec<String> {
        let messages = until(async || self.messages(), |all| all.len() >= count).await;
        let text = |message: &Value| message["text"].as_str().unwrap().to_owned();
        messages.iter().map(text).collect()
    }
}
