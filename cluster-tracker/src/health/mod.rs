//! Whether a cluster works: a pure breaker, the prober that feeds it, and the monitor that
//! publishes its verdict.

mod attempt;
mod breaker;
mod monitor;
pub(crate) mod probe;
mod prober;

use std::sync::Arc;

pub(crate) use monitor::Monitor;
use prober::Prober;

use crate::Registration;

/// Applies a registration before returning, and starts a prober that tries it at once.
pub(crate) fn configure(monitor: &Arc<Monitor>, registration: Registration) {
    if let Some(assignment) = monitor.configure(registration) {
        let replaced = assignment.replaced.clone();
        let prober = Prober::new(monitor.clone(), assignment);
        monitor
            .transport
            .shared
            .spawn("prober", Some(monitor.id()), replaced, prober.run());
    }
}
