//! The longest time that an agent waits before it dials again. The agent waits a random part of it.

use std::time::Duration;

use cluster_tracker::Backoff;

use crate::protocol::dial::LONGEST_REDIAL_WAIT;

const FIRST: Duration = Duration::from_secs(2);
/// After a refusal, which only a person can resolve.
const LONGEST_IF_REFUSED: Duration = Duration::from_mins(2);
/// A tunnel that ends sooner counts as a failure, so that two agents with one key, which displace
/// each other, slow down.
const STEADY: Duration = Duration::from_secs(10);

#[derive(Clone, Copy)]
pub enum Ending {
    /// The tunnel was open for this long.
    Closed(Duration),
    Failed,
    Refused,
}

#[derive(Default)]
pub struct RedialBackoff {
    failures: u32,
}

impl RedialBackoff {
    pub fn longest_wait_after(&mut self, ending: Ending) -> Duration {
        let limit = match ending {
            Ending::Closed(lasted) if lasted >= STEADY => {
                self.failures = 0;
                LONGEST_REDIAL_WAIT
            }
            Ending::Closed(_) | Ending::Failed => LONGEST_REDIAL_WAIT,
            Ending::Refused => LONGEST_IF_REFUSED,
        };
        let wait = Backoff::new(FIRST, limit).delay(self.failures);
        if wait < limit {
            self.failures += 1;
        }
        wait
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn waits(endings: &[Ending]) -> Vec<u64> {
        let mut redial_backoff = RedialBackoff::default();
        let waits = endings
            .iter()
            .map(|ending| redial_backoff.longest_wait_after(*ending));
        waits.map(|wait| wait.as_secs()).collect()
    }

    #[test]
    fn waits_grow_until_a_tunnel_has_lasted() {
        let brief = Ending::Closed(STEADY / 2);
        let endings = [Ending::Failed, brief, brief, brief, Ending::Closed(STEADY)];
        assert_eq!(waits(&endings), [2, 4, 7, 7, 2]);
    }

    #[test]
    fn only_refusals_make_an_agent_wait_long() {
        let mut endings = vec![Ending::Refused; 7];
        endings.push(Ending::Failed);
        assert_eq!(waits(&endings), [2, 4, 8, 16, 32, 64, 120, 7]);
    }
}
