//! The hub, as a binary of this package, because Cargo builds no other package's binary for a test.

use clusterhub_core::config::timings::Timings;

fn main() -> std::process::ExitCode {
    if let Ok(timings) = std::env::var("HUB_UNDER_TEST_TIMINGS") {
        serde_json::from_str::<Timings>(&timings).unwrap().install();
    }
    clusterhub_cli::main()
}
