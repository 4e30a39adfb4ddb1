//! The settings of the `otlp` receiver.

use schemars::JsonSchema;
use serde::Deserialize;
use spanway_settings::{Auth, ByteSize, Duration, Endpoint, Globs, NoEffect, ServerTls, no_effect, present};

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Config {
    pub protocols: Protocols,
    pub limits: Limits,
}

/// A protocol that is not listed is off. Either port serves both protocols.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Protocols {
    #[serde(deserialize_with = "present")]
    pub grpc: Option<Port>,
    #[serde(deserialize_with = "present")]
    pub http: Option<Port>,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Port {
    /// Defaults to localhost:4317 for gRPC and localhost:4318 for HTTP.
    pub endpoint: Option<Endpoint>,
    pub tls: Option<ServerTls>,
    pub auth: Option<Auth>,
    pub cors: Option<Cors>,
    /// Replaces `limits.max_request_size` on this port.
    pub max_recv_msg_size_mib: Option<u64>,
    /// Replaces `limits.max_request_size` on this port.
    pub max_request_body_size: Option<ByteSize>,
    /// One more path at which traces are accepted.
    pub traces_url_path: Option<String>,
    pub logs_url_path: Option<String>,
    pub metrics_url_path: Option<String>,
    compression_algorithms: NoEffect,
    idle_timeout: NoEffect,
    include_metadata: NoEffect,
    keepalive: NoEffect,
    max_concurrent_streams: NoEffect,
    read_buffer_size: NoEffect,
    read_header_timeout: NoEffect,
    read_timeout: NoEffect,
    response_headers: NoEffect,
    transport: NoEffect,
    write_buffer_size: NoEffect,
    write_timeout: NoEffect,
}

#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Cors {
    pub allowed_origins: Globs,
    pub allowed_headers: Vec<String>,
    pub exposed_headers: Vec<String>,
    /// In seconds.
    pub max_age: u64,
}

#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Limits {
    /// The largest request, before and after decompression.
    pub max_request_size: ByteSize,
    /// How many arrays and maps may nest in a value. At most 30.
    pub max_nesting_depth: u8,
    /// The most bytes of requests being handled at once.
    pub max_bytes_in_flight: ByteSize,
    /// The time that a sender has to send a request.
    pub request_timeout: Duration,
    pub max_connections: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            max_request_size: ByteSize::mib(64),
            max_nesting_depth: 30,
            max_bytes_in_flight: ByteSize::mib(256),
            request_timeout: Duration::seconds(30),
            max_connections: 4096,
        }
    }
}

impl Config {
    /// Each port that is on, with its protocol's name and its endpoint.
    pub fn ports(&self) -> impl Iterator<Item = (&'static str, &Port, Endpoint)> {
        let ports = [("grpc", &self.protocols.grpc, 4317), ("http", &self.protocols.http, 4318)];
        ports.into_iter().filter_map(|(name, port, number)| {
            let port = port.as_ref()?;
            Some((name, port, port.endpoint.clone().unwrap_or_else(|| Endpoint::new("localhost", number))))
        })
    }

    pub fn auth_mut(&mut self) -> impl Iterator<Item = &mut Auth> {
        [&mut self.protocols.grpc, &mut self.protocols.http]
            .into_iter()
            .filter_map(|port| port.as_mut()?.auth.as_mut())
    }

    pub fn keys_with_no_effect(&self) -> Vec<String> {
        let of_port = |(name, port, _): (&'static str, &Port, _)| {
            let tls = port.tls.iter().flat_map(|tls| no_effect!(tls; ca_file, reload_interval));
            let own = no_effect!(port; compression_algorithms, idle_timeout, include_metadata, keepalive,
                max_concurrent_streams, read_buffer_size, read_header_timeout, read_timeout, response_headers,
                transport, write_buffer_size, write_timeout);
            let keys = own.into_iter().map(str::to_owned).chain(tls.map(|key| format!("tls.{key}")));
            keys.map(|key| format!("protocols.{name}.{key}")).collect::<Vec<_>>()
        };
        self.ports().flat_map(of_port).collect()
    }
}
