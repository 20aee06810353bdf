//! What is kept between the reconciles of one set on one cluster.

use std::sync::Arc;

use cluster_tracker::{Charge, Cluster, Growth, Queue, QueueOptions};
use clusterhub_manifests::{Bundle, Manifest, Values};

use crate::{
    live::Owner,
    memory_use::{MemoryUse, NoRoom},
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
    /// For the manifests that only this cluster has.
    _charge: Charge,
}

pub enum RenderError {
    /// The cluster's values do not fit the manifests.
    Values(String),
    NoRoom(NoRoom),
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
        memory_use: &MemoryUse,
    ) -> Result<Arc<[Arc<Manifest>]>, RenderError> {
        let inputs = bundle.inputs(values);
        if let Some(rendered) = &self.rendered
            && Arc::ptr_eq(&rendered.bundle, bundle)
            && rendered.inputs == inputs
        {
            return Ok(rendered.manifests.clone());
        }
        let growth = if self.rendered.is_some() {
            Growth::Change
        } else {
            Growth::Addition
        };
        // Substituting takes about as much memory as the manifests with variables, so that is
        // checked first.
        let templates = bundle
            .manifests
            .iter()
            .filter(|manifest| manifest.per_cluster);
        memory_use
            .charge(values.namespace, templates, growth)
            .map_err(RenderError::NoRoom)?;
        let manifests: Arc<[_]> = bundle
            .for_cluster(values)
            .map_err(RenderError::Values)?
            .into();
        let own = manifests.iter().filter(|manifest| manifest.per_cluster);
        let charge = memory_use
            .charge(values.namespace, own, growth)
            .map_err(RenderError::NoRoom)?;
        self.memory.forget_failures();
        self.rendered = Some(Rendered {
            bundle: bundle.clone(),
            inputs,
            _charge: charge,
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
