//! Charges a store's objects to their namespaces, and leaves out what a namespace has no room for.

use std::collections::HashMap;

use super::ObjectKey;
use crate::{Charge, Growth, MemoryBudget};

pub(super) struct Tenants {
    budget: MemoryBudget,
    resource: String,
    charges: HashMap<String, Charge>,
    /// For each namespace, the smallest request for memory that was refused.
    refused: HashMap<String, Request>,
}

#[derive(Clone, Copy)]
struct Request {
    bytes: usize,
    growth: Growth,
}

impl Tenants {
    pub fn new(budget: &MemoryBudget, resource: String) -> Self {
        Self {
            budget: budget.clone(),
            resource,
            charges: HashMap::new(),
            refused: HashMap::new(),
        }
    }

    /// For a list under way, which is charged only what it adds to the store.
    pub fn for_list(&self) -> Self {
        Self::new(&self.budget, self.resource.clone())
    }

    /// Whether an object that takes `old` bytes, or none, may take `new` ones.
    pub fn admits(&mut self, key: &ObjectKey, old: usize, new: usize) -> bool {
        if new <= old {
            return true;
        }
        let request = Request {
            bytes: new - old,
            growth: if old == 0 {
                Growth::Addition
            } else {
                Growth::Change
            },
        };
        if self.has_room(key.namespace(), request) {
            return true;
        }
        let least = self.refused.entry(key.namespace().into()).or_insert_with(|| {
            tracing::warn!(
                resource = self.resource,
                object = %key,
                "its namespace has used its share of the memory, so this and any later object there is left out"
            );
            request
        });
        if request.bytes < least.bytes {
            *least = request;
        }
        false
    }

    /// Notes that an object of this namespace took `old` bytes, and now takes `new` ones.
    pub fn count(&mut self, namespace: &str, old: usize, new: usize) {
        if old == new {
            return;
        }
        let charge = self.charges.entry(namespace.into());
        let charge = charge.or_insert_with(|| self.budget.charge(namespace));
        charge.set(charge.bytes() + new - old);
        if charge.bytes() == 0 {
            self.charges.remove(namespace);
        }
    }

    /// Starts again from what a list has left out, and from the store that it has made.
    pub fn recount<'a>(
        &mut self,
        list: Self,
        footprints: impl Iterator<Item = (&'a ObjectKey, usize)>,
    ) {
        drop(list.charges);
        self.refused = list.refused;
        self.charges.clear();
        for (key, bytes) in footprints {
            self.count(key.namespace(), 0, bytes);
        }
    }

    pub fn has_room_for_refused(&self) -> bool {
        let mut refused = self.refused.iter();
        refused.any(|(namespace, request)| self.has_room(namespace, *request))
    }

    fn has_room(&self, namespace: &str, Request { bytes, growth }: Request) -> bool {
        self.budget
            .charge(namespace)
            .has_room_for(bytes, growth)
            .is_ok()
    }
}
