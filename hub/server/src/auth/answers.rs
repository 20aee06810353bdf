//! Caches the results of access reviews: briefly to spare the management cluster, and for longer in
//! case it has an outage.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use cluster_tracker::Error;
use clusterhub_core::config::timings::timings;
use moka::{Expiry, future::Cache, policy::EvictionPolicy};
use parking_lot::Mutex;

const MAX_REMEMBERED: u64 = 20_000;
/// The least time for which an allowed result is kept, so that its caller does not count as
/// unauthenticated.
const KNOWN_FOR: Duration = Duration::from_hours(24);

/// An answer is `Some` if the review allowed the request, with whatever came with it, and `None` if
/// it refused.
pub struct Answers<K, V> {
    recent: Cache<K, Option<V>>,
    /// The last answers. Refusals are kept apart, so that a flood of bad tokens cannot evict good
    /// ones.
    last_yes: Cache<K, Arc<Yes<V>>>,
    last_no: Cache<K, ()>,
    grace: Duration,
}

struct Yes<V> {
    value: V,
    given: Instant,
    /// When the answer was given, or was last used in place of a review that had failed.
    relied_on: Mutex<Instant>,
}

struct ByAnswer {
    yes_lasts: Duration,
}

impl<K, V> Expiry<K, Option<V>> for ByAnswer {
    fn expire_after_create(&self, _: &K, answer: &Option<V>, _: Instant) -> Option<Duration> {
        Some(if answer.is_some() {
            self.yes_lasts
        } else {
            timings().access_refused
        })
    }
}

impl<K, V> Answers<K, V>
where
    K: Clone + Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    pub fn new(grace: Duration) -> Self {
        let expiry = ByAnswer {
            yes_lasts: timings().access_granted.min(grace),
        };
        Self {
            recent: Cache::builder()
                .max_capacity(2 * MAX_REMEMBERED)
                .expire_after(expiry)
                .build(),
            last_yes: kept_for(grace.max(KNOWN_FOR)),
            last_no: kept_for(grace),
            grace,
        }
    }

    /// A recent answer, else that of `review`. Callers who ask the same thing at once share one
    /// review.
    pub async fn recent_or(
        &self,
        key: &K,
        review: impl Future<Output = Result<Option<V>, Error>>,
    ) -> Result<Option<V>, Arc<Error>> {
        let review_and_remember = async {
            let answer = review.await?;
            self.remember(key, &answer).await;
            Ok(answer)
        };
        self.recent
            .try_get_with_by_ref(key, review_and_remember)
            .await
    }

    /// The value of the last allowed result, however old that is. This grants nothing.
    pub async fn known(&self, key: &K) -> Option<V> {
        Some(self.last_yes.get(key).await?.value.clone())
    }

    /// The answer to use in an outage that began so long ago. An allowed result counts only if it
    /// was still recent then, since the right may have been revoked afterwards.
    pub async fn in_outage(&self, key: &K, began: Duration) -> Option<Option<V>> {
        let Some(yes) = self.last_yes.get(key).await else {
            return self.last_no.get(key).await.map(|()| None);
        };
        let mut relied_on = yes.relied_on.lock();
        let was_recent = relied_on.elapsed().saturating_sub(began) <= timings().access_granted;
        if !was_recent || yes.given.elapsed() >= self.grace {
            return None;
        }
        *relied_on = Instant::now();
        Some(Some(yes.value.clone()))
    }

    async fn remember(&self, key: &K, answer: &Option<V>) {
        match answer {
            Some(value) => {
                self.last_no.invalidate(key).await;
                let yes = Yes {
                    value: value.clone(),
                    given: Instant::now(),
                    relied_on: Mutex::new(Instant::now()),
                };
                self.last_yes.insert(key.clone(), Arc::new(yes)).await;
            }
            None => {
                self.last_yes.invalidate(key).await;
                self.last_no.insert(key.clone(), ()).await;
            }
        }
    }
}

fn kept_for<K, V>(time: Duration) -> Cache<K, V>
where
    K: Eq + Hash + Send + Sync + 'static,
    V: Clone + Send + Sync + 'static,
{
    Cache::builder()
        .max_capacity(MAX_REMEMBERED)
        .eviction_policy(EvictionPolicy::lru())
        .time_to_live(time)
        .build()
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

    use super::*;

    const GRACE: Duration = Duration::from_hours(1);

    #[tokio::test]
    async fn equal_questions_at_once_cause_one_review() {
        let answers = Answers::new(GRACE);
        let reviews = AtomicU32::new(0);
        let review = async || {
            reviews.fetch_add(1, SeqCst);
            tokio::task::yield_now().await;
            Ok(Some("user"))
        };
        let all =
            futures::future::join_all((0..20).map(|_| answers.recent_or(&"token", review()))).await;
        assert!(
            all.into_iter()
                .all(|answer| answer.unwrap() == Some("user"))
        );
        assert_eq!(reviews.load(SeqCst), 1);
    }

    #[tokio::test]
    async fn a_no_ends_the_grace_of_an_earlier_yes() {
        let answers = Answers::new(GRACE);
        assert_eq!(answers.in_outage(&"token", GRACE).await, None);
        answers.remember(&"token", &Some("user")).await;
        assert_eq!(answers.in_outage(&"token", GRACE).await, Some(Some("user")));
        answers.remember(&"token", &None).await;
        assert_eq!(answers.in_outage(&"token", GRACE).await, Some(None));
    }

    #[tokio::test]
    async fn a_flood_of_bad_tokens_pushes_out_no_good_one() {
        let answers = Answers::new(GRACE);
        answers.remember(&0, &Some("user")).await;
        for token in 1..=MAX_REMEMBERED + 1000 {
            answers.remember(&token, &None).await;
        }
        answers.last_no.run_pending_tasks().await;
        assert_eq!(answers.last_no.entry_count(), MAX_REMEMBERED);
        assert_eq!(answers.in_outage(&0, GRACE).await, Some(Some("user")));
    }
}
