//! Checks a server's certificate as far as `sslmode` asks.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{WebPkiSupportedAlgorithms, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme};

use crate::error::{Error, ErrorKind, Result};
use crate::net::connect;

pub struct Tls {
    pub trust: Trust,
    /// The files of the client's own certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

pub enum Trust {
    /// The connection is encrypted, but the server is not identified.
    Anyone,
    File {
        file: PathBuf,
        checks_name: bool,
    },
    System,
}

pub fn client_config(tls: &Tls) -> Result<ClientConfig> {
    let builder = connect::tls();
    let provider = builder.crypto_provider().clone();
    let checking = |roots, checks_name| {
        let verifier = Verifier { roots, checks_name, algorithms: provider.signature_verification_algorithms };
        builder.dangerous().with_custom_certificate_verifier(Arc::new(verifier)).with_no_client_auth()
    };
    let mut config = match &tls.trust {
        Trust::Anyone => checking(None, false),
        Trust::File { file, checks_name } => checking(Some(certificates("sslrootcert", file)?), *checks_name),
        Trust::System => connect::trusting(),
    };
    if let Some((certificate, key)) = &tls.identity {
        let key = PrivateKeyDer::from_pem_file(key).map_err(|cause| unreadable("sslkey", cause))?;
        let identity = CertifiedKey::from_der(certificates("sslcert", certificate)?, key, &provider);
        let identity = identity.map_err(|cause| unreadable("sslkey", cause))?;
        config.client_auth_cert_resolver = Arc::new(SingleCertAndKey::from(identity));
    }
    config.alpn_protocols = vec![b"postgresql".into()];
    Ok(config)
}

fn certificates(option: &str, file: &Path) -> Result<Vec<CertificateDer<'static>>> {
    let found = CertificateDer::pem_file_iter(file).and_then(Iterator::collect::<Result<Vec<_>, _>>);
    let found = found.map_err(|cause| unreadable(option, cause))?;
    if found.is_empty() { Err(unreadable(option, "it holds no certificate")) } else { Ok(found) }
}

fn unreadable(option: &str, cause: impl ToString) -> Error {
    Error::new(ErrorKind::Config, format!("the `{option}` file of `source.postgres` cannot be used"))
        .quoting(&cause.to_string())
        .advise("Give the path of a PEM file that has no passphrase.")
}

#[derive(Debug)]
struct Verifier {
    /// With none, any certificate passes.
    roots: Option<Vec<CertificateDer<'static>>>,
    checks_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(roots) = &self.roots else { return Ok(ServerCertVerified::assertion()) };
        let parsed = ParsedCertificate::try_from(certificate)?;
        // A self-signed certificate is its own authority, and webpki builds no such chain.
        if !roots.iter().any(|root| root == certificate) {
            let mut store = RootCertStore::empty();
            store.add_parsable_certificates(roots.iter().cloned());
            verify_server_cert_signed_by_trust_anchor(&parsed, &store, intermediates, now, self.algorithms.all)?;
        }
        if self.checks_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(message, certificate, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(message, certificate, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}
