//! Has the handshakes at the agents' port compute one at a time.
//!
//! Each computes a key exchange and a signature, and hundreds arrive together. Without turns they
//! would all stand in the runtime's queue, ahead of every cluster's next event.

use std::{
    future::poll_fn,
    pin::pin,
    task::{Context, Poll},
};

use tokio::{sync::Mutex, task::yield_now};

#[derive(Default)]
pub struct Turns(Mutex<()>);

impl Turns {
    /// Each step of `work` waits for a turn. While it waits for its socket, it holds none.
    ///
    /// Give each call a task of its own. Two in one task would wake each other without end.
    pub async fn run<T>(&self, work: impl Future<Output = T>) -> T {
        let mut work = pin!(work);
        loop {
            let turn = self.0.lock().await;
            // Other tasks go first, and other handshakes find the turn taken.
            yield_now().await;
            let step = poll_fn(|cx| Poll::Ready(work.as_mut().poll(cx))).await;
            drop(turn);
            match step {
                Poll::Ready(output) => return output,
                Poll::Pending => until_woken().await,
            }
        }
    }
}

/// Waits for whatever this task has already asked to be woken by.
async fn until_woken() {
    let mut has_waited = false;
    let wait = |_: &mut Context<'_>| {
        if std::mem::replace(&mut has_waited, true) {
            Poll::Ready(())
        } else {
            Poll::Pending
        }
    };
    poll_fn(wait).await;
}

#[cfg(test)]
mod tests {
    use std::{sync::Arc, time::Duration};

    use tokio::{
        task::JoinSet,
        time::{Instant, sleep},
    };

    use super::*;

    #[tokio::test]
    async fn another_task_runs_between_the_steps_of_a_crowd() {
        let turns = Arc::new(Turns::default());
        let mut crowd = JoinSet::new();
        for _ in 0..100 {
            let turns = turns.clone();
            crowd.spawn(async move { turns.run(async {}).await });
        }
        let ended_meanwhile = tokio::spawn(async move {
            yield_now().await;
            std::iter::from_fn(|| crowd.try_join_next()).count()
        });
        assert!(ended_meanwhile.await.unwrap() <= 2);
    }

    #[tokio::test(start_paused = true)]
    async fn work_that_waits_holds_no_turn() {
        let turns = Arc::new(Turns::default());
        let started = Instant::now();
        let mut crowd = JoinSet::new();
        for _ in 0..3 {
            let turns = turns.clone();
            let wait = async { sleep(Duration::from_secs(5)).await };
            crowd.spawn(async move { turns.run(wait).await });
        }
        crowd.join_all().await;
        assert_eq!(started.elapsed().as_secs(), 5);
    }
}
