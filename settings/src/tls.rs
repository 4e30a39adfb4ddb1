//! The Collector's `tls` blocks, turned into rustls configurations.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, bail, ensure};
use rustls::client::WebPkiServerVerifier;
use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::crypto::{CryptoProvider, aws_lc_rs, verify_tls12_signature, verify_tls13_signature};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::WebPkiClientVerifier;
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, DigitallySignedStruct, RootCertStore, ServerConfig, SignatureScheme};
use schemars::JsonSchema;
use serde::Deserialize;

use crate::{NoEffect, Secret, Text};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ClientTls {
    /// Use no TLS for a gRPC endpoint that has no scheme.
    pub insecure: bool,
    /// Encrypt, but accept any certificate.
    insecure_skip_verify: bool,
    /// The authorities to trust in place of the system's.
    ca_file: Option<PathBuf>,
    ca_pem: Option<Secret>,
    include_system_ca_certs_pool: bool,
    /// Our own certificate, for mutual TLS.
    cert_file: Option<PathBuf>,
    cert_pem: Option<Secret>,
    key_file: Option<PathBuf>,
    key_pem: Option<Secret>,
    /// The name that the server's certificate must have, if not the endpoint's.
    server_name_override: Option<String>,
    min_version: Option<Text>,
    max_version: Option<Text>,
    pub reload_interval: NoEffect,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ServerTls {
    cert_file: Option<PathBuf>,
    cert_pem: Option<Secret>,
    key_file: Option<PathBuf>,
    key_pem: Option<Secret>,
    /// Require senders to show a certificate from these authorities.
    client_ca_file: Option<PathBuf>,
    min_version: Option<Text>,
    max_version: Option<Text>,
    pub ca_file: NoEffect,
    pub reload_interval: NoEffect,
}

impl ClientTls {
    /// The system's roots are slow to load, so they are left out unless the endpoint `uses_tls`.
    pub fn build(&self, uses_tls: bool) -> anyhow::Result<ClientConfig> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let own_roots = pem("ca", &self.ca_file, &self.ca_pem)?;
        let mut roots =
            own_roots.as_deref().map_or(Ok(RootCertStore::empty()), |pem| roots("ca_file", pem))?;
        let verifies = uses_tls && !self.insecure_skip_verify;
        if verifies && (own_roots.is_none() || self.include_system_ca_certs_pool) {
            roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs);
        }
        let chain = verifies
            .then(|| WebPkiServerVerifier::builder_with_provider(roots.into(), provider.clone()).build());
        let name = self.server_name_override.clone().map(ServerName::try_from);
        let verifier = Verifier {
            chain: chain.transpose().context("tls: this system has no root certificates; set tls.ca_file")?,
            accepts_any: self.insecure_skip_verify,
            name: name.transpose().context("tls.server_name_override")?,
            provider: provider.clone(),
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions(&self.min_version, &self.max_version)?)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        match identity(
            pem("cert", &self.cert_file, &self.cert_pem)?,
            pem("key", &self.key_file, &self.key_pem)?,
        )? {
            Some((chain, key)) => builder.with_client_auth_cert(chain, key).context("tls.key_file"),
            None => Ok(builder.with_no_client_auth()),
        }
    }

    /// The same settings in librdkafka's words.
    pub(crate) fn for_kafka(&self) -> anyhow::Result<Vec<(&'static str, String)>> {
        ensure!(self.server_name_override.is_none(), "tls.server_name_override: Kafka does not support it");
        // Names a bad file now, where librdkafka would on first use.
        self.build(false)?;
        let pems = [
            ("ssl.ca.pem", pem("ca", &self.ca_file, &self.ca_pem)?),
            ("ssl.certificate.pem", pem("cert", &self.cert_file, &self.cert_pem)?),
            ("ssl.key.pem", pem("key", &self.key_file, &self.key_pem)?),
        ];
        let text =
            |(key, pem): (_, Option<Vec<u8>>)| Some((key, String::from_utf8_lossy(&pem?).into_owned()));
        let verifies = ("enable.ssl.certificate.verification", (!self.insecure_skip_verify).to_string());
        let checks_name = if self.insecure_skip_verify { "none" } else { "https" };
        let checks_name = ("ssl.endpoint.identification.algorithm", checks_name.to_owned());
        Ok(pems.into_iter().filter_map(text).chain([verifies, checks_name]).collect())
    }

    pub(crate) fn keys_with_no_effect_on_kafka(&self) -> Vec<&'static str> {
        let keys = [
            ("tls.include_system_ca_certs_pool", self.include_system_ca_certs_pool),
            ("tls.min_version", self.min_version.is_some()),
            ("tls.max_version", self.max_version.is_some()),
            ("tls.reload_interval", self.reload_interval.0),
        ];
        keys.into_iter().filter_map(|(key, is_set)| is_set.then_some(key)).collect()
    }
}

impl ServerTls {
    pub fn build(&self) -> anyhow::Result<ServerConfig> {
        let provider = Arc::new(aws_lc_rs::default_provider());
        let (cert, key) =
            (pem("cert", &self.cert_file, &self.cert_pem)?, pem("key", &self.key_file, &self.key_pem)?);
        let (chain, key) = identity(cert, key)?.context("tls: set cert_file and key_file")?;
        let clients = match pem("client_ca", &self.client_ca_file, &None)? {
            Some(pem) => {
                let roots = roots("client_ca_file", &pem)?.into();
                WebPkiClientVerifier::builder_with_provider(roots, provider.clone()).build()?
            }
            None => WebPkiClientVerifier::no_client_auth(),
        };
        let mut config = ServerConfig::builder_with_provider(provider)
            .with_protocol_versions(&versions(&self.min_version, &self.max_version)?)?
            .with_client_cert_verifier(clients)
            .with_single_cert(chain, key)
            .context("tls.key_file")?;
        config.alpn_protocols = vec![b"h2".into(), b"http/1.1".into()];
        Ok(config)
    }
}

fn pem(name: &str, file: &Option<PathBuf>, inline: &Option<Secret>) -> anyhow::Result<Option<Vec<u8>>> {
    match (file, inline) {
        (Some(_), Some(_)) => bail!("tls: set {name}_file or {name}_pem, not both"),
        (Some(path), None) => std::fs::read(path)
            .map(Some)
            .with_context(|| format!("tls.{name}_file: cannot read {}", path.display())),
        (None, inline) => Ok(inline.as_ref().map(|pem| pem.expose().into())),
    }
}

fn certificates(key: &str, pem: &[u8]) -> anyhow::Result<Vec<CertificateDer<'static>>> {
    let found: Vec<_> = CertificateDer::pem_slice_iter(pem).flatten().collect();
    ensure!(!found.is_empty(), "tls.{key}: found no PEM certificate");
    Ok(found)
}

fn roots(key: &str, pem: &[u8]) -> anyhow::Result<RootCertStore> {
    let mut roots = RootCertStore::empty();
    for certificate in certificates(key, pem)? {
        roots.add(certificate).with_context(|| format!("tls.{key}"))?;
    }
    Ok(roots)
}

type Identity = (Vec<CertificateDer<'static>>, PrivateKeyDer<'static>);

fn identity(cert: Option<Vec<u8>>, key: Option<Vec<u8>>) -> anyhow::Result<Option<Identity>> {
    match (cert, key) {
        (None, None) => Ok(None),
        (Some(cert), Some(key)) => {
            let key =
                PrivateKeyDer::from_pem_slice(&key).ok().context("tls.key_file: found no PEM private key")?;
            Ok(Some((certificates("cert_file", &cert)?, key)))
        }
        _ => bail!("tls: a certificate needs its key; set both cert_file and key_file"),
    }
}

fn versions(
    min: &Option<Text>,
    max: &Option<Text>,
) -> anyhow::Result<Vec<&'static rustls::SupportedProtocolVersion>> {
    let range = min.as_deref().unwrap_or("1.2")..=max.as_deref().unwrap_or("1.3");
    let allowed = [("1.2", &TLS12), ("1.3", &TLS13)].into_iter().filter(|(name, _)| range.contains(name));
    let allowed: Vec<_> = allowed.map(|(_, version)| version).collect();
    ensure!(!allowed.is_empty(), "tls: min_version and max_version must allow 1.2 or 1.3");
    Ok(allowed)
}

/// The usual verification, with `server_name_override` and `insecure_skip_verify` applied.
#[derive(Debug)]
struct Verifier {
    chain: Option<Arc<WebPkiServerVerifier>>,
    accepts_any: bool,
    name: Option<ServerName<'static>>,
    provider: Arc<CryptoProvider>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        certificate: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let name = self.name.as_ref().unwrap_or(name);
        match &self.chain {
            Some(chain) => chain.verify_server_cert(certificate, intermediates, name, ocsp, now),
            None if self.accepts_any => Ok(ServerCertVerified::assertion()),
            None => Err(rustls::CertificateError::UnknownIssuer.into()),
        }
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls12_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        certificate: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        verify_tls13_signature(
            message,
            certificate,
            signature,
            &self.provider.signature_verification_algorithms,
        )
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.provider.signature_verification_algorithms.supported_schemes()
    }
}
