//! Everything that depends on the `tls` feature.

#[cfg(not(feature = "tls"))]
pub(crate) use disabled::Tls;
#[cfg(feature = "tls")]
pub(crate) use enabled::Tls;

#[cfg(feature = "tls")]
mod enabled {
    use std::path::Path;
    use std::sync::Arc;
    use std::time::Duration;
    use std::{fmt, io};

    use dcs_core::StoreError;
    use dcs_core::backend::Pem;
    use rustls::crypto::aws_lc_rs;
    use rustls::pki_types::pem::PemObject;
    use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
    use rustls::{ClientConfig, RootCertStore};
    use tokio::io::AsyncReadExt;
    use tokio::net::TcpStream;
    use tokio::time::timeout;
    use tokio_rustls::TlsConnector;
    use zookeeper_client::{self as zk, TlsOptions};

    use crate::ZooKeeperConfig;
    use crate::config::Server;

    /// Under TLS 1.3 a server rejects a client's certificate only after the handshake.
    const VERDICT_TIMEOUT: Duration = Duration::from_millis(500);

    /// The same certificates twice: for the ZooKeeper client, and to find out why it failed.
    pub(crate) struct Tls {
        options: TlsOptions,
        probe: TlsConnector,
    }

    impl Tls {
        pub(crate) fn load(
            config: &ZooKeeperConfig,
            servers: &[Server],
        ) -> Result<Option<Self>, StoreError> {
            let Some(ca_file) = &config.ca_file else { return Ok(None) };
            // The ZooKeeper client panics on a bad name, and if rustls has two providers to choose from.
            servers.iter().try_for_each(|server| name(server).map(drop))?;
            let _ = aws_lc_rs::default_provider().install_default();

            let ca = Pem::Certificate.read(ca_file)?;
            let mut options = TlsOptions::new().with_pem_ca(&ca).map_err(unusable(ca_file))?;
            let mut roots = RootCertStore::empty();
            roots.add_parsable_certificates(certificates(&ca));
            let builder = ClientConfig::builder_with_provider(aws_lc_rs::default_provider().into())
                .with_safe_default_protocol_versions()
                .map_err(|cause| StoreError::Tls(cause.to_string()))?
                .with_root_certificates(roots);
            let probe = match &config.client_cert_files {
                None => builder.with_no_client_auth(),
                Some((cert_file, key_file)) => {
                    let cert = Pem::Certificate.read(cert_file)?;
                    let key = Pem::PrivateKey.read(key_file)?;
                    options = options.with_pem_identity(&cert, &key).map_err(unusable(key_file))?;
                    let key = PrivateKeyDer::from_pem_slice(key.as_bytes());
                    let key = key.map_err(unusable(key_file))?;
                    let identified = builder.with_client_auth_cert(certificates(&cert), key);
                    identified.map_err(unusable(cert_file))?
                }
            };
            Ok(Some(Self { options, probe: Arc::new(probe).into() }))
        }

        pub(crate) async fn connect(
            &self,
            connector: zk::Connector,
            address: &str,
        ) -> Result<zk::Client, zk::Error> {
            connector.with_tls(self.options.clone()).secure_connect(address).await
        }

        /// Fails if TLS does not work over `stream`.
        pub(crate) async fn check(
            &self,
            server: &Server,
            stream: TcpStream,
        ) -> Result<(), StoreError> {
            let failed = |error: io::Error| {
                let text = format!("ZooKeeper at {server}: {error}");
                match error.get_ref().is_some_and(|inner| inner.is::<rustls::Error>()) {
                    true => StoreError::Tls(text),
                    false => StoreError::Unavailable(format!("{text}; is that its TLS port?")),
                }
            };
            let mut stream = self.probe.connect(name(server)?, stream).await.map_err(failed)?;
            match timeout(VERDICT_TIMEOUT, stream.read_u8()).await.map(|read| read.map_err(failed))
            {
                Ok(Err(rejection @ StoreError::Tls(_))) => Err(rejection),
                _ => Ok(()),
            }
        }
    }

    fn name(server: &Server) -> Result<ServerName<'static>, StoreError> {
        ServerName::try_from(server.host.clone())
            .map_err(|cause| StoreError::InvalidSettings(format!("server {server}: {cause}")))
    }

    fn certificates(pem: &str) -> Vec<CertificateDer<'static>> {
        CertificateDer::pem_slice_iter(pem.as_bytes()).map_while(Result::ok).collect()
    }

    fn unusable<E: fmt::Display>(path: &Path) -> impl Fn(E) -> StoreError {
        move |why| Pem::unusable(path, why)
    }
}

#[cfg(not(feature = "tls"))]
mod disabled {
    use dcs_core::StoreError;
    use tokio::net::TcpStream;
    use zookeeper_client as zk;

    use crate::ZooKeeperConfig;
    use crate::config::Server;

    pub(crate) enum Tls {}

    impl Tls {
        pub(crate) fn load(
            config: &ZooKeeperConfig,
            _: &[Server],
        ) -> Result<Option<Self>, StoreError> {
            let refusal = "TLS needs dcs-zookeeper's `tls` feature";
            config
                .ca_file
                .as_ref()
                .map_or(Ok(None), |_| Err(StoreError::InvalidSettings(refusal.into())))
        }

        pub(crate) async fn connect(
            &self,
            _: zk::Connector,
            _: &str,
        ) -> Result<zk::Client, zk::Error> {
            match *self {}
        }

        pub(crate) async fn check(&self, _: &Server, _: TcpStream) -> Result<(), StoreError> {
            match *self {}
        }
    }
}
