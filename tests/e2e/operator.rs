//! A person at the command line.

use testbed::{Kubeconfig, process::Scratch};

use crate::{bed::Bed, support::command_with_variables};

/// The command line, with a kubeconfig for the management cluster.
pub struct Operator {
    pub folder: Scratch,
    pub kubeconfig: String,
    pub variables: Vec<(&'static str, &'static str)>,
}

impl Operator {
    pub fn of(bed: &Bed) -> Self {
        Self::with(&Kubeconfig::of(&bed.server.url(), "operator"))
    }

    pub fn with(kubeconfig: &Kubeconfig) -> Self {
        let folder = Scratch::default();
        Self {
            kubeconfig: folder.write("kubeconfig", kubeconfig.text()),
            folder,
            variables: Vec::new(),
        }
    }

    pub async fn run(&self, args: &[&str]) -> (i32, String) {
        let args = [args, &["--kubeconfig", &self.kubeconfig]].concat();
        let patience = std::time::Duration::from_secs(90);
        tokio::time::timeout(patience, command_with_variables(&self.variables, &args))
            .await
            .unwrap()
    }

    pub async fn succeeds(&self, args: &[&str]) -> String {
        let (code, output) = self.run(args).await;
        assert_eq!(code, 0, "{output}");
        output
    }

    /// Runs `clusterhub deliver base`.
    pub async fn deliver(&self, manifests: &str, flags: &[&str]) -> (i32, String) {
        let file = self.folder.write("manifests.yaml", manifests);
        self.run(&[&["deliver", "base", "-f", &file], flags].concat())
            .await
    }

    pub async fn delivers(&self, manifests: &str, flags: &[&str]) -> String {
        let (code, output) = self.deliver(manifests, flags).await;
        assert_eq!(code, 0, "{output}");
        output
    }
}
