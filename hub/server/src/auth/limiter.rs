//! Limits each user's access reviews separately, so that one user's reviews never wait behind
//! another's.

use std::{num::NonZeroU32, sync::Arc, time::Duration};

use cluster_tracker::Error;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use moka::future::Cache;
use tokio::sync::Semaphore;

const REVIEWS_A_SECOND: NonZeroU32 = NonZeroU32::new(200).unwrap();
const BURST: NonZeroU32 = NonZeroU32::new(400).unwrap();
/// An eighth of what the connection allows.
const IN_FLIGHT: usize = 8;
/// Reviews in flight or waiting. More are refused, since their callers have deadlines.
const OPEN: usize = 320;
const MAX_USERS: u64 = 10_000;
const FORGOTTEN_AFTER: Duration = Duration::from_mins(1);

pub struct ReviewLimiter {
    open: Semaphore,
    in_flight: Semaphore,
    rate: DefaultDirectRateLimiter,
}

impl ReviewLimiter {
    pub fn new() -> Self {
        Self {
            open: Semaphore::new(OPEN),
            in_flight: Semaphore::new(IN_FLIGHT),
            rate: RateLimiter::direct(Quota::per_second(REVIEWS_A_SECOND).allow_burst(BURST)),
        }
    }

    pub async fn run<T>(&self, review: impl Future<Output = Result<T, Error>>) -> Result<T, Error> {
        let _open = self.open.try_acquire().map_err(|_| Error::Overloaded)?;
        let _in_flight = self.in_flight.acquire().await;
        self.rate.until_ready().await;
        review.await
    }
}

pub struct ReviewLimiters(Cache<String, Arc<ReviewLimiter>>);

impl ReviewLimiters {
    pub fn new() -> Self {
        let cache = Cache::builder()
            .max_capacity(MAX_USERS)
            .time_to_idle(FORGOTTEN_AFTER);
        Self(cache.build())
    }

    pub async fn of(&self, user: &str) -> Arc<ReviewLimiter> {
        let new = async { Arc::new(ReviewLimiter::new()) };
        self.0.get_with_by_ref(user, new).await
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures::{FutureExt, future::pending};

    use super::*;

    #[tokio::test]
    async fn a_flood_of_one_users_reviews_is_bounded_and_holds_up_no_other_user() {
        let limiters = ReviewLimiters::new();
        let greedy = limiters.of("greedy").await;
        let sent = Cell::new(0);
        let review = || async {
            sent.set(sent.get() + 1);
            pending::<Result<(), Error>>().await
        };
        let mut flood = Vec::from_iter((0..1000).map(|_| Box::pin(greedy.run(review()))));
        flood.retain_mut(|review| review.now_or_never().is_none());
        assert_eq!((sent.get(), flood.len()), (IN_FLIGHT, OPEN));

        let again = limiters.of("greedy").await.run(async { Ok(()) }).await;
        assert!(matches!(again, Err(Error::Overloaded)));
        assert!(
            limiters
                .of("modest")
                .await
                .run(async { Ok(()) })
                .await
                .is_ok()
        );
    }
}
