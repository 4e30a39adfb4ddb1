//! The settings of the exporters that speak OTLP, with the Collector's keys.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_settings::{Auth, ClientTls, NoEffect, Secret, no_effect};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Connection {
    /// For HTTP a base URL, to which /v1/traces is added. For gRPC, host:port.
    pub endpoint: Option<String>,
    /// The whole URL for traces over HTTP, in place of `endpoint`.
    pub traces_endpoint: Option<String>,
    pub logs_endpoint: Option<String>,
    pub metrics_endpoint: Option<String>,
    pub headers: Headers,
    pub auth: Option<Auth>,
    pub tls: ClientTls,
    pub compression: Compression,
    pub compression_params: CompressionParams,
    pub encoding: Encoding,
    /// A proxy to use in place of HTTPS_PROXY and HTTP_PROXY.
    pub proxy_url: Option<Secret>,
    /// For a server in this process.
    #[serde(skip)]
    pub ignores_proxies: bool,
    authority: NoEffect,
    balancer_name: NoEffect,
    disable_keep_alives: NoEffect,
    http2_ping_timeout: NoEffect,
    http2_read_idle_timeout: NoEffect,
    idle_conn_timeout: NoEffect,
    keepalive: NoEffect,
    max_conns_per_host: NoEffect,
    max_idle_conns: NoEffect,
    max_idle_conns_per_host: NoEffect,
    read_buffer_size: NoEffect,
    wait_for_ready: NoEffect,
    write_buffer_size: NoEffect,
}

impl Connection {
    pub fn to(endpoint: &str) -> Self {
        Self { endpoint: Some(endpoint.to_owned()), ..Self::default() }
    }

    pub fn keys_with_no_effect(&self) -> Vec<String> {
        let keys = no_effect!(self; authority, balancer_name, disable_keep_alives, http2_ping_timeout,
            http2_read_idle_timeout, idle_conn_timeout, keepalive, max_conns_per_host, max_idle_conns,
            max_idle_conns_per_host, read_buffer_size, wait_for_ready, write_buffer_size, tls.reload_interval);
        keys.into_iter().map(str::to_owned).collect()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(from = "HeaderForms")]
pub struct Headers(pub Vec<(String, Secret)>);

#[derive(Deserialize, JsonSchema)]
#[serde(
    untagged,
    expecting = "expected a map of header names to values, or a list of {name, value}; is a value empty?"
)]
enum HeaderForms {
    Map(Option<BTreeMap<String, Secret>>),
    List(Vec<Header>),
}

#[derive(Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
struct Header {
    name: String,
    value: Secret,
}

impl From<HeaderForms> for Headers {
    fn from(forms: HeaderForms) -> Self {
        Self(match forms {
            HeaderForms::Map(map) => map.into_iter().flatten().collect(),
            HeaderForms::List(list) => list.into_iter().map(|header| (header.name, header.value)).collect(),
        })
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Compression {
    #[serde(alias = "")]
    None,
    #[default]
    Gzip,
    Zstd,
    #[serde(alias = "zlib")]
    Deflate,
    Snappy,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CompressionParams {
    /// Defaults to 1, the fastest.
    pub level: Option<i32>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Encoding {
    #[default]
    Proto,
    Json,
}
