//! The hub, as a binary of this package, because Cargo builds no other package's binary for a test.

fn main() -> std::process::ExitCode {
    clusterhub::main()
}
