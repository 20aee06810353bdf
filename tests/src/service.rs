//! Stands in for a Kubernetes Service: one address, whose new connections go to the chosen replica.

use std::{net::SocketAddr, sync::Arc};

use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpStream};
use tokio_util::task::AbortOnDropHandle;

pub struct Service {
    pub address: SocketAddr,
    replica: Arc<Mutex<SocketAddr>>,
    _task: AbortOnDropHandle<()>,
}

impl Service {
    pub async fn to(replica: SocketAddr) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let address = listener.local_addr().unwrap();
        let replica = Arc::new(Mutex::new(replica));
        let chosen = replica.clone();
        let task = tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let replica = *chosen.lock();
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(replica).await?;
                    tokio::io::copy_bidirectional(&mut near, &mut far).await
                });
            }
        });
        Self {
            address,
            replica,
            _task: AbortOnDropHandle::new(task),
        }
    }

    /// Open connections stay where they are.
    pub fn switch_to(&self, replica: SocketAddr) {
        *self.replica.lock() = replica;
    }
}
