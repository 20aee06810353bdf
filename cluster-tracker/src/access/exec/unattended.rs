//! Plugins for a program that nobody attends: a few at a time, and with a deadline.

use std::time::Duration;

use tokio::{sync::Semaphore, time::timeout};

use super::invocation::Credential;

const DEADLINE: Duration = Duration::from_secs(20);
/// A plugin that is still running after this gives up its slot, so that hung ones cannot starve the
/// others.
const SLOT_TIME: Duration = Duration::from_secs(3);

/// Bounds how many plugins start at once. Those that failed last time wait in a queue of their own.
pub(crate) struct PluginSlots {
    working: Semaphore,
    failing: Semaphore,
}

impl Default for PluginSlots {
    fn default() -> Self {
        Self {
            working: Semaphore::new(6),
            failing: Semaphore::new(2),
        }
    }
}

impl PluginSlots {
    pub(super) async fn run(
        &self,
        has_failed: bool,
        plugin: impl Future<Output = Result<Credential, String>>,
    ) -> Result<Credential, String> {
        let slots = if has_failed {
            &self.failing
        } else {
            &self.working
        };
        let slot = slots.acquire().await;
        let mut running = Box::pin(timeout(DEADLINE, plugin));
        let early = timeout(SLOT_TIME, &mut running).await;
        drop(slot);
        let output = match early {
            Ok(output) => output,
            Err(_) => running.await,
        };
        output.map_err(|_| format!("did not finish within {DEADLINE:?}"))?
    }
}
