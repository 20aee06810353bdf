//! Results as JSON, a Markdown table and SVG plots, rewritten after each figure.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Serialize;

#[derive(Serialize)]
struct Figure {
    scenario: String,
    measure: String,
    unit: String,
    values: Vec<(String, f64)>,
    /// The target, and whether it was met.
    target: Option<(String, bool)>,
}

pub struct Report {
    folder: PathBuf,
    scenario: String,
    figures: Vec<Figure>,
}

fn number(value: f64) -> String {
    let decimals = if value >= 100.0 || value.fract() == 0.0 {
        0
    } else if value >= 1.0 {
        1
    } else {
        2
    };
    format!("{value:.decimals$}")
}

impl Figure {
    fn row(&self) -> String {
        let one = |(name, value): &(String, f64)| {
            format!("{name} {} {}", number(*value), self.unit)
                .trim()
                .to_owned()
        };
        let values = self.values.iter().map(one).collect::<Vec<_>>().join("; ");
        let target = self
            .target
            .as_ref()
            .map(|(target, met)| format!("{target}: {}", if *met { "met" } else { "**missed**" }));
        format!(
            "| {} | {} | {values} | {} |\n",
            self.scenario,
            self.measure,
            target.unwrap_or_default()
        )
    }

    fn plot(&self) -> String {
        let most = self
            .values
            .iter()
            .map(|(_, value)| *value)
            .fold(f64::MIN_POSITIVE, f64::max);
        let height = 52 + 30 * self.values.len();
        let title = &self.measure;
        let size = format!(r#"width="720" height="{height}""#);
        let font = r#"font-family="sans-serif" font-size="14""#;
        let mut elements = vec![
            format!(r#"<svg xmlns="http://www.w3.org/2000/svg" {size} {font}>"#),
            format!(r##"<rect {size} fill="#fff"/>"##),
            format!(r#"<text x="12" y="24" font-weight="bold">{title}</text>"#),
        ];
        for (row, (name, value)) in self.values.iter().enumerate() {
            let top = 42 + 30 * row;
            let baseline = top + 15;
            let width = (value / most * 390.0).max(1.5);
            let colour = if row == 0 { "#1a8754" } else { "#8a98af" };
            let label = format!("{} {}", number(*value), self.unit);
            let label_at = 228.0 + width;
            elements.extend([
                format!(r#"<text x="210" y="{baseline}" text-anchor="end">{name}</text>"#),
                format!(
                    r#"<rect x="220" y="{top}" width="{width:.1}" height="20" fill="{colour}"/>"#
                ),
                format!(r#"<text x="{label_at:.0}" y="{baseline}">{label}</text>"#),
            ]);
        }
        elements.concat() + "</svg>\n"
    }
}

impl Report {
    pub fn new(folder: &Path) -> Self {
        fs::create_dir_all(folder).unwrap();
        Self {
            folder: folder.into(),
            scenario: String::new(),
            figures: Vec::new(),
        }
    }

    pub fn start(&mut self, scenario: &str, number: usize, of: usize) -> &mut Self {
        eprintln!("[{number}/{of}] {scenario}");
        self.scenario = scenario.into();
        self
    }

    /// One value, with its target.
    pub fn one(&mut self, measure: &str, value: f64, unit: &str, target: Option<(&str, bool)>) {
        self.compare(measure, &[("", value)], unit, target);
    }

    pub fn compare(
        &mut self,
        measure: &str,
        values: &[(&str, f64)],
        unit: &str,
        target: Option<(&str, bool)>,
    ) {
        let figure = Figure {
            scenario: self.scenario.clone(),
            measure: measure.into(),
            unit: unit.into(),
            values: values
                .iter()
                .map(|(name, value)| ((*name).into(), *value))
                .collect(),
            target: target.map(|(target, met)| (target.into(), met)),
        };
        eprint!("    {}", figure.row());
        if values.len() > 1 {
            let number = self
                .figures
                .iter()
                .filter(|other| other.scenario == self.scenario)
                .count()
                + 1;
            fs::write(
                self.folder.join(format!("{}-{number}.svg", self.scenario)),
                figure.plot(),
            )
            .unwrap();
        }
        self.figures.push(figure);
        fs::write(
            self.folder.join("results.json"),
            serde_json::to_string_pretty(&self.figures).unwrap(),
        )
        .unwrap();
        fs::write(self.folder.join("results.md"), self.table()).unwrap();
    }

    /// Reports a cost at a scenario's size and then at a tenth of it, and checks that the cost grows
    /// no faster than the size.
    pub fn growth(&mut self, measure: &str, [full, tenth]: [f64; 2], unit: &str) {
        let values = [("full size", full), ("a tenth", tenth)];
        let target = ("at most 12 x a tenth", full <= tenth * 12.0);
        self.compare(measure, &values, unit, Some(target));
    }

    pub fn table(&self) -> String {
        let rows: String = self.figures.iter().map(Figure::row).collect();
        format!("| scenario | measure | result | target |\n|---|---|---|---|\n{rows}")
    }

    pub fn missed_targets(&self) -> usize {
        let missed = |figure: &&Figure| matches!(figure.target, Some((_, false)));
        self.figures.iter().filter(missed).count()
    }
}

pub fn percentile(mut samples: Vec<f64>, percent: usize) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[(samples.len() * percent).div_ceil(100).max(1) - 1]
}

/// Seconds since the epoch: the clock that all processes of a run share.
pub fn now() -> f64 {
    jiff::Timestamp::now().as_duration().as_secs_f64()
}

pub async fn pause(seconds: f64) {
    tokio::time::sleep(std::time::Duration::from_secs_f64(seconds.max(0.0))).await;
}
