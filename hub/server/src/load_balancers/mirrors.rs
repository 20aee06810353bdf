//! The hub's Services and EndpointSlices in the management cluster, for the whole fleet.

use cluster_tracker::{Cache, Cached, Error, ObjectKey};
use clusterhub_core::{kubernetes::marks, management::Management};
use kube::core::Expression;

use super::mirror::{Balancer, Mirrored, Slice, Subject, subject_of};

#[derive(Clone)]
pub struct Mirrors {
    pub balancers: Cache<Balancer>,
    pub slices: Cache<Slice>,
}

impl Mirrors {
    pub fn watch(management: &Management) -> Self {
        let ours = Expression::Equal(marks::HUB.into(), management.hub_name.clone());
        let services = management.source("v1", "services").labelled(ours.clone());
        let slices = management
            .source("discovery.k8s.io/v1", "endpointslices")
            .labelled(ours);
        let main = &management.connections.main;
        Self {
            balancers: main.watch(services, |_| {}),
            slices: main.watch(slices, |_| {}),
        }
    }

    pub fn are_synced(&self) -> bool {
        self.balancers.state().is_synced() && self.slices.state().is_synced()
    }

    /// The workload Services that have a mirror under this owner mark, with repeats.
    pub fn services_of(&self, owner: &str) -> Vec<ObjectKey> {
        let balancers = self.balancers.find(Balancer::BY_OWNER, owner);
        let slices = self.slices.find(Slice::BY_OWNER, owner);
        let marks = balancers
            .iter()
            .map(|balancer| balancer.marks())
            .chain(slices.iter().map(|slice| slice.marks()));
        marks
            .filter_map(subject_of)
            .map(|(_, service)| service)
            .collect()
    }

    pub fn slices_of(&self, subject: &Subject) -> Vec<Cached<Slice>> {
        self.slices.find(Slice::BY_SUBJECT, &subject.index())
    }

    pub async fn delete_of_service(&self, subject: &Subject<'_>) -> Result<(), Error> {
        let balancers = self.balancers.find(Balancer::BY_SUBJECT, &subject.index());
        self.delete(balancers, self.slices_of(subject)).await
    }

    pub async fn delete_of_cluster(&self, owner: &str) -> Result<(), Error> {
        let balancers = self.balancers.find(Balancer::BY_OWNER, owner);
        self.delete(balancers, self.slices.find(Slice::BY_OWNER, owner))
            .await
    }

    async fn delete(
        &self,
        balancers: Vec<Cached<Balancer>>,
        slices: Vec<Cached<Slice>>,
    ) -> Result<(), Error> {
        for balancer in balancers {
            self.balancers.delete(&balancer).await?;
        }
        for slice in slices {
            self.slices.delete(&slice).await?;
        }
        Ok(())
    }
}
