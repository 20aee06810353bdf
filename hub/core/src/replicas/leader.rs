//! Work that only one replica may do.

use parking_lot::Mutex;

/// Holds jobs that run until they are dropped, for as long as this replica leads.
pub struct LeaderOnly<Jobs> {
    start: Box<dyn Fn() -> Jobs + Send + Sync>,
    running: Mutex<Option<Jobs>>,
}

impl<Jobs> LeaderOnly<Jobs> {
    pub fn new(start: impl Fn() -> Jobs + Send + Sync + 'static) -> Self {
        Self {
            start: Box::new(start),
            running: Mutex::default(),
        }
    }

    /// Starts or stops the jobs before it returns.
    pub fn set_leading(&self, leading: bool) {
        let mut running = self.running.lock();
        if leading == running.is_some() {
            return;
        }
        *running = if leading { Some((self.start)()) } else { None };
        tracing::info!(leading, "fleet-wide jobs");
    }
}
