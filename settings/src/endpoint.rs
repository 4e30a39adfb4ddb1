//! Where a server listens, and the token that guards it.

use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, ToSocketAddrs, UdpSocket};
use std::{fmt, io};

use schemars::JsonSchema;
use serde::Deserialize;
use subtle::ConstantTimeEq;

use crate::{Secret, Text};

/// `host:port`. An empty host means every interface, and port 0 any free port.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, JsonSchema)]
#[serde(try_from = "Text")]
pub struct Endpoint {
    host: String,
    port: u16,
}

impl TryFrom<Text> for Endpoint {
    type Error = &'static str;

    fn try_from(text: Text) -> Result<Self, Self::Error> {
        let parts = text.trim().rsplit_once(':').filter(|(host, _)| !host.contains('/'));
        let parse = |(host, port): (&str, &str)| {
            let host = if host.is_empty() { "0.0.0.0" } else { host.trim_matches(['[', ']']) };
            Some(Self::new(host, port.parse().ok()?))
        };
        parts.and_then(parse).ok_or("expected host:port with no scheme or path, such as localhost:4318")
    }
}

impl Endpoint {
    pub fn new(host: &str, port: u16) -> Self {
        Self { host: host.to_ascii_lowercase(), port }
    }

    pub fn host(&self) -> &str {
        &self.host
    }

    pub fn port(&self) -> u16 {
        self.port
    }

    fn addresses(&self) -> io::Result<Vec<SocketAddr>> {
        if self.host == "localhost" {
            // Clients disagree on which family this name means.
            return Ok(vec![
                (Ipv4Addr::LOCALHOST, self.port).into(),
                (Ipv6Addr::LOCALHOST, self.port).into(),
            ]);
        }
        Ok((self.host.as_str(), self.port).to_socket_addrs()?.take(1).collect())
    }

    pub fn is_loopback(&self) -> bool {
        self.addresses().is_ok_and(|addresses| addresses.iter().all(|address| address.ip().is_loopback()))
    }

    /// Gives the non-blocking listeners, and the endpoint with the port that they got.
    pub fn bind(&self) -> io::Result<(Vec<TcpListener>, Self)> {
        let (mut listeners, mut port) = (Vec::new(), self.port);
        for address in self.addresses()? {
            match TcpListener::bind((address.ip(), port)) {
                Ok(listener) => {
                    listener.set_nonblocking(true)?;
                    port = listener.local_addr()?.port();
                    listeners.push(listener);
                }
                // The machine has no IPv6.
                Err(error)
                    if !listeners.is_empty()
                        && (error.kind() != io::ErrorKind::AddrInUse || self.port == 0) => {}
                Err(error) => return Err(error),
            }
        }
        Ok((listeners, Self::new(&self.host, port)))
    }

    /// Whether a connection to `target` would reach a server that listens here.
    pub fn is_reached_by(&self, target: &Self) -> bool {
        let reaches = |own: &SocketAddr, target: &SocketAddr| {
            let is_this_machine = || UdpSocket::bind((target.ip(), 0)).is_ok();
            own.ip() == target.ip()
                || (own.ip().is_unspecified() && is_this_machine())
                || (own.ip().is_loopback() && target.ip().is_unspecified())
        };
        self.port == target.port && {
            let (own, targets) =
                (self.addresses().unwrap_or_default(), target.addresses().unwrap_or_default());
            own.iter().any(|own| targets.iter().any(|target| reaches(own, target)))
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { host, port } = self;
        if host.contains(':') { write!(f, "[{host}]:{port}") } else { write!(f, "{host}:{port}") }
    }
}

/// The Collector's `auth` block.
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Auth {
    /// The id of a `bearertokenauth` extension.
    pub authenticator: String,
    /// Filled in from that extension once the whole file has been read.
    #[serde(skip)]
    pub credential: Credential,
}

/// A header, and the values that it may have. An exporter sends the first.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Credential {
    pub header: String,
    pub values: Vec<Secret>,
}

impl Credential {
    pub fn admits(&self, value: &[u8]) -> bool {
        self.values.iter().any(|expected| expected.expose().as_bytes().ct_eq(value).into())
    }
}
