//! Everything that depends on the `tls` feature.

#[cfg(not(feature = "tls"))]
pub(crate) use disabled::*;
#[cfg(feature = "tls")]
pub(crate) use enabled::*;

#[cfg(feature = "tls")]
mod enabled {
    use std::error::Error;

    use dcs_core::StoreError;
    use dcs_core::backend::{Pem, causes, describe};
    use reqwest::{Certificate, Client, ClientBuilder, Identity};

    use crate::ConsulConfig;

    pub(crate) fn build_client(
        builder: ClientBuilder,
        config: &ConsulConfig,
        secure: bool,
    ) -> Result<Client, StoreError> {
        let mut builder =
            builder.tls_backend_rustls().tls_danger_accept_invalid_certs(!config.verify);
        if let Some(path) = &config.ca_file {
            let roots = Certificate::from_pem_bundle(Pem::Certificate.read(path)?.as_bytes())
                .map_err(|cause| Pem::unusable(path, describe(&cause)))?;
            if roots.is_empty() {
                return Err(Pem::unusable(path, "it holds no PEM certificate"));
            }
            builder = builder.tls_certs_only(roots);
        } else if !secure {
            // Loading the system's CAs is slow, and fails on a machine that has none.
            builder = builder.tls_certs_only([]);
        }
        if let Some((cert, key)) = &config.client_cert_files {
            let mut pem = Pem::Certificate.read(cert)?;
            if key != cert {
                pem = format!("{pem}\n{}", Pem::PrivateKey.read(key)?);
            }
            let identity = Identity::from_pem(pem.as_bytes()).map_err(|cause| {
                Pem::unusable(cert, format_args!("with {}: {}", key.display(), describe(&cause)))
            })?;
            builder = builder.identity(identity);
        }
        builder.build().map_err(|cause| StoreError::Tls(describe(&cause)))
    }

    /// Whether rustls is the origin of `error`.
    pub(crate) fn is_tls_failure(error: &(dyn Error + 'static)) -> bool {
        causes(error).any(|cause| cause.is::<rustls::Error>())
    }
}

#[cfg(not(feature = "tls"))]
mod disabled {
    use dcs_core::StoreError;
    use dcs_core::backend::describe;
    use reqwest::{Client, ClientBuilder};

    use crate::ConsulConfig;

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
