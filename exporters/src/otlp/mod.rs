//! The `otlp_http` and `otlp_grpc` exporters, on which the vendors' exporters build.

mod answer;
mod compress;
mod config;
mod grpc;
mod success;

use std::time::Duration;

use anyhow::{Context, bail, ensure};
use bytes::Bytes;
use futures_util::future::BoxFuture;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, StatusCode};
use http_body_util::{BodyExt, Limited};
use reqwest::redirect::Policy;
use spanway_model::{Batch, Signal, json};
use spanway_settings::{Endpoint, Secret};
use url::Url;

use self::answer::Answer;
use self::compress::AutoLevel;
pub use self::config::{Compression, Connection, Encoding, Headers};
use crate::{ExportError, Exporter, PartialSuccess};

const MAX_ANSWER_BYTES: usize = 4 << 20;

#[derive(Clone, Copy, Debug, Default, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Protocol {
    #[default]
    Http,
    Grpc,
}

pub struct Otlp {
    client: reqwest::Client,
    protocol: Protocol,
    config: Connection,
    /// One for each of [`Signal::ALL`].
    urls: [Option<Url>; 3],
    headers: HeaderMap,
    auto_level: AutoLevel,
    /// Words to hide if a backend repeats them in an answer.
    secrets: Vec<Secret>,
    /// What to check when the backend refuses our credentials.
    key_hint: &'static str,
    translate: Option<Box<Translate>>,
}

type Translate = dyn Fn(&mut Batch) + Send + Sync;

impl Otlp {
    pub fn new(protocol: Protocol, config: Connection, signals: &[Signal]) -> anyhow::Result<Self> {
        let mut urls = [None, None, None];
        for &signal in signals {
            urls[signal as usize] = Some(url(protocol, &config, signal)?);
        }
        let uses_tls = urls.iter().flatten().any(|url| url.scheme() == "https");
        let mut tls = config.tls.build(uses_tls)?;
        let mut client = reqwest::Client::builder()
            .user_agent(concat!("spanway/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(Duration::from_secs(10))
            .redirect(Policy::custom(follow_within_origin));
        tls.alpn_protocols = vec![b"h2".into()];
        if protocol == Protocol::Grpc {
            ensure!(config.encoding == Encoding::Proto, "encoding: gRPC carries only proto");
            client = client.http2_prior_knowledge().http2_keep_alive_interval(Duration::from_secs(300));
            // A plain HTTP proxy cannot carry HTTP/2.
            client = if uses_tls { client } else { client.no_proxy() };
        } else {
            tls.alpn_protocols.push(b"http/1.1".into());
        }
        if config.ignores_proxies {
            client = client.no_proxy();
        }
        if let Some(proxy) = &config.proxy_url {
            client =
                client.proxy(reqwest::Proxy::all(proxy.expose()).ok().context("proxy_url is not a URL")?);
        }
        let (headers, secrets) = headers(protocol, &config)?;
        let client = client.tls_backend_preconfigured(tls).build()?;
        Ok(Self {
            client,
            protocol,
            config,
            urls,
            headers,
            auto_level: AutoLevel::default(),
            secrets,
            key_hint: "its headers or auth",
            translate: None,
        })
    }

    /// Makes it a vendor's exporter, which rewrites spans into that vendor's keys.
    pub(crate) fn for_vendor(
        self,
        key_hint: &'static str,
        translate: impl Fn(&mut Batch) + Send + Sync + 'static,
    ) -> Self {
        Self { key_hint, translate: Some(Box::new(translate)), ..self }
    }

    async fn attempt(
        &self,
        signal: Signal,
        body: Bytes,
        timeout: Duration,
    ) -> Result<PartialSuccess, ExportError> {
        let url = self.urls[signal as usize]
            .as_ref()
            .ok_or_else(|| ExportError::try_later("it has no endpoint"))?;
        match self.protocol {
            Protocol::Grpc => self.call_grpc(url, signal, body, timeout).await,
            Protocol::Http => self.post(url, self.headers.clone(), body).await?.http(),
        }
    }

    async fn post(&self, url: &Url, headers: HeaderMap, body: Bytes) -> Result<Answer<'_>, ExportError> {
        let response = self.client.post(url.clone()).headers(headers).body(body).send().await;
        let response = response.map_err(|error| self.unreachable(error.without_url()))?;
        let (head, body) = http::Response::from(response).into_parts();
        let body = Limited::new(body, MAX_ANSWER_BYTES).collect().await.ok();
        let trailers = body.as_ref().and_then(|body| body.trailers().cloned());
        let body = body.map(|body| body.to_bytes());
        Ok(Answer { exporter: self, status: head.status, headers: head.headers, body, trailers })
    }

    fn unreachable(&self, error: reqwest::Error) -> ExportError {
        let error = anyhow::Error::from(error);
        let cause = error.root_cause().to_string();
        let hint = match cause.to_lowercase() {
            cause if cause.contains("certificate") => "; check tls.ca_file, tls.cert_file and the host name",
            cause if cause.contains("corrupt message") => {
                "; if the backend has no TLS, use http:// or tls.insecure"
            }
            _ => "",
        };
        ExportError::try_later(format!("cannot reach {}: {cause}{hint}", self.destination()))
    }
}

impl Exporter for Otlp {
    fn destination(&self) -> String {
        let show = |url: &Url| {
            let path = if self.protocol == Protocol::Grpc { " (gRPC)" } else { url.path() };
            format!("{}{path}", url.origin().ascii_serialization())
        };
        self.urls.iter().flatten().next().map(show).unwrap_or_default()
    }

    fn server(&self) -> Option<Endpoint> {
        let url = self.urls.iter().flatten().next()?;
        Some(Endpoint::new(url.host_str()?.trim_matches(['[', ']']), url.port_or_known_default()?))
    }

    fn adapt(&self, signal: Signal, request: Bytes) -> Bytes {
        let translated = self.translate.as_ref().filter(|_| signal == Signal::Traces).and_then(|translate| {
            let mut batch = Batch::reopen(request.clone()).ok()?;
            translate(&mut batch);
            Some(batch.encode())
        });
        translated.unwrap_or(request)
    }

    fn encode(&self, signal: Signal, mut request: Bytes) -> anyhow::Result<Bytes> {
        let Connection { compression, compression_params, encoding, .. } = self.config;
        if encoding == Encoding::Json {
            let mut text = Vec::with_capacity(request.len() * 2);
            json::from_protobuf(signal, &request, &mut text)?;
            request = text.into();
        }
        if compression == Compression::None {
            return Ok(request);
        }
        let mut body = Vec::new();
        let level = compression_params.level.filter(|level| *level > 0);
        let level = level.unwrap_or_else(|| self.auto_level.choose(compression, &request));
        compression.compress(level, self.protocol == Protocol::Grpc, &request, &mut body)?;
        Ok(body.into())
    }

    fn send(
        &self,
        signal: Signal,
        body: Bytes,
        timeout: Duration,
    ) -> BoxFuture<'_, Result<PartialSuccess, ExportError>> {
        Box::pin(self.attempt(signal, body, timeout))
    }
}

fn url(protocol: Protocol, config: &Connection, signal: Signal) -> anyhow::Result<Url> {
    let parse = |key: &str, text: &str| {
        let url = Url::parse(text.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        url.with_context(|| format!("{key}: expected a URL that begins with http:// or https://"))
    };
    let own = [&config.traces_endpoint, &config.logs_endpoint, &config.metrics_endpoint][signal as usize];
    if let Some(own) = own {
        ensure!(protocol == Protocol::Http, "{signal}_endpoint is for HTTP; gRPC takes only endpoint");
        return parse(&format!("{signal}_endpoint"), own);
    }
    let example = if protocol == Protocol::Grpc { "collector:4317" } else { "http://collector:4318" };
    let endpoint = config
        .endpoint
        .as_deref()
        .with_context(|| format!("endpoint is missing; set it to, say, {example}"))?;
    let mut url = match protocol {
        Protocol::Grpc if !endpoint.starts_with("http://") && !endpoint.starts_with("https://") => {
            let address = endpoint.trim_start_matches("dns:///");
            ensure!(address.contains(':'), "endpoint: expected host:port, such as {example}");
            parse("endpoint", &format!("{}://{address}", if config.tls.insecure { "http" } else { "https" }))?
        }
        _ => parse("endpoint", endpoint)?,
    };
    let base = url.path().trim_end_matches('/').to_owned();
    match protocol {
        Protocol::Grpc => url.set_path(signal.grpc_path()),
        Protocol::Http if base.ends_with("/v1/traces") => {
            bail!("endpoint ends in /v1/traces, which would be added again; drop it, or use traces_endpoint")
        }
        Protocol::Http => url.set_path(&(base + signal.http_path())),
    }
    Ok(url)
}

fn headers(protocol: Protocol, config: &Connection) -> anyhow::Result<(HeaderMap, Vec<Secret>)> {
    let token = config
        .auth
        .iter()
        .filter_map(|auth| Some((&auth.credential.header, auth.credential.values.first()?)));
    let (mut headers, mut secrets) = (HeaderMap::new(), Vec::new());
    for (name, secret) in config.headers.0.iter().map(|(name, secret)| (name, secret)).chain(token) {
        let name: HeaderName =
            name.parse().ok().context("headers: a name has characters that header names cannot")?;
        let value = HeaderValue::from_str(secret.expose());
        let mut value =
            value.ok().with_context(|| format!("headers.{name}: the value has a line break or the like"))?;
        value.set_sensitive(true);
        headers.insert(name, value);
        secrets.extend(secret.expose().split(' ').next_back().map(Secret::new));
    }
    let (media, encoding_header) = match (protocol, config.encoding) {
        (Protocol::Grpc, _) => ("application/grpc", HeaderName::from_static("grpc-encoding")),
        (Protocol::Http, Encoding::Proto) => ("application/x-protobuf", CONTENT_ENCODING),
        (Protocol::Http, Encoding::Json) => ("application/json", CONTENT_ENCODING),
    };
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(media));
    headers.extend(config.compression.name().map(|name| (encoding_header, HeaderValue::from_static(name))));
    Ok((headers, secrets))
}

/// Other redirects would drop the body, or take credentials and spans somewhere else.
fn follow_within_origin(attempt: reqwest::redirect::Attempt) -> reqwest::redirect::Action {
    let keeps_body =
        matches!(attempt.status(), StatusCode::TEMPORARY_REDIRECT | StatusCode::PERMANENT_REDIRECT);
    let is_same_origin =
        attempt.previous().first().is_some_and(|first| first.origin() == attempt.url().origin());
    if keeps_body && is_same_origin && attempt.previous().len() < 5 {
        attempt.follow()
    } else {
        attempt.stop()
    }
}
