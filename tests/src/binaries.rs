//! Finds etcd, kube-apiserver and the other tools, and installs them on first use.

use std::{
    env,
    fs::{self, File},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, bail, ensure};

const SERVERS: [&str; 2] = ["etcd", "kube-apiserver"];
const SERVER_PACKAGES: [&str; 3] = [
    "kubernetes-server=1.34.3",
    "kubernetes-client=1.34.3",
    "etcd",
];
const RELEASES: &str =
    "https://github.com/kubernetes-sigs/controller-tools/releases/download/envtest-v1.34.1";
/// SHA-512 of each platform's archive, from controller-tools' envtest-releases.yaml.
const CHECKSUMS: [(&str, &str, &str, &str); 4] = [
    (
        "macos",
        "x86_64",
        "darwin-amd64",
        "d9e0464dc1708c36ab41147b5e364c8b8e201eafc14c299dcbe58ebeaa82c651b8e834647167a951ded8c6d08c616aadbae1673a54743f9c8fa15a278c78c0c0",
    ),
    (
        "macos",
        "aarch64",
        "darwin-arm64",
        "43d7c10b74100d20044df7c73be03e26f8243a9cb7c1d3035e581ee7bb0c7ffcaf759b9e182186b5bb2f47d1608835414ca443181a02d9ecb6c9cf04b43e3809",
    ),
    (
        "linux",
        "x86_64",
        "linux-amd64",
        "c5e7c237ae18a8c65d0df1214b864ecd19aa9ff4f1383dbd477c202546d778c0f74efe15750ec38f57d8de26ba17cd62f404446cdd3c975399a5d4589de35cdd",
    ),
    (
        "linux",
        "aarch64",
        "linux-arm64",
        "bf13d2456183e66d084e28e1c9eed6a408fb77a06d8d1fd0461a7d9bc0c90b63d29ea67870b28f80d1f992acb026007d6f43987753c859c81d6a78bc1ca2c903",
    ),
];

/// The folder with etcd and kube-apiserver: `KUBEBUILDER_ASSETS`, else the cache, which is filled
/// from conda-forge if a conda client is installed, else from the envtest release.
pub fn servers() -> Result<PathBuf> {
    if let Some(assets) = env::var_os("KUBEBUILDER_ASSETS")
        .filter(|assets| !assets.is_empty())
        .map(PathBuf::from)
    {
        ensure!(
            SERVERS.iter().all(|name| assets.join(name).exists()),
            "KUBEBUILDER_ASSETS={assets:?} lacks etcd or kube-apiserver"
        );
        return Ok(assets);
    }
    cached("kubernetes-1.34", |prefix| {
        conda(prefix, &SERVER_PACKAGES).or_else(|error| {
            eprintln!("{error:#}; downloading the envtest release instead");
            let here = CHECKSUMS
                .iter()
                .find(|(os, arch, ..)| (*os, *arch) == (env::consts::OS, env::consts::ARCH));
            let (_, _, platform, checksum) =
                here.context("no envtest release for this platform; set KUBEBUILDER_ASSETS")?;
            unpack_envtest(
                &format!("{RELEASES}/envtest-v1.34.1-{platform}.tar.gz"),
                checksum,
                &prefix.join("bin"),
            )
        })
    })
}

/// A tool from `PATH`, else from conda-forge.
pub fn tool(name: &str, package: &str) -> Result<PathBuf> {
    on_path(name).map_or_else(
        || Ok(cached(package, |prefix| conda(prefix, &[package]))?.join(name)),
        Ok,
    )
}

pub fn kubectl() -> Result<PathBuf> {
    beside_servers("kubectl", "kubernetes-client=1.34.3")
}

/// The one that came with the servers, else one from `PATH` or conda-forge.
pub fn beside_servers(name: &str, package: &str) -> Result<PathBuf> {
    let beside = servers()?.join(name);
    if beside.exists() {
        return Ok(beside);
    }
    tool(name, package)
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

fn cached(name: &str, install: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let home = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let root = home
        .context("no home folder; set XDG_CACHE_HOME")?
        .join("clusterhub-testbed");
    fs::create_dir_all(&root)?;
    let lock = File::create(root.join("lock"))?;
    lock.lock()?;
    let prefix = root.join(name);
    let done = root.join(name).join("installed");
    if !done.exists() {
        eprintln!("installing {name} into {}", root.display());
        // What an interrupted attempt left.
        let _ = fs::remove_dir_all(&prefix);
        install(&prefix)?;
        File::create(done)?;
    }
    Ok(prefix.join("bin"))
}

fn conda(prefix: &Path, packages: &[&str]) -> Result<()> {
    let client = ["micromamba", "mamba", "conda"]
        .into_iter()
        .find_map(on_path);
    let mut create = Command::new(
        client.with_context(|| format!("no micromamba, mamba or conda to install {packages:?}"))?,
    );
    run(create
        .args([
            "create",
            "-y",
            "-q",
            "--override-channels",
            "-c",
            "conda-forge",
            "-p",
        ])
        .arg(prefix)
        .args(packages))
}

/// Downloads an envtest archive, and unpacks it only if it has this SHA-512.
pub fn unpack_envtest(url: &str, checksum: &str, into: &Path) -> Result<()> {
    let archive = tempfile::NamedTempFile::new()?;
    run(Command::new("curl")
        .args(["-fsSL", "--max-time", "900", url, "-o"])
        .arg(archive.path()))?;
    let digest = ring::digest::digest(&ring::digest::SHA512, &fs::read(&archive)?);
    let found: String = digest
        .as_ref()
        .iter()
        .map(|byte| format!("{byte:02x}"))
        .collect();
    ensure!(found == checksum, "{url} has the wrong checksum: {found}");
    fs::create_dir_all(into)?;
    run(Command::new("tar")
        .arg("-xzf")
        .arg(archive.path())
        .args(["--strip-components=2", "-C"])
        .arg(into))
}

fn run(command: &mut Command) -> Result<()> {
    let output = command
        .output()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    if !output.status.success() {
        bail!(
            "{:?} failed: {}",
            command.get_program(),
            String::from_utf8_lossy(&output.stderr).trim()
        );
    }
    Ok(())
}
