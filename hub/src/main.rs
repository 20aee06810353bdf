//! The `clusterhub` binary.

/// Long-lived cache entries lie between the short-lived parts of requests. glibc's allocator
/// is slow to search the gaps that this leaves, and cannot give them back to the system.
#[cfg(target_os = "linux")]
#[global_allocator]
static ALLOCATOR: tikv_jemallocator::Jemalloc = tikv_jemallocator::Jemalloc;

fn main() -> std::process::ExitCode {
    clusterhub_cli::main()
}
