//! The `clusterhub` binary.

fn main() -> std::process::ExitCode {
    clusterhub::main()
}
