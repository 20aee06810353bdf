//! The last release, which runs beside this hub wherever a figure rests on the machine or on a
//! library, and so has no fixed target.

use std::{path::Path, sync::LazyLock};

use testbed::hub::build_release;

use crate::{contender::OURS, installed::Installed, report::Report};

pub const RELEASE: &str = "21ea79c";

/// How much worse a figure may look by chance.
#[derive(Clone, Copy)]
pub struct Noise(f64);

impl Noise {
    pub const OF_MEMORY: Self = Self(1.05);
    pub const OF_TIME: Self = Self(1.2);
    /// The worst of some dozen samples, on cores that are full.
    pub const OF_A_WORST_CASE: Self = Self(2.0);
}

/// Is built on first use.
pub fn binary() -> &'static Path {
    static HUB: LazyLock<Installed> = LazyLock::new(|| Installed::copy_of(&build_release(RELEASE)));
    &HUB.binary
}

impl Report {
    /// Reports a figure of this hub and then of the release, where less is better.
    pub fn guard(&mut self, measure: &str, [ours, released]: [f64; 2], unit: &str, noise: Noise) {
        let target = format!("at most {} x {RELEASE}", noise.0);
        let is_met = ours <= released * noise.0;
        let values = [(OURS, ours), (RELEASE, released)];
        self.compare(measure, &values, unit, Some((&target, is_met)));
    }
}
