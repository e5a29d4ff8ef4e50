//! Certificates, from files to the client's options.

use std::path::{Path, PathBuf};

use dcs_core::StoreError;
use etcd_client::{Certificate, Identity, TlsOptions};

#[derive(Clone, Debug, Default)]
pub(crate) struct TlsFiles {
    pub(crate) ca: Option<PathBuf>,
    /// A certificate and its key.
    pub(crate) identity: Option<(PathBuf, PathBuf)>,
}

impl TlsFiles {
    pub(crate) fn is_set(&self) -> bool {
        self.ca.is_some() || self.identity.is_some()
    }

    pub(crate) fn load(&self) -> Result<TlsOptions, StoreError> {
        let options = match &self.ca {
            Some(ca) => TlsOptions::new().ca_certificate(Certificate::from_pem(read(ca, CERT)?)),
            None => TlsOptions::new().with_native_roots(),
        };
        let Some((cert, key)) = &self.identity else { return Ok(options) };
        Ok(options.identity(Identity::from_pem(read(cert, CERT)?, read(key, "PRIVATE KEY")?)))
    }
}

const CERT: &str = "CERTIFICATE";

/// The TLS library takes a file without PEM sections for an empty list, and names no file.
fn read(path: &Path, label: &str) -> Result<String, StoreError> {
    let failed = |cause| StoreError::Tls(format!("cannot use {}: {cause}", path.display()));
    let pem = std::fs::read_to_string(path).map_err(|cause| failed(cause.to_string()))?;
    if !pem.contains(&format!("{label}-----")) {
        return Err(failed(format!("it holds no {label} in PEM format")));
    }
    Ok(pem.trim_start_matches('\u{feff}').into())
}
