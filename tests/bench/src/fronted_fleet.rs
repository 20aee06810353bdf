//! Thousands of clusters of 10 nodes, played by one real server behind caching fronts.

use testbed::{ApiServer, front::Front};

use crate::{caching_front, fleet, outside::Outside};

/// Linux searches ever longer for a free port as connections to one address pile up. A real fleet
/// has an address for each cluster.
const FRONTS: usize = 20;
const NODES_EACH: usize = 10;

pub struct FrontedFleet {
    pub size: usize,
    /// A fault proxy for each cluster would need more open files than a process gets.
    fronts: Vec<Front>,
    _server: ApiServer,
    _threads: Outside,
}

impl FrontedFleet {
    pub async fn new(size: usize) -> Self {
        let server = fleet::server_with(NODES_EACH, &[caching_front::SERVER_FLAG]).await;
        let threads = Outside::new();
        let mut fronts = Vec::new();
        for _ in 0..FRONTS {
            fronts.push(threads.run(caching_front::start(server.address)).await);
        }
        Self {
            size,
            fronts,
            _server: server,
            _threads: threads,
        }
    }

    pub fn url(&self, number: usize) -> String {
        self.fronts[number * FRONTS / self.size].url()
    }

    pub fn nine_tenths(&self) -> usize {
        self.size / 10 * 9
    }

    /// For the first [`Self::nine_tenths`] of the clusters.
    pub fn set_dark(&self, is_dark: bool) {
        for front in &self.fronts[..FRONTS / 10 * 9] {
            front.set_dark(is_dark);
        }
    }
}
