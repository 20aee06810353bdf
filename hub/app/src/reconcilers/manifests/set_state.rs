//! What is kept between the reconciles of one set on one cluster.

use std::sync::Arc;

use cluster_tracker::{Cluster, Queue, QueueOptions};

use super::{
    live::Owner,
    parse::{Bundle, Manifest, Values},
    planner::Memory,
    watches::Watches,
};

pub struct SetState {
    pub watches: Watches,
    pub memory: Memory,
    /// Nothing of the set is left in the cluster.
    pub withdrawn: bool,
    rendered: Option<Rendered>,
}

/// A revision with this cluster's values.
struct Rendered {
    bundle: Arc<Bundle>,
    inputs: Vec<Option<String>>,
    manifests: Arc<[Arc<Manifest>]>,
}

impl SetState {
    pub fn new(
        owner: &Owner,
        cluster: &Cluster,
        queue: &Queue<String>,
        options: &QueueOptions,
    ) -> Self {
        Self {
            watches: Watches::new(owner.clone(), cluster, queue),
            memory: Memory::new(options),
            withdrawn: false,
            rendered: None,
        }
    }

    /// Substitutes only when the revision or one of its values has changed.
    pub fn render(
        &mut self,
        bundle: &Arc<Bundle>,
        values: &Values,
    ) -> Result<Arc<[Arc<Manifest>]>, String> {
        let inputs = bundle.inputs(values);
        if let Some(rendered) = &self.rendered
            && Arc::ptr_eq(&rendered.bundle, bundle)
            && rendered.inputs == inputs
        {
            return Ok(rendered.manifests.clone());
        }
        let manifests: Arc<[_]> = bundle.for_cluster(values)?.into();
        self.memory.forget_failures();
        self.rendered = Some(Rendered {
            bundle: bundle.clone(),
            inputs,
            manifests: manifests.clone(),
        });
        Ok(manifests)
    }

    pub fn rendered_bundle(&self) -> Option<&Arc<Bundle>> {
        self.rendered.as_ref().map(|rendered| &rendered.bundle)
    }

    pub fn forget_revision(&mut self) {
        if self.rendered.take().is_some() {
            self.memory.forget_failures();
        }
    }
}
