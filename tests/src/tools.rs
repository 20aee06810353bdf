//! Finds etcd, kube-apiserver and the other programs that tests run, and fetches each on first use.
//!
//! `tests/tools.lock` names their archives. A program that it lacks for this platform must be on
//! `PATH`.

use std::{
    env,
    fs::{self, File},
    io::{Cursor, Read},
    path::{Path, PathBuf},
    sync::{Arc, LazyLock},
    time::Duration,
};

use anyhow::{Context, Result, bail, ensure};
use aws_lc_rs::digest::{SHA256, SHA512, digest};
use serde::Deserialize;
use ureq::tls::{RootCerts, TlsConfig};

const DOWNLOAD_TIME: Duration = Duration::from_mins(15);
const MAX_ARCHIVE_BYTES: u64 = 512 << 20;

static LOCKED: LazyLock<Vec<Package>> =
    LazyLock::new(|| serde_saphyr::from_str(include_str!("../tools.lock")).expect("tools.lock"));

/// Archives that are unpacked into one folder.
#[derive(Deserialize)]
struct Package {
    platform: String,
    /// Relative to that folder.
    programs: Vec<PathBuf>,
    archives: Vec<Archive>,
}

#[derive(Deserialize)]
pub struct Archive {
    pub url: String,
    /// `sha256:HEX` or `sha512:HEX`.
    pub checksum: String,
}

/// The path of a program: the one in `KUBEBUILDER_ASSETS`, else the locked one, else the one on
/// `PATH`.
pub fn program(name: &str) -> PathBuf {
    find(name).unwrap_or_else(|error| panic!("cannot get {name}: {error:#}"))
}

pub fn on_path(name: &str) -> Option<PathBuf> {
    env::split_paths(&env::var_os("PATH")?)
        .map(|folder| folder.join(name))
        .find(|path| path.is_file())
}

fn find(name: &str) -> Result<PathBuf> {
    if let Some(assets) = env::var_os("KUBEBUILDER_ASSETS").filter(|assets| !assets.is_empty()) {
        let assets = PathBuf::from(assets);
        ensure!(
            assets.join("kube-apiserver").exists(),
            "KUBEBUILDER_ASSETS={assets:?} has no kube-apiserver"
        );
        if assets.join(name).exists() {
            return Ok(assets.join(name));
        }
    }
    let platform = format!("{}-{}", env::consts::OS, env::consts::ARCH);
    for package in LOCKED.iter().filter(|package| package.platform == platform) {
        if let Some(program) = package.programs.iter().find(|path| path.ends_with(name)) {
            return Ok(package.installed()?.join(program));
        }
    }
    on_path(name).with_context(|| format!("none can be fetched for {platform}; put it on PATH"))
}

impl Package {
    /// Its folder in the cache. The name follows from the checksums, so a new version gets another.
    fn installed(&self) -> Result<PathBuf> {
        let checksums: String = self.archives.iter().map(|one| &*one.checksum).collect();
        let name = hex::encode(&digest(&SHA256, checksums.as_bytes()).as_ref()[..8]);
        let cache = cache()?;
        let folder = cache.join(name);
        if folder.exists() {
            return Ok(folder);
        }
        fs::create_dir_all(&cache)?;
        let lock = File::create(folder.with_extension("lock"))?;
        lock.lock()?;
        if !folder.exists() {
            let partial = tempfile::tempdir_in(&cache)?;
            for archive in &self.archives {
                eprintln!("fetching {}", archive.url);
                archive.fetch(partial.path())?;
            }
            fs::rename(partial.keep(), &folder)?;
        }
        Ok(folder)
    }
}

fn cache() -> Result<PathBuf> {
    let home = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .or_else(|| Some(env::home_dir()?.join(".cache")));
    let home = home.context("no home folder; set XDG_CACHE_HOME")?;
    Ok(home.join("clusterhub-testbed"))
}

impl Archive {
    /// Downloads it, and unpacks it only if it has the right checksum.
    pub fn fetch(&self, into: &Path) -> Result<()> {
        let url = &self.url;
        let bytes = download(url).with_context(|| format!("cannot download {url}"))?;
        let (algorithm, expected) = match self.checksum.split_once(':') {
            Some(("sha256", expected)) => (&SHA256, expected),
            Some(("sha512", expected)) => (&SHA512, expected),
            _ => bail!("the checksum of {url} is neither sha256:HEX nor sha512:HEX"),
        };
        let found = hex::encode(digest(algorithm, &bytes));
        ensure!(found == expected, "{url} has the wrong checksum: {found}");
        match url.rsplit('.').next() {
            Some("gz") => unpack(flate2::read::GzDecoder::new(&bytes[..]), into),
            Some("bz2") => unpack(bzip2::read::BzDecoder::new(&bytes[..]), into),
            Some("conda") => unpack_conda(url, &bytes, into),
            _ => bail!("{url} is no .tar.gz, .tar.bz2 or .conda file"),
        }
    }
}

fn download(url: &str) -> Result<Vec<u8>> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let tls = TlsConfig::builder()
        .unversioned_rustls_crypto_provider(provider)
        .root_certs(RootCerts::PlatformVerifier);
    let config = ureq::Agent::config_builder()
        .tls_config(tls.build())
        .timeout_global(Some(DOWNLOAD_TIME));
    let response = config.build().new_agent().get(url).call()?;
    let body = response.into_body().into_with_config();
    Ok(body.limit(MAX_ARCHIVE_BYTES).read_to_vec()?)
}

/// `NAME.conda` is a zip file, and the package's files are in its `pkg-NAME.tar.zst`.
fn unpack_conda(url: &str, bytes: &[u8], into: &Path) -> Result<()> {
    let name = Path::new(url).file_stem().unwrap_or_default();
    let mut outer = zip::ZipArchive::new(Cursor::new(bytes))?;
    let inner = outer.by_name(&format!("pkg-{}.tar.zst", name.display()))?;
    unpack(zstd::Decoder::new(inner)?, into)
}

fn unpack(tar: impl Read, into: &Path) -> Result<()> {
    Ok(tar::Archive::new(tar).unpack(into)?)
}
