use std::process::Command;

use testbed::{binaries::unpack_envtest, process::Scratch};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

#[tokio::test]
async fn an_envtest_archive_is_unpacked_only_with_the_right_checksum() {
    let folder = Scratch::default();
    std::fs::create_dir_all(folder.path("controller-tools/envtest")).unwrap();
    folder.write("controller-tools/envtest/etcd", "the binary");
    let archive = Command::new("tar")
        .args(["-czf", "-", "-C", &folder.path(""), "controller-tools"])
        .output()
        .unwrap()
        .stdout;
    let digest = ring::digest::digest(&ring::digest::SHA512, &archive);
    let checksum: String = digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}/envtest.tar.gz", listener.local_addr().unwrap());

    for (checksum, unpacked) in [
        ("0".repeat(128), None),
        (checksum, Some("the binary".to_owned())),
    ] {
        let url = url.clone();
        let into = folder.path("bin");
        let download =
            tokio::task::spawn_blocking(move || unpack_envtest(&url, &checksum, into.as_ref()));
        let (mut stream, _) = listener.accept().await.unwrap();
        assert!(stream.read(&mut [0; 1024]).await.unwrap() > 0);
        let head = format!(
            "HTTP/1.1 200 OK\r\ncontent-length: {}\r\n\r\n",
            archive.len()
        );
        stream
            .write_all(&[head.as_bytes(), &archive].concat())
            .await
            .unwrap();
        assert_eq!(download.await.unwrap().is_ok(), unpacked.is_some());
        assert_eq!(
            std::fs::read_to_string(folder.path("bin/etcd")).ok(),
            unpacked
        );
    }
}
