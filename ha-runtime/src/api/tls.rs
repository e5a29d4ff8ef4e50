//! Certificates and keys, from their files.

use std::fmt::Display;
use std::path::Path;
use std::sync::Arc;

use reqwest::{Certificate, ClientBuilder, Identity};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{RootCertStore, ServerConfig};
use tokio_rustls::TlsAcceptor;

use super::{ApiError, ClientConfig, ServerTls, VerifyClient};

pub(super) fn acceptor(tls: &ServerTls) -> Result<TlsAcceptor, ApiError> {
    let provider = Arc::new(rustls::crypto::aws_lc_rs::default_provider());
    let verifier = match (tls.verify_client, &tls.ca_file) {
        (VerifyClient::None, _) => WebPkiClientVerifier::no_client_auth(),
        (_, None) => return Err(ApiError::Invalid("verify_client needs a CA file".into())),
        (verify, Some(file)) => {
            let mut roots = RootCertStore::empty();
            for authority in certificates(file)? {
                roots.add(authority).map_err(unusable(file))?;
            }
            let strict =
                WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone());
            let optional = verify == VerifyClient::Optional;
            let builder = if optional { strict.allow_unauthenticated() } else { strict };
            builder.build().map_err(unusable(file))?
        }
    };
    let (chain, key) = (certificates(&tls.cert_file)?, key(&tls.key_file)?);
    let config = ServerConfig::builder_with_provider(provider)
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_client_cert_verifier(verifier).with_single_cert(chain, key))
        .map_err(unusable(&tls.key_file))?;
    Ok(Arc::new(config).into())
}

pub(super) fn secure(
    mut builder: ClientBuilder,
    config: &ClientConfig,
) -> Result<ClientBuilder, ApiError> {
    if let Some(file) = &config.ca_file {
        let roots: Result<Vec<_>, _> =
            certificates(file)?.iter().map(|der| Certificate::from_der(der)).collect();
        builder = builder.tls_certs_only(roots.map_err(unusable(file))?);
    }
    if let Some((cert_file, key_file)) = &config.cert_files {
        key(key_file)?;
        let pem = [read(cert_file)?, read(key_file)?].join(&b'\n');
        builder = builder.identity(Identity::from_pem(&pem).map_err(unusable(cert_file))?);
    }
    Ok(builder.tls_danger_accept_invalid_certs(config.insecure))
}

fn certificates(file: &Path) -> Result<Vec<CertificateDer<'static>>, ApiError> {
    let all: Result<Vec<_>, _> = CertificateDer::pem_slice_iter(&read(file)?).collect();
    Some(all.map_err(unusable(file))?)
        .filter(|all| !all.is_empty())
        .ok_or_else(|| unusable(file)("it holds no PEM certificate"))
}

fn key(file: &Path) -> Result<PrivateKeyDer<'static>, ApiError> {
    PrivateKeyDer::from_pem_slice(&read(file)?)
        .map_err(|_| unusable(file)("it holds no unencrypted PEM key"))
}

fn read(file: &Path) -> Result<Vec<u8>, ApiError> {
    let pem = std::fs::read(file).map_err(unusable(file))?;
    Ok(pem.strip_prefix("\u{feff}".as_bytes()).unwrap_or(&pem).to_vec())
}

fn unusable<E: Display>(file: &Path) -> impl Fn(E) -> ApiError {
    move |cause| ApiError::Tls { file: file.into(), cause: cause.to_string() }
}
