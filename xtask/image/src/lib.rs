//! Writes OCI image archives without a container engine: the product's image, and those of the
//! cluster tests. The same files always give the same bytes.

use std::{
    fs::{self, File},
    io::{self, Write},
    path::{Path, PathBuf},
};

pub use flate2::Compression;
use flate2::write::GzEncoder;
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

const CA_ROOTS: &str = "/etc/ssl/certs/ca-certificates.crt";

/// An image of one layer.
pub struct Image {
    /// The full name, with registry and tag.
    pub reference: String,
    /// As Go names it: `amd64`, `arm64`.
    pub architecture: &'static str,
    pub entrypoint: Vec<String>,
    /// Each file's path in the image, and the file to copy.
    pub files: Vec<(PathBuf, PathBuf)>,
}

impl Image {
    /// An empty image for this machine's architecture.
    pub fn new(reference: &str, entrypoint: &[&str]) -> Self {
        Self {
            reference: reference.into(),
            architecture: if cfg!(target_arch = "aarch64") { "arm64" } else { "amd64" },
            entrypoint: entrypoint.iter().map(|&word| word.into()).collect(),
            files: Vec::new(),
        }
    }

    /// The product: the static binary, and this machine's CA roots for DNS over TLS.
    pub fn nodedns(reference: &str, binary: &Path) -> Self {
        Self::new(reference, &["/usr/bin/nodedns"])
            .with("/usr/bin/nodedns", binary)
            .with(CA_ROOTS, CA_ROOTS)
    }

    pub fn with(mut self, path: impl Into<PathBuf>, source: impl Into<PathBuf>) -> Self {
        self.files.push((path.into(), source.into()));
        self
    }

    pub fn write(&self, path: &Path, compression: Compression) -> io::Result<()> {
        let files = self.layer()?;
        let mut gzip = GzEncoder::new(Vec::new(), compression);
        gzip.write_all(&files)?;

        let mut archive = tar::Builder::new(File::create(path)?);
        let layer = add_blob(&mut archive, "layer.v1.tar+gzip", &gzip.finish()?)?;
        let config = json!({
            "os": "linux",
            "architecture": self.architecture,
            "config": { "Entrypoint": self.entrypoint, "Env": ["PATH=/usr/bin:/bin"] },
            "rootfs": { "type": "layers", "diff_ids": [format!("sha256:{}", sha256(&files))] },
        });
        let config = add_blob(&mut archive, "config.v1+json", config.to_string().as_bytes())?;
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": "application/vnd.oci.image.manifest.v1+json",
            "config": config,
            "layers": [layer],
        });
        let mut entry =
            add_blob(&mut archive, "manifest.v1+json", manifest.to_string().as_bytes())?;
        entry["platform"] = json!({ "os": "linux", "architecture": self.architecture });
        entry["annotations"] = json!({
            "io.containerd.image.name": self.reference,
            "org.opencontainers.image.ref.name": self.reference,
        });
        let index = json!({ "schemaVersion": 2, "manifests": [entry] });
        add_file(&mut archive, "index.json", 0o644, index.to_string().as_bytes())?;
        add_file(&mut archive, "oci-layout", 0o644, br#"{"imageLayoutVersion":"1.0.0"}"#)?;
        archive.finish()
    }

    fn layer(&self) -> io::Result<Vec<u8>> {
        let mut layer = tar::Builder::new(Vec::new());
        for (path, source) in &self.files {
            let contents = fs::read(source).map_err(|error| {
                io::Error::new(error.kind(), format!("{}: {error}", source.display()))
            })?;
            let mode = if contents.starts_with(b"\x7fELF") { 0o755 } else { 0o644 };
            add_file(&mut layer, path.strip_prefix("/").unwrap_or(path), mode, &contents)?;
        }
        layer.into_inner()
    }
}

/// Stores `bytes` under their digest, and returns their descriptor.
fn add_blob(archive: &mut tar::Builder<File>, kind: &str, bytes: &[u8]) -> io::Result<Value> {
    let hash = sha256(bytes);
    add_file(archive, format!("blobs/sha256/{hash}"), 0o644, bytes)?;
    Ok(json!({
        "mediaType": format!("application/vnd.oci.image.{kind}"),
        "digest": format!("sha256:{hash}"),
        "size": bytes.len(),
    }))
}

fn sha256(bytes: &[u8]) -> String {
    hex::encode(digest(&SHA256, bytes))
}

fn add_file(
    archive: &mut tar::Builder<impl Write>,
    path: impl AsRef<Path>,
    mode: u32,
    bytes: &[u8],
) -> io::Result<()> {
    let mut header = tar::Header::new_ustar();
    header.set_size(bytes.len() as u64);
    header.set_mode(mode);
    header.set_uid(0);
    header.set_gid(0);
    archive.append_data(&mut header, path, bytes)
}
