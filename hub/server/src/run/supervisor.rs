//! Owns the hub's long-lived tasks. The hub needs every one of them, so the first that ends stops
//! the process.

use std::{collections::HashMap, sync::Arc};

use anyhow::anyhow;
use cluster_tracker::{Observer, ReconcileReport, RequestReport, TaskReport};
use tokio::{
    sync::mpsc,
    task::{self, JoinSet},
};

pub struct Supervisor {
    tasks: JoinSet<()>,
    /// The names of the tasks that have not been seen to end.
    names: HashMap<task::Id, &'static str>,
    /// Receives the panics of the trackers' own tasks, and the errors of fallible tasks. The first
    /// report is enough.
    report_failure: mpsc::Sender<String>,
    reported_failures: mpsc::Receiver<String>,
}

impl Supervisor {
    pub fn new() -> Self {
        let (report_failure, reported_failures) = mpsc::channel(1);
        Self {
            tasks: JoinSet::new(),
            names: HashMap::new(),
            report_failure,
            reported_failures,
        }
    }

    pub fn spawn(
        &mut self,
        name: &'static str,
        task: impl Future<Output = ()> + Send + 'static,
    ) -> task::Id {
        let id = self.tasks.spawn(task).id();
        self.names.insert(id, name);
        id
    }

    /// Starts a task that ends only with an error that stops the hub.
    pub fn spawn_fallible(
        &mut self,
        name: &'static str,
        task: impl Future<Output = anyhow::Error> + Send + 'static,
    ) {
        let report = self.report_failure.clone();
        self.spawn(name, async move {
            // This fails only if there is a report already.
            let _ = report.try_send(task.await.to_string());
            std::future::pending().await
        });
    }

    /// Wraps a tracker's observer, so that the tracker's tasks are supervised too.
    pub fn observe(&self, observer: impl Observer) -> Arc<dyn Observer> {
        Arc::new(Supervised {
            observer,
            report_failure: self.report_failure.clone(),
        })
    }

    /// Waits until a task ends, and says which and how.
    pub async fn first_failure(&mut self) -> anyhow::Error {
        tokio::select! {
            Some(ended) = self.tasks.join_next_with_id() => self.account_for(ended),
            Some(report) = self.reported_failures.recv() => anyhow!(report),
        }
    }

    /// Waits for a task that has been told to stop, unless it has ended already.
    pub async fn wait_for(&mut self, id: task::Id) {
        while self.names.contains_key(&id)
            && let Some(ended) = self.tasks.join_next_with_id().await
        {
            self.account_for(ended);
        }
    }

    fn account_for(&mut self, ended: Result<(task::Id, ()), task::JoinError>) -> anyhow::Error {
        let (id, how) = match ended {
            Ok((id, ())) => (id, "ended".to_owned()),
            Err(error) => (error.id(), format!("failed: {error}")),
        };
        let name = self.names.remove(&id).unwrap_or_default();
        anyhow!("the task {name:?} {how}")
    }
}

struct Supervised<O> {
    observer: O,
    report_failure: mpsc::Sender<String>,
}

impl<O: Observer> Observer for Supervised<O> {
    fn request(&self, report: &RequestReport) {
        self.observer.request(report);
    }

    fn enqueued(&self, reconciler: &'static str) {
        self.observer.enqueued(reconciler);
    }

    fn reconciled(&self, report: &ReconcileReport) {
        self.observer.reconciled(report);
    }

    fn task_panicked(&self, report: &TaskReport) {
        let message = match &report.cluster {
            Some(cluster) => format!(
                "the task {:?} of the cluster {cluster} panicked",
                report.task
            ),
            None => format!("the task {:?} panicked", report.task),
        };
        // This fails only if an earlier report is already stopping the process.
        let _ = self.report_failure.try_send(message);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn a_task_that_returns_is_named() {
        let mut supervisor = Supervisor::new();
        supervisor.spawn("steady", std::future::pending());
        supervisor.spawn("brief", async {});
        assert_eq!(
            supervisor.first_failure().await.to_string(),
            r#"the task "brief" ended"#
        );
    }

    #[tokio::test]
    async fn a_task_that_panics_is_named_with_its_message_and_is_not_waited_for() {
        let mut supervisor = Supervisor::new();
        supervisor.spawn("steady", std::future::pending());
        let elector = supervisor.spawn("elector", async { panic!("as the test asks") });
        let failure = supervisor.first_failure().await.to_string();
        assert!(
            failure.contains(r#""elector" failed"#) && failure.contains("as the test asks"),
            "{failure}"
        );
        supervisor.wait_for(elector).await;
    }
}
