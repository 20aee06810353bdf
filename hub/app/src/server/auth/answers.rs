//! Remembers the answers to access reviews: briefly to spare the management cluster, and longer for
//! its outages.

use std::{
    hash::Hash,
    sync::Arc,
    time::{Duration, Instant},
};

use cluster_tracker::Error;
use moka::{Expiry, future::Cache, policy::EvictionPolicy};

use crate::config::timings::timings;

const MAX_REMEMBERED: u64 = 20_000;

/// An answer is `Some` for yes, with whatever came with it, and `None` for no.
pub struct Answers<K, V> {
    recent: Cache<K, Option<V>>,
    /// The last answer within the grace. Yes and no are kept apart, so that a flood of bad tokens
    /// cannot push out good ones.
    last_yes: Cache<K, V>,
    last_no: Cache<K, ()>,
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
            last_yes: kept_for(grace),
            last_no: kept_for(grace),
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

    /// The last answer, if one was given within the grace.
    pub async fn last(&self, key: &K) -> Option<Option<V>> {
        match self.last_yes.get(key).await {
            Some(value) => Some(Some(value)),
            None => self.last_no.get(key).await.map(|()| None),
        }
    }

    async fn remember(&self, key: &K, answer: &Option<V>) {
        match answer {
            Some(value) => {
                self.last_no.invalidate(key).await;
                self.last_yes.insert(key.clone(), value.clone()).await;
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
        assert_eq!(answers.last(&"token").await, None);
        answers.remember(&"token", &Some("user")).await;
        assert_eq!(answers.last(&"token").await, Some(Some("user")));
        answers.remember(&"token", &None).await;
        assert_eq!(answers.last(&"token").await, Some(None));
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
        assert_eq!(answers.last(&0).await, Some(Some("user")));
    }
}
