//! Nine in ten clusters go dark at once, each with a change pending, and later all return at once.

use super::{
    Arrivals, Failure, Order, Protection, SAMPLING_TIME, Sample, Stage, Subject, outcome::longest,
};
use crate::{
    fleet::{cpu_seconds, mebibytes},
    report::{Report, now, percentile},
};

/// Seconds.
const PATIENCE: f64 = 240.0;
const NORMAL_FROM: f64 = 15.0;

/// The delivery of one change to each of the nine tenths.
struct Wave {
    /// Seconds until the last had arrived, or until it was given up.
    took: f64,
    /// The same until the first, and until half of them had.
    first: f64,
    half: f64,
    missing: usize,
    /// The changes to the other clusters meanwhile.
    samples: Vec<Sample>,
}

impl Stage {
    pub(super) async fn close_and_reopen<S: Subject>(
        &self,
        subject: &S,
        arrivals: &Arrivals,
        report: &mut Report,
    ) {
        let running = self.start(subject, Protection::SidecarWithHub).await;
        self.converge::<S>(&running, arrivals).await;
        let calm = self.sample::<S>(SAMPLING_TIME, arrivals).await;
        let usual = percentile(calm.iter().map(|sample| sample.took).collect(), 50);
        let closing = self.shape.failing_objects(Order::Interleaved);

        let value = arrivals.next_value();
        let (no_fault, ()) = tokio::join!(
            self.follow::<S>(&closing, value, arrivals),
            self.give_all::<S>(&closing, value)
        );
        running.until_idle().await;

        let cpu_before = [&running.controller, &running.hub.process].map(cpu_seconds);
        self.set_failing(Failure::BlackHole, true);
        let (value, dark) = tokio::join!(
            self.change_all::<S>(&closing, arrivals),
            self.sample::<S>(S::GIVES_UP_AFTER, arrivals)
        );
        let cpu = [
            (
                "the controller",
                cpu_seconds(&running.controller) - cpu_before[0],
            ),
            ("the hub", cpu_seconds(&running.hub.process) - cpu_before[1]),
        ];
        self.set_failing(Failure::BlackHole, false);
        let back = self.follow::<S>(&closing, value, arrivals).await;

        let name = format!("{} of {}", closing.len(), self.shape.clusters);
        let worst = longest(&dark, 0.0);
        report.compare(
            &format!("{name} go dark: a change to a healthy cluster"),
            &[
                ("longest", worst),
                ("usual", usual),
                (
                    "longest behind as many changes with no fault",
                    longest(&no_fault.samples, 0.0),
                ),
            ],
            "s",
            Some(("at most 6 s over the usual", worst <= usual + 6.0)),
        );
        let later = longest(&dark, NORMAL_FROM);
        let slack = S::TARGETS.slack;
        report.one(
            &format!("the longest from {NORMAL_FROM} s after the fault"),
            later,
            "s",
            Some((
                &format!("at most 1.5 x the usual + {slack} s"),
                later <= 1.5 * usual + slack,
            )),
        );
        let delayed = dark.iter().filter(|sample| sample.took > usual + 1.0);
        let last_delayed = delayed.map(|sample| sample.made).fold(0.0, f64::max);
        report.one(
            "the last change to be delayed by a second is made after",
            last_delayed,
            "s",
            None,
        );
        report.compare("CPU during the outage", &cpu, "s", None);

        let worst = longest(&back.samples, 0.0);
        report.one(
            &format!("{name} return: the longest change to a healthy cluster"),
            worst,
            "s",
            Some(("at most 2 x the usual + 1 s", worst <= 2.0 * usual + 1.0)),
        );
        report.compare(
            "all have their changes",
            &[
                ("after the fault ends", back.took),
                ("with no fault", no_fault.took),
            ],
            "s",
            Some((
                "1.2 x",
                back.missing == 0 && back.took <= 1.2 * no_fault.took,
            )),
        );
        let steps = [
            ("the first", back.first),
            ("half", back.half),
            ("the first with no fault", no_fault.first),
            ("half with no fault", no_fault.half),
        ];
        report.compare("on the way there", &steps, "s", None);
        if back.missing > 0 {
            report.one(
                "changes that have not arrived by then",
                back.missing as f64,
                "",
                None,
            );
        }
        report.one(
            "the hub's peak of memory",
            mebibytes(&running.hub.process, "VmHWM"),
            "MiB",
            None,
        );
    }

    /// Samples the healthy clusters until these objects have a value.
    async fn follow<S: Subject>(
        &self,
        objects: &[String],
        value: u64,
        arrivals: &Arrivals,
    ) -> Wave {
        let since = now();
        let times = || objects.iter().map(|object| arrivals.time(object, value));
        let goes_on = |elapsed| elapsed < PATIENCE && times().any(|time| time.is_none());
        let samples = self.sample_while::<S>(goes_on, arrivals).await;
        let seconds = Vec::from_iter(times().map(|time| time.unwrap_or_else(now) - since));
        let after = |percent| percentile(seconds.clone(), percent);
        Wave {
            took: after(100),
            first: after(0),
            half: after(50),
            missing: times().filter(Option::is_none).count(),
            samples,
        }
    }
}
