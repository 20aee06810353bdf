//! The flags that `clusterhub run -h` shows.

use clap::Arg;

const COMMON: [&str; 17] = [
    "standalone",
    "kubeconfig",
    "context",
    "state-dir",
    "log-level",
    "listen",
    "auth",
    "tls-cert-file",
    "tls-key-file",
    "proxy-listen",
    "proxy-password-file",
    "gateway-listen",
    "tunnel-listen",
    "namespace",
    "discover",
    "notify-url-file",
    "leader-elect",
];

pub fn only_in_long_help_unless_common(flag: Arg) -> Arg {
    let is_common = flag.get_long().is_some_and(|name| COMMON.contains(&name));
    flag.hide_short_help(!is_common)
}
