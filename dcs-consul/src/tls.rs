//! Everything that depends on the `tls` feature.

#[cfg(not(feature = "tls"))]
pub(crate) use disabled::*;
#[cfg(feature = "tls")]
pub(crate) use enabled::*;

#[cfg(feature = "tls")]
mod enabled {
    use std::error::Error;
    use std::path::Path;
    use std::{fmt, fs, io};

    use dcs_core::StoreError;
    use reqwest::{Certificate, Client, ClientBuilder, Identity};

    use crate::ConsulConfig;
    use crate::errors::describe;

    pub(crate) fn build_client(
        builder: ClientBuilder,
        config: &ConsulConfig,
        secure: bool,
    ) -> Result<Client, StoreError> {
        let mut builder =
            builder.tls_backend_rustls().tls_danger_accept_invalid_certs(!config.verify);
        if let Some(path) = &config.ca_file {
            let roots = Certificate::from_pem_bundle(&read(path)?)
                .map_err(|cause| unusable(path, &describe(&cause)))?;
            if roots.is_empty() {
                return Err(unusable(path, &"it holds no PEM certificate"));
            }
            builder = builder.tls_certs_only(roots);
        } else if !secure {
            // Loading the system's CAs is slow, and fails on a machine that has none.
            builder = builder.tls_certs_only([]);
        }
        if let Some((cert, key)) = &config.client_cert_files {
            let mut pem = read(cert)?;
            if key != cert {
                pem.push(b'\n');
                pem.extend(read(key)?);
            }
            let identity = Identity::from_pem(&pem).map_err(|cause| {
                unusable(cert, &format_args!("with {}: {}", key.display(), describe(&cause)))
            })?;
            builder = builder.identity(identity);
        }
        builder.build().map_err(|cause| StoreError::Tls(describe(&cause)))
    }

    /// Whether rustls is the origin of `error`.
    pub(crate) fn is_tls_failure(error: &(dyn Error + 'static)) -> bool {
        // The `source` of an I/O error skips the error that it wraps.
        let wrapped = error.downcast_ref::<io::Error>().and_then(io::Error::get_ref);
        error.is::<rustls::Error>()
            || wrapped.is_some_and(|inner| is_tls_failure(inner))
            || error.source().is_some_and(is_tls_failure)
    }

    fn read(path: &Path) -> Result<Vec<u8>, StoreError> {
        let pem = fs::read(path).map_err(|cause| unusable(path, &cause))?;
        Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).to_vec())
    }

    fn unusable(path: &Path, why: &dyn fmt::Display) -> StoreError {
        StoreError::Tls(format!("cannot use {}: {why}", path.display()))
    }
}

#[cfg(not(feature = "tls"))]
mod disabled {
    use dcs_core::StoreError;
    use reqwest::{Client, ClientBuilder};

    use crate::ConsulConfig;
    use crate::errors::describe;

    pub(crate) fn build_client(
        builder: ClientBuilder,
        _: &ConsulConfig,
        secure: bool,
    ) -> Result<Client, StoreError> {
        if secure {
            return Err(StoreError::InvalidSettings("TLS needs dcs-consul's `tls` feature".into()));
        }
        builder.build().map_err(|cause| StoreError::InvalidSettings(describe(&cause)))
    }

    pub(crate) fn is_tls_failure(_: &(dyn std::error::Error + 'static)) -> bool {
        false
    }
}
