//! Removes the load balancers of a WorkloadCluster that is being deleted.

use std::sync::Arc;

use cluster_tracker::{Action, BoxError, Cache, Cluster, Event, ObjectKey, Queue, Reconciler};

use super::Mirrors;
use crate::{
    management::Management,
    objects::{
        finalizer, marks,
        workload_cluster::{Registered, id_of},
    },
    sources::discovery::may_have_moved,
};

pub struct Teardown(pub Arc<Management>, pub Mirrors);

impl Reconciler for Teardown {
    const NAME: &'static str = "load-balancer-teardown";
    type Key = ObjectKey;
    type State = Cache<Registered>;

    fn attach(&self, _: &Cluster, queue: &Queue<ObjectKey>) -> Cache<Registered> {
        queue.watch(
            self.0.registered.source().clone(),
            |queue, event: Event<Registered>| match event {
                Event::Changed(change)
                    if change.new.is_some_and(|new| new.metadata.is_deleting()) =>
                {
                    queue.add(change.key.clone(), change.priority);
                }
                _ => {}
            },
        )
    }

    async fn reconcile(
        &self,
        _: &Cluster,
        registered: &Cache<Registered>,
        key: &ObjectKey,
    ) -> Result<Action, BoxError> {
        let Self(management, mirrors) = self;
        let own = registered.get(key);
        let held = |own: &Registered| {
            own.metadata.is_deleting() && finalizer::is_on(&own.metadata, &management.hub_name)
        };
        let Some(own) = own.filter(|own| held(own)) else {
            return Ok(Action::Done);
        };
        if may_have_moved(&own) {
            tracing::warn!(cluster = %key, "keeping its load balancers, since it may have been moved and not deleted");
        } else {
            if !mirrors.are_synced() {
                return Err("the load balancers are not known yet".into());
            }
            mirrors
                .delete("owner", &marks::owner(&management.hub_name, &id_of(key)))
                .await?;
        }
        finalizer::set(registered, &own, &own.metadata, &management.hub_name, false).await?;
        Ok(Action::Done)
    }
}
