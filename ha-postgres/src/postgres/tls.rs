//! libpq's `sslmode`, for the agent's own connections.

use std::path::Path;
use std::sync::Arc;

use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};

use super::error::{Error, Result};
use super::settings::Login;

/// Reads the login's certificates, and so blocks.
pub fn client_config(login: &Login, is_local: bool) -> Result<ClientConfig> {
    let provider = Arc::new(crypto::aws_lc_rs::default_provider());
    let mut chain = None;
    if let Some(path) = login.sslrootcert.as_ref().filter(|_| login.sslmode != "disable") {
        let trusted = pem::<CertificateDer<'_>>(path)?;
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        let revoked = login.sslcrl.as_deref().map(pem).transpose()?.unwrap_or_default();
        let builder = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        chain = Some((builder.with_crls(revoked).build().map_err(unusable)?, trusted));
    }
    // A server's certificate names the address that others use, which the agent's need not be.
    let checks_name = login.sslmode == "verify-full" && !is_local;
    let verifier =
        Verifier { chain, checks_name, algorithms: provider.signature_verification_algorithms };
    let builder =
        ClientConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
    let builder =
        builder.map_err(unusable)?.dangerous().with_custom_certificate_verifier(Arc::new(verifier));
    match login.sslcert.as_ref().zip(login.sslkey.as_ref()) {
        Some((cert, key)) => {
            let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable(key, cause))?;
            builder.with_client_auth_cert(pem(cert)?, key).map_err(unusable)
        }
        None => Ok(builder.with_no_client_auth()),
    }
}

fn pem<T: PemObject>(path: &Path) -> Result<Vec<T>> {
    T::pem_file_iter(path).and_then(Iterator::collect).map_err(|cause| unreadable(path, cause))
}

fn unreadable(path: &Path, cause: impl std::fmt::Display) -> Error {
    Error::Tls(format!("{}: {cause}", path.display()))
}

fn unusable(cause: impl std::fmt::Display) -> Error {
    Error::Tls(cause.to_string())
}

/// As in libpq, the chain is checked whenever there is a root certificate, and only then.
#[derive(Debug)]
struct Verifier {
    chain: Option<(Arc<WebPkiServerVerifier>, Vec<CertificateDer<'static>>)>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        cert: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        use CertificateError::{NotValidForName, NotValidForNameContext};
        // A self-signed certificate that is its own root is common with PostgreSQL.
        let Some((chain, _)) =
            self.chain.as_ref().filter(|(_, roots)| self.checks_name || !roots.contains(cert))
        else {
            return Ok(ServerCertVerified::assertion());
        };
        match chain.verify_server_cert(cert, intermediates, name, ocsp, now) {
            Err(rustls::Error::InvalidCertificate(
                NotValidForName | NotValidForNameContext { .. },
            )) if !self.checks_name => Ok(ServerCertVerified::assertion()),
            verdict => verdict,
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, cert, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        cert: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, cert, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
