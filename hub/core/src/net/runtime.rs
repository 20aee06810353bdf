//! Threads for a port's callers, so that no flood of them delays a probe or a reconcile.

use std::{io, num::NonZero};

use tokio::runtime::{Builder, Handle, Runtime};
use tokio_util::task::AbortOnDropHandle;

const MAX_THREADS: usize = 4;

/// Dropping it ends its tasks.
pub struct SeparateRuntime {
    handle: Handle,
    /// None only during the drop.
    runtime: Option<Runtime>,
}

/// How many threads a busy port gets. Half of the cores are left to the rest of the hub.
pub fn threads_for_a_port() -> usize {
    let cores = std::thread::available_parallelism().map_or(1, NonZero::get);
    (cores / 2).clamp(1, MAX_THREADS)
}

impl SeparateRuntime {
    pub fn new(name: &str, threads: usize) -> io::Result<Self> {
        let runtime = Builder::new_multi_thread()
            .worker_threads(threads)
            .thread_name(name)
            .enable_all()
            .build()?;
        Ok(Self {
            handle: runtime.handle().clone(),
            runtime: Some(runtime),
        })
    }

    pub fn spawn<T: Send + 'static>(
        &self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> AbortOnDropHandle<T> {
        AbortOnDropHandle::new(self.handle.spawn(task))
    }
}

impl Drop for SeparateRuntime {
    fn drop(&mut self) {
        // A plain drop would block, which a task must not.
        if let Some(runtime) = self.runtime.take() {
            runtime.shutdown_background();
        }
    }
}
