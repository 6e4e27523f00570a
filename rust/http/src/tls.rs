//! Decides which servers to trust, from the same files that the Python clients use.

use std::path::PathBuf;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{WebPkiServerVerifier, verify_server_name};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, Error, RootCertStore, SignatureScheme,
};

use crate::error::Fault;

/// The files of certificates, in PEM.
#[derive(Clone, Debug)]
pub struct Trust {
    /// The files of the authorities to trust.
    pub authorities: Vec<PathBuf>,
    /// False if the user has asked for any certificate to be accepted.
    pub verifies: bool,
    /// The files of this client's own certificate and key.
    pub identity: Option<(PathBuf, PathBuf)>,
}

impl Trust {
    pub(crate) fn config(&self) -> Result<Arc<ClientConfig>, Fault> {
        let unusable =
            || Fault::Invalid("no certificate of an authority can be read from the CA bundle");
        let files = self.authorities.iter().flat_map(CertificateDer::pem_file_iter);
        let trusted: Vec<_> = files.flat_map(|file| file.map_while(Result::ok)).collect();
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(trusted.iter().cloned());
        #[allow(deprecated, reason = "it lacks only post-quantum keys, and builds in seconds")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let usual = WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone());
        let usual = usual.build().map_err(|_| unusable())?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .expect("ring has the default versions")
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(Verifier {
                usual,
                trusted,
                verifies: self.verifies,
            }));
        let Some((certificate, key)) = &self.identity else {
            return Ok(builder.with_no_client_auth().into());
        };
        let chain = CertificateDer::pem_file_iter(certificate).and_then(Iterator::collect);
        let pair = chain.ok().zip(PrivateKeyDer::from_pem_file(key).ok());
        let config = pair.and_then(|(chain, key)| builder.with_client_auth_cert(chain, key).ok());
        config.map(Arc::new).ok_or(Fault::Invalid("the client's certificate or key cannot be read"))
    }
}

/// The usual checks. Like OpenSSL, it also lets a server present a trusted authority's own
/// certificate, which is what `openssl req -x509` makes for a private store.
#[derive(Debug)]
struct Verifier {
    usual: Arc<WebPkiServerVerifier>,
    trusted: Vec<CertificateDer<'static>>,
    verifies: bool,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        own: &CertificateDer<'_>,
        others: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        match self.usual.verify_server_cert(own, others, name, ocsp, now) {
            // An expired certificate gives another error, as its dates are checked first.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.trusted.contains(own) =>
            {
                verify_server_name(&ParsedCertificate::try_from(own)?, name)
            }
            checked => checked.map(drop),
        }
        .or_else(|error| if self.verifies { Err(error) } else { Ok(()) })
        .map(|()| ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls12_signature(message, own, signature)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        own: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        self.usual.verify_tls13_signature(message, own, signature)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.usual.supported_verify_schemes()
    }
}
