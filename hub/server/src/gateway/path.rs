//! Reads the gateway's paths, and refuses any that could lead out of a cluster.

use cluster_tracker::ClusterId;
use clusterhub_core::kubernetes::marks::is_object_name;
use http::Uri;
use percent_encoding::percent_decode_str;

const PREFIX: &str = "/clusters";
/// Each proxy on the way may decode a path once.
const MAX_DECODINGS: usize = 4;

#[derive(Debug, PartialEq)]
pub enum GatewayPath<'a> {
    /// The list of the clusters that the caller may reach.
    Clusters,
    /// `rest` starts with a slash, or is empty.
    Cluster {
        id: ClusterId,
        rest: &'a str,
    },
    Unknown,
    Unsafe,
}

pub fn route(path: &str) -> GatewayPath<'_> {
    let below = match path.strip_prefix(PREFIX) {
        Some("" | "/") => return GatewayPath::Clusters,
        Some(below) => below,
        None => return GatewayPath::Unknown,
    };
    let mut segments = below.splitn(4, '/');
    let (Some(""), Some(namespace), Some(name)) =
        (segments.next(), segments.next(), segments.next())
    else {
        return GatewayPath::Unknown;
    };
    if !is_object_name(namespace) || !is_object_name(name) {
        return GatewayPath::Unknown;
    }
    let rest = &below["//".len() + namespace.len() + name.len()..];
    if !stays_below(rest) {
        return GatewayPath::Unsafe;
    }
    GatewayPath::Cluster {
        id: ClusterId::new(namespace, name),
        rest,
    }
}

pub fn prefix_of(id: &ClusterId) -> String {
    format!("{PREFIX}/{}/{}", id.namespace(), id.name())
}

/// Whether a path stays below the cluster's URL. That URL may itself have a path beside those of
/// other clusters, as behind Rancher. So nothing passes that any server or proxy might read as
/// `..`.
pub fn stays_below(path: &str) -> bool {
    let mut decoded = path.to_owned();
    for _ in 0..MAX_DECODINGS {
        let Ok(again) = percent_decode_str(&decoded).decode_utf8() else {
            return false;
        };
        if again == decoded {
            return !decoded.split(['/', '\\']).any(is_dots);
        }
        decoded = again.into();
    }
    false
}

fn is_dots(segment: &str) -> bool {
    let name = segment
        .split([';', '?', '#', '\0'])
        .next()
        .unwrap_or_default();
    let mut visible = name
        .chars()
        .filter(|c| !c.is_whitespace() && !c.is_control())
        .peekable();
    visible.peek().is_some() && visible.all(|c| c == '.')
}

pub fn is_watch(uri: &Uri) -> bool {
    let mut parameters = form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes());
    parameters.any(|(name, value)| name == "watch" && value != "false" && value != "0")
}

/// Whether the API server passes the request on to a pod, a Service or a node.
pub fn leads_beyond_the_server(rest: &str) -> bool {
    let segments: Vec<&str> = rest.splitn(9, '/').collect();
    matches!(
        segments[..],
        ["", "api", _, "namespaces", _, _, _, "proxy", ..]
            | ["", "api", _, "nodes", _, "proxy", ..]
    )
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_spelling_of_a_path_leaves_its_cluster() {
        for rest in [
            "/../b",
            "/api/..",
            "/%2e%2E/b",
            "/.%2e/b",
            "/a%2f..%2fb",
            "/%252e%252e/b",
            "/..\\b",
            "/..%5cb",
            "/..;x/b",
            "/..%00/b",
            "/.%09./b",
            "/..%20/b",
            "/..%3fx",
            "/%c0%ae%c0%ae/b",
            "/./b",
            "/%2525252525252e",
        ] {
            assert_eq!(
                route(&format!("/clusters/n/a{rest}")),
                GatewayPath::Unsafe,
                "{rest}"
            );
        }
        for path in [
            "/",
            "/api",
            "/clustersx/n/a",
            "/clusters//n/a",
            "/clusters/n",
            "/clusters/n/..",
            "/clusters/n/a%2fb",
            "/clusters/N/a",
        ] {
            assert_eq!(route(path), GatewayPath::Unknown, "{path}");
        }
        for rest in [
            "",
            "/",
            "/api/v1/secrets/a..b",
            "/.well-known/x",
            "/roles/system%3Aa",
        ] {
            let id = ClusterId::new("n", "a.b");
            assert_eq!(
                route(&format!("/clusters/n/a.b{rest}")),
                GatewayPath::Cluster { id, rest }
            );
        }
    }
}
