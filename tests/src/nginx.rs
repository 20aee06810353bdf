//! A real nginx, set up as an ingress for WebSockets is.

use std::{net::SocketAddr, process::Command};

use tokio::net::TcpStream;

use crate::{
    pki::AUTHORITY,
    ports::free_port,
    process::{Process, Scratch},
    tools, until,
};

pub struct Nginx {
    pub address: SocketAddr,
    _process: Process,
    _folder: Scratch,
}

impl Nginx {
    /// Ends TLS, and passes the path `/agents` on in clear.
    pub async fn to(upstream: SocketAddr) -> Self {
        let folder = Scratch::default();
        let address = SocketAddr::from(([127, 0, 0, 1], free_port()));
        let pair = AUTHORITY.issue("nginx");
        let certificate = folder.write("tls.crt", pair.certificate);
        let key = folder.write("tls.key", pair.key);
        let scratch = folder.path("");
        let config = format!(
            r#"daemon off;
master_process off;
# It is ignored unless the tests run as root. The default group does not exist everywhere.
user root root;
pid {scratch}/pid;
events {{}}
http {{
    access_log off;
    client_body_temp_path {scratch};
    proxy_temp_path {scratch};
    fastcgi_temp_path {scratch};
    scgi_temp_path {scratch};
    uwsgi_temp_path {scratch};
    server {{
        listen {address} ssl;
        ssl_certificate {certificate};
        ssl_certificate_key {key};
        location /agents {{
            proxy_pass http://{upstream};
            proxy_http_version 1.1;
            proxy_set_header Upgrade $http_upgrade;
            proxy_set_header Connection upgrade;
        }}
    }}
}}
"#
        );
        let mut command = Command::new(tools::program("nginx"));
        command.args(["-p", &scratch, "-e", "stderr"]);
        command.args(["-c", &folder.write("nginx.conf", config)]);
        let mut process = Process::spawn(&mut command, folder.path("log"));
        let listening = async || {
            assert!(process.exited().is_none(), "nginx ended: {}", process.log());
            TcpStream::connect(address).await
        };
        until(listening, Result::is_ok).await.unwrap();
        Self {
            address,
            _process: process,
            _folder: folder,
        }
    }
}
