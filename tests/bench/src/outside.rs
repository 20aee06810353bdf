//! Threads for a scenario's load, so that the measuring does not wait behind it in this program.

use tokio::runtime::Runtime;

pub struct Outside(Option<Runtime>);

impl Outside {
    pub fn new() -> Self {
        Self(Some(Runtime::new().unwrap()))
    }

    /// The tasks that `work` starts run there too.
    pub async fn run<T: Send + 'static>(
        &self,
        work: impl Future<Output = T> + Send + 'static,
    ) -> T {
        self.0.as_ref().unwrap().spawn(work).await.unwrap()
    }
}

impl Drop for Outside {
    fn drop(&mut self) {
        self.0.take().unwrap().shutdown_background();
    }
}
