//! Makes some watches of a real API server fall behind the others, as they do when it is busy.

use std::net::SocketAddr;

use futures::StreamExt;
use tokio::sync::watch;

use crate::front::{Front, Request, answer_of, connect, pieces_of};

/// Chooses watches by their URL.
type Choice = fn(&str) -> bool;

/// Passes every request on as the user `hub`.
pub struct LaggingFront {
    pub address: SocketAddr,
    held: watch::Sender<Choice>,
    _front: Front,
}

impl LaggingFront {
    pub async fn to(server: SocketAddr) -> Self {
        let sender = connect(server, "hub").await;
        let (held, choice) = watch::channel::<Choice>(|_| false);
        let front = Front::start(move |request: Request| {
            let mut sender = sender.clone();
            let choice = choice.clone();
            async move {
                let url = request.uri().to_string();
                let (head, body) = sender.send_request(request).await?.into_parts();
                let pieces = pieces_of(body).then(move |piece| {
                    let passing = until_it_may_pass(url.clone(), choice.clone());
                    async move {
                        passing.await;
                        piece
                    }
                });
                Ok(answer_of(head.status, head.headers, pieces))
            }
        })
        .await;
        Self {
            address: front.address,
            held,
            _front: front,
        }
    }

    /// Keeps back the events of the chosen watches, and lets those of all others go.
    pub fn hold(&self, choice: Choice) {
        self.held.send_replace(choice);
    }

    pub fn release(&self) {
        self.hold(|_| false);
    }
}

async fn until_it_may_pass(url: String, mut choice: watch::Receiver<Choice>) {
    if url.contains("watch=true") {
        // It fails only when the front has gone.
        let _ = choice.wait_for(|is_held| !is_held(&url)).await;
    }
}
