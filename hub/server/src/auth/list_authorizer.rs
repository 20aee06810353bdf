//! Decides which namespaces a caller may see while it lists the fleet, which takes a review for
//! each.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::future::Cache;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{
    refusals::Refusals,
    reviewer::{Reviewer, Token, TokenOwner},
    right::Right,
};
use crate::problem::Problem;

const MAX_CALLERS: u64 = 256;
const FORGOTTEN_AFTER: Duration = Duration::from_mins(10);
/// For all callers together, since nobody waits for these reviews.
const RECHECKS_A_SECOND: NonZeroU32 = NonZeroU32::new(50).unwrap();

/// What lasts from one list to the next.
pub struct ListAuthorizers {
    pub reviewer: Arc<Reviewer>,
    /// By the digest of the caller's token.
    refusals: Cache<String, Arc<Mutex<Refusals>>>,
    recheck_rate: DefaultDirectRateLimiter,
}

#[derive(Clone)]
pub struct ListAuthorizer {
    list_authorizers: Arc<ListAuthorizers>,
    holder: TokenOwner,
    refusals: Arc<Mutex<Refusals>>,
}

impl ListAuthorizers {
    pub fn new(reviewer: Arc<Reviewer>) -> Arc<Self> {
        let refusals = Cache::builder()
            .max_capacity(MAX_CALLERS)
            .time_to_idle(FORGOTTEN_AFTER);
        Arc::new(Self {
            reviewer,
            refusals: refusals.build(),
            recheck_rate: RateLimiter::direct(Quota::per_second(RECHECKS_A_SECOND)),
        })
    }

    /// Starts a list for a caller that needs rights like `wanted`. Fails if the token is not
    /// accepted.
    pub async fn begin(
        self: &Arc<Self>,
        token: &Token,
        wanted: &Right,
    ) -> Result<ListAuthorizer, Problem> {
        let holder = self.reviewer.holder(token, wanted).await?;
        let none_yet = async { Arc::default() };
        Ok(ListAuthorizer {
            list_authorizers: self.clone(),
            refusals: self
                .refusals
                .get_with_by_ref(&holder.digest, none_yet)
                .await,
            holder,
        })
    }
}

impl ListAuthorizer {
    pub async fn allows(&self, right: &Right) -> Result<bool, Problem> {
        if self.is_still_refused(right) {
            return Ok(false);
        }
        self.review(right).await
    }

    fn is_still_refused(&self, right: &Right) -> bool {
        let mut refusals = self.refusals.lock();
        let is_refused = refusals.covers(right, Instant::now());
        if refusals.claim_rechecking() {
            tokio::spawn(self.clone().recheck());
        }
        is_refused
    }

    async fn review(&self, right: &Right) -> Result<bool, Problem> {
        let allowed = self
            .list_authorizers
            .reviewer
            .grants(&self.holder, right)
            .await?;
        self.refusals.lock().record(right, allowed, Instant::now());
        Ok(allowed)
    }

    async fn recheck(self) {
        loop {
            let Some(right) = self.refusals.lock().next_due() else {
                return;
            };
            self.list_authorizers.recheck_rate.until_ready().await;
            if self.review(&right).await.is_err() {
                // The refusal stands, and a later list queues it again.
                self.refusals.lock().record(&right, false, Instant::now());
            }
        }
    }
}
