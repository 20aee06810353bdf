//! Chooses a caller's route from the claims on its address. No I/O.
//!
//! A CONNECT names only an address, and tenants who do not trust each other may claim the same one.
//! The namespace that claimed it first decides its route, its checks and its timings. The claims of
//! other namespaces count only for callers who name them, and only on a route that the first does
//! not use. The exception is the check for held requests, which any claim on a route can keep from
//! releasing callers, since the first namespace could otherwise have them cut at will.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use cluster_tracker::{Backend, BackendKind, ClusterId, LinkOptions, Route, Settings};
use clusterhub_core::fleet::endpoints::{Claim, Claimant, holder};

/// What is known of one address.
pub struct AddressFacts<'a> {
    pub claims: &'a [Arc<Claim>],
    /// The hub's own route to the address.
    pub own_route: &'a Route,
    /// Whether `--proxy-allow` matches the address, which counts as a claim on the hub's own route.
    pub is_allowed: bool,
    pub defaults: &'a Settings,
}

pub struct Plan {
    /// The route for a caller who names no cluster.
    pub usual: Route,
    /// Always includes the hub's own route.
    pub routes: HashMap<Route, RoutePlan>,
}

pub struct RoutePlan {
    /// Sorted. Empty if the hub's own route has none.
    pub claimants: Vec<Claimant>,
    pub options: LinkOptions,
    /// The other namespaces' clusters on this route. They affect neither its pings nor its timings.
    pub other_tenants: Vec<Claimant>,
    /// Whether the verdicts on the claimants apply to every caller.
    pub trusts_verdicts: bool,
}

/// `leads_back` says whether a route passes through this proxy. Such a route counts as the hub's
/// own.
pub fn plan<'a>(facts: &AddressFacts<'a>, leads_back: impl Fn(&Route) -> bool) -> Plan {
    let mut claims = without_superseded(facts.claims);
    // The hub itself gives a joined cluster its address, so any other claim on that is false.
    if claims.iter().any(|claim| claim.route.has_connector()) {
        claims.retain(|claim| claim.route.has_connector());
    }
    let route_of = |claim: &'a Claim| {
        if leads_back(&claim.route) {
            facts.own_route
        } else {
            &claim.route
        }
    };
    let held = of_holder(&claims);
    let held_routes: HashSet<&Route> = held.iter().map(|claim| route_of(claim)).collect();
    let usual = match held_routes.iter().next() {
        Some(only) if held_routes.len() == 1 && !facts.is_allowed => only,
        _ => facts.own_route,
    };
    let usual = usual.clone();
    let mut by_route: HashMap<&Route, Vec<&Claim>> = HashMap::new();
    for claim in &claims {
        by_route.entry(route_of(claim)).or_default().push(claim);
    }
    by_route.entry(facts.own_route).or_default();

    let mut routes = HashMap::new();
    for (route, all_on_route) in by_route {
        let is_shared = facts.is_allowed && route == facts.own_route;
        let deciding = if *route == usual {
            holder(held.iter().copied())
        } else {
            holder(all_on_route.iter().copied())
        };
        let (on_route, other_tenants): (Vec<&Claim>, Vec<&Claim>) = all_on_route
            .into_iter()
            .partition(|claim| Some(claim.namespace()) == deciding);
        // A route that nobody claims may be used by the callers of any cluster in the first
        // namespace.
        let concerned = if on_route.is_empty() {
            &held
        } else {
            &on_route
        };
        let mut options = link_options(concerned, facts.defaults);
        if is_shared {
            options.server_names.insert(route.address().host().into());
        } else {
            options.backends = backends(concerned.iter().chain(&other_tenants).copied());
        }
        let route_plan = RoutePlan {
            claimants: claimants(&on_route),
            other_tenants: claimants(&other_tenants),
            options,
            trusts_verdicts: !is_shared,
        };
        routes.insert(route.clone(), route_plan);
    }
    Plan { usual, routes }
}

fn of_holder<'a>(claims: &[&'a Claim]) -> Vec<&'a Claim> {
    let holder = holder(claims.iter().copied());
    let all = claims.iter().copied();
    all.filter(|claim| Some(claim.namespace()) == holder)
        .collect()
}

fn claimants(claims: &[&Claim]) -> Vec<Claimant> {
    claims.iter().map(|claim| claim.claimant.clone()).collect()
}

/// A `controlPlaneEndpoint` says nothing of the route. A registration in its namespace does.
fn without_superseded(claims: &[Arc<Claim>]) -> Vec<&Claim> {
    let registered: HashSet<&str> = claims
        .iter()
        .filter_map(|claim| registration(claim))
        .map(ClusterId::namespace)
        .collect();
    let counts = |claim: &&Claim| match &claim.claimant {
        Claimant::Registration(_) => true,
        Claimant::ControlPlane(id) => !registered.contains(id.namespace()),
    };
    claims.iter().map(Arc::as_ref).filter(counts).collect()
}

fn registration(claim: &Claim) -> Option<&ClusterId> {
    match &claim.claimant {
        Claimant::Registration(id) => Some(id),
        Claimant::ControlPlane(_) => None,
    }
}

/// One for each API server and namespace.
fn backends<'a>(claims: impl Iterator<Item = &'a Claim>) -> Vec<Backend> {
    let mut seen = HashSet::new();
    let is_new =
        |claim: &&'a Claim| seen.insert((claim.namespace(), &claim.server_name, &claim.path));
    let backend = |claim: &Claim| Backend {
        server_name: claim.server_name.clone(),
        path: claim.path.clone(),
        kind: match registration(claim) {
            Some(id) if !claim.suspended => BackendKind::Registered(id.clone()),
            _ => BackendKind::Kubernetes,
        },
    };
    claims.filter(is_new).map(backend).collect()
}

fn link_options(claims: &[&Claim], defaults: &Settings) -> LinkOptions {
    let mut options = LinkOptions::default();
    // The slowest settings apply. The hub's defaults are among them, so no claim can make a verdict
    // come sooner.
    options.settings.push(defaults.clone());
    for claim in claims {
        let own_settings = claim
            .settings
            .iter()
            .filter(|settings| *settings != defaults);
        options.settings.extend(own_settings.cloned());
        options.server_names.insert(claim.server_name.clone());
        options.clusters.extend(registration(claim).cloned());
        // The hub sends nothing to a suspended cluster, so it has no grounds to refuse its callers.
        options.checked &= !claim.suspended;
    }
    options
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use serde_json::json;

    use super::*;

    fn registered(namespace: &str, proxy_url: Option<&str>) -> Claim {
        let cluster = json!({"server": "https://127.0.0.1:6443", "proxy-url": proxy_url});
        let location = cluster_tracker::Kubeconfig::single(cluster, json!({})).location(None);
        let id = ClusterId::new(namespace, "a");
        Claim::of_registration(&id, location.unwrap(), Settings::default())
    }

    fn later(claim: Claim) -> Claim {
        Claim {
            created: Some(jiff::Timestamp::MAX),
            ..claim
        }
    }

    #[test]
    fn a_later_claim_of_another_namespace_changes_no_check_and_no_timing() {
        let first = registered("b", None);
        let intruder = Claim {
            suspended: true,
            settings: Some(Settings::default().with_connect_timeout(Duration::from_hours(1))),
            ..later(registered("a", None))
        };
        let route = &planned(&[intruder, first.clone()], false).routes[&own_route()];
        assert!(route.options.checked);
        assert_eq!(route.options.settings, [Settings::default()]);
        assert_eq!(route.claimants, [first.claimant]);
    }

    fn own_route() -> Route {
        registered("", None).route
    }

    fn planned(claims: &[Claim], is_allowed: bool) -> Plan {
        let claims: Vec<Arc<Claim>> = claims.iter().cloned().map(Arc::new).collect();
        let facts = AddressFacts {
            claims: &claims,
            own_route: &own_route(),
            is_allowed,
            defaults: &Settings::default(),
        };
        plan(&facts, |route| {
            route
                .proxy()
                .is_some_and(|proxy| proxy.host() == "hub.test")
        })
    }

    #[test]
    fn a_route_that_all_claims_share_is_the_usual_one() {
        let claims = ["a", "b"].map(|namespace| registered(namespace, Some("http://one.test")));
        assert_eq!(planned(&claims, false).usual, claims[0].route);
    }

    #[test]
    fn no_claim_draws_the_callers_of_another_to_its_proxy() {
        let intruder = later(registered("a", Some("http://one.test")));
        let provisioning = Claim::of_control_plane(&ClusterId::new("b", "a"), own_route());
        for victim in [
            registered("b", None),
            registered("b", Some("http://two.test")),
            registered("b", Some("http://other:login@one.test")),
            provisioning,
        ] {
            let route = victim.route.clone();
            assert_eq!(planned(&[intruder.clone(), victim], false).usual, route);
        }
        assert_eq!(planned(&[intruder], true).usual, own_route());
    }

    #[test]
    fn a_registration_speaks_for_the_control_plane_beside_it() {
        let behind_a_proxy = registered("a", Some("http://one.test"));
        let control_plane = Claim::of_control_plane(&ClusterId::new("a", "a"), own_route());
        let plan = planned(&[behind_a_proxy.clone(), control_plane], false);
        assert_eq!(plan.usual, behind_a_proxy.route);
    }

    #[test]
    fn a_route_through_the_hub_is_the_hubs_own() {
        let plan = planned(&[registered("a", Some("http://hub.test"))], false);
        assert_eq!(plan.usual, own_route());
        assert_eq!(plan.routes[&own_route()].claimants.len(), 1);
    }

    #[test]
    fn a_claim_cannot_have_an_allowed_address_refused() {
        let hasty = Claim {
            server_name: "unknown.test".into(),
            settings: Some(Settings::default().with_connect_timeout(Duration::from_millis(1))),
            ..registered("a", None)
        };
        let route = &planned(&[hasty], true).routes[&own_route()];
        assert!(!route.trusts_verdicts);
        assert!(route.options.server_names.contains("127.0.0.1"));
        assert!(route.options.settings.contains(&Settings::default()));
    }
}
