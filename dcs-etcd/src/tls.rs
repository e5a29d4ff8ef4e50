//! Certificates, from files to the client's options.

use std::path::PathBuf;

use dcs_core::StoreError;
use dcs_core::backend::Pem;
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
            Some(ca) => {
                TlsOptions::new().ca_certificate(Certificate::from_pem(Pem::Certificate.read(ca)?))
            }
            None => TlsOptions::new().with_native_roots(),
        };
        let Some((cert, key)) = &self.identity else { return Ok(options) };
        let (cert, key) = (Pem::Certificate.read(cert)?, Pem::PrivateKey.read(key)?);
        Ok(options.identity(Identity::from_pem(cert, key)))
    }
}
