//! Lets each namespace have one set at a time read or packed. That bounds the memory and the cores
//! that a namespace takes, and a set that waits holds no worker.

use std::collections::{HashMap, HashSet, VecDeque};

use cluster_tracker::{ObjectKey, Priority, Queue};
use parking_lot::Mutex;

/// By namespace.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<String, Line>>);

#[derive(Default)]
struct Line {
    is_taken: bool,
    waiting: VecDeque<ObjectKey>,
    members: HashSet<ObjectKey>,
}

/// Dropping this queues the set that has waited longest.
pub struct Turn<'a> {
    turns: &'a Turns,
    namespace: &'a str,
    queue: &'a Queue<ObjectKey>,
}

impl Turns {
    /// None if the set must wait.
    pub fn take<'a>(&'a self, set: &'a ObjectKey, queue: &'a Queue<ObjectKey>) -> Option<Turn<'a>> {
        let mut lines = self.0.lock();
        let line = lines.entry(set.namespace().into()).or_default();
        if line.is_taken {
            if line.members.insert(set.clone()) {
                line.waiting.push_back(set.clone());
            }
            return None;
        }
        line.is_taken = true;
        Some(Turn {
            turns: self,
            namespace: set.namespace(),
            queue,
        })
    }
}

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        let mut lines = self.turns.0.lock();
        let next = lines.get_mut(self.namespace).and_then(|line| {
            line.is_taken = false;
            line.members.take(&line.waiting.pop_front()?)
        });
        match next {
            Some(next) => self.queue.add(next, Priority::Fresh),
            None => drop(lines.remove(self.namespace)),
        }
    }
}
