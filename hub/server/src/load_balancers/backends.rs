//! Chooses the nodes to which a load balancer sends traffic. It only reads caches.

use cluster_tracker::{Cache, Cached, ObjectKey};
use ipnet::IpNet;

use super::{
    mirror::{Backends, family},
    workload::{Hosts, Node, Request},
};

#[derive(Default)]
pub struct Choice {
    pub backends: Backends,
    /// The first node that was left out because none of its addresses is in an allowed network.
    pub refused_node: Option<ObjectKey>,
}

struct Candidate {
    node: Cached<Node>,
    /// Under the traffic policy Local this decides, and not the node's own readiness.
    endpoints_ready: Option<bool>,
}

pub fn choose(
    service: &ObjectKey,
    request: &Request,
    nodes: &Cache<Node>,
    hosts: &Cache<Hosts>,
    allowed: &[IpNet],
) -> Choice {
    let mut choice = Choice::default();
    for wanted_family in &request.spec.ip_families {
        let candidates = if request.is_local() {
            hosting_nodes(service, wanted_family, nodes, hosts)
        } else {
            nodes
                .all()
                .into_iter()
                .map(|node| Candidate {
                    node,
                    endpoints_ready: None,
                })
                .collect()
        };
        for candidate in candidates {
            let Some(node) = &candidate.node.eligible else {
                continue;
            };
            let mut addresses = node
                .addresses
                .iter()
                .filter(|address| family(**address) == wanted_family)
                .peekable();
            if addresses.peek().is_none() {
                continue;
            }
            match addresses.find(|address| allowed.iter().any(|network| network.contains(*address)))
            {
                Some(address) => {
                    let ready = candidate.endpoints_ready.unwrap_or(node.ready);
                    *choice.backends.entry(*address).or_default() |= ready;
                }
                None if choice.refused_node.is_none() => {
                    choice.refused_node = Some(candidate.node.key().clone())
                }
                None => {}
            }
        }
    }
    choice
}

fn hosting_nodes(
    service: &ObjectKey,
    family: &str,
    nodes: &Cache<Node>,
    hosts: &Cache<Hosts>,
) -> Vec<Candidate> {
    let mut candidates = Vec::new();
    let slices = hosts.find(Hosts::BY_SERVICE, &service.to_string());
    for slice in slices.iter().filter(|slice| slice.family == family) {
        for (name, ready) in &slice.nodes {
            if let Some(node) = nodes.get(&ObjectKey::new("", name)) {
                candidates.push(Candidate {
                    node,
                    endpoints_ready: Some(*ready),
                });
            }
        }
    }
    candidates
}
