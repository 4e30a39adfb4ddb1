//! One request, from its head to its answer.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_ENCODING;
use http::request::Parts;
use http::{Method, Request};
use spanway_model::{Accepted, Consumer, Export, MaxDepth, Refusal, Signal, json};
use spanway_settings::ByteSize;
use tokio::runtime::Handle;
use tower::ServiceExt;

use super::answer::{self, Failure, Protocol, Response};
use super::body::{Budget, Encoding, Held, Lingering};
use super::grpc;
use super::run_to_end::RunToEnd;
use crate::meters::Meters;

/// Up to about a millisecond of work stays on the socket's thread, where it is cheapest.
const INLINE_BYTES: usize = 2 << 20;
const INLINE_JSON_BYTES: usize = 256 << 10;

pub struct Handler {
    pub receiver: String,
    pub consumer: Consumer,
    pub workers: Handle,
    pub budget: Budget,
    pub max_bytes: ByteSize,
    pub max_depth: MaxDepth,
    pub timeout: Duration,
    /// The user's own path for each of [`Signal::ALL`].
    pub paths: [Option<String>; 3],
    /// By signal, for HTTP and for gRPC.
    pub meters: [[OnceLock<Meters>; 2]; 3],
}

impl Handler {
    pub async fn handle(self: Arc<Self>, request: Request<Lingering>) -> Response {
        let protocol = Protocol::of(request.headers());
        self.try_handle(protocol, request).await.unwrap_or_else(|failure| failure.respond(protocol))
    }

    async fn try_handle(
        self: Arc<Self>,
        protocol: Protocol,
        request: Request<Lingering>,
    ) -> Result<Response, Failure> {
        let (head, body) = request.into_parts();
        let mut signal = self.route(protocol, &head)?;
        let encoding = Encoding::named(head.headers.get(CONTENT_ENCODING))?;
        let (mut held, slack) =
            (self.budget.hold(), if protocol == Protocol::Grpc { grpc::FRAME_HEADER_LEN } else { 0 });
        let body = tokio::time::timeout(self.timeout, body.read(self.max_bytes, slack, &mut held));
        let body = body.await.map_err(|_| Failure::TooSlow)??;

        let is_compressed =
            encoding != Encoding::Identity || (protocol == Protocol::Grpc && grpc::is_compressed(&body));
        let inline_bytes = if protocol == Protocol::Json { INLINE_JSON_BYTES } else { INLINE_BYTES };
        let workers = (is_compressed || body.len() > inline_bytes).then(|| self.workers.clone());
        let work = async move {
            if protocol == Protocol::Grpc {
                return Ok(grpc::serve(&self, signal, head, body, held).await);
            }
            let mut body = encoding.decompress(body, self.max_bytes)?;
            held.grow_to(body.len())?;
            if protocol == Protocol::Json && !body.is_empty() {
                signal = signal_in(&body, signal, &head)?;
                body = json::to_protobuf(signal, &body, self.max_depth).map_err(Refusal::from)?.into();
            }
            Ok(answer::http_success(protocol, signal, &self.export(protocol, signal, body, held).await?))
        };
        match workers {
            Some(workers) => {
                workers.spawn(work).await.map_err(|_| Failure::Busy("spanway is shutting down".into()))?
            }
            None => RunToEnd(Some(Box::pin(work))).await,
        }
    }

    fn route(&self, protocol: Protocol, head: &Parts) -> Result<Signal, Failure> {
        let path = head.uri.path().trim_end_matches('/');
        let serves = |signal: &Signal| match protocol {
            Protocol::Grpc => path == signal.grpc_path(),
            // The traces variable is used as typed, so it often has no path, or has it twice.
            _ => {
                path.ends_with(signal.http_path())
                    || (path.is_empty() && *signal == Signal::Traces)
                    || self.paths[*signal as usize]
                        .as_ref()
                        .is_some_and(|own| own.trim_matches('/') == path.trim_matches('/'))
            }
        };
        let signal = Signal::ALL.into_iter().find(serves);
        let signal = signal.ok_or_else(|| {
            Failure::NotFound("nothing is served at this path; send traces to /v1/traces".into())
        })?;
        if head.method != Method::POST {
            Err(Failure::WrongMethod)
        } else if protocol == Protocol::Unknown {
            Err(Failure::Unsupported("Content-Type must be application/x-protobuf or application/json"))
        } else {
            Ok(signal)
        }
    }

    /// `held` is given back once the pipelines are done with the body.
    pub async fn export(
        &self,
        protocol: Protocol,
        signal: Signal,
        body: Bytes,
        mut held: Held,
    ) -> Result<Accepted, Failure> {
        held.grow_to(body.len())?;
        let outcome = self.consumer.clone().oneshot(Export { signal, body, max_depth: self.max_depth }).await;
        let meters = self.meters(protocol == Protocol::Grpc, signal);
        match &outcome {
            Ok(accepted) => meters.count(accepted),
            Err(Refusal::Busy { items, .. }) => meters.refused.increment(*items),
            Err(_) => {}
        }
        Ok(outcome?)
    }

    fn meters(&self, is_grpc: bool, signal: Signal) -> &Meters {
        let new = || Meters::new(&self.receiver, if is_grpc { "grpc" } else { "http" }, signal);
        self.meters[signal as usize][usize::from(is_grpc)].get_or_init(new)
    }
}

/// JSON names its signal, and as any other it would read as an empty request.
fn signal_in(json: &[u8], routed: Signal, head: &Parts) -> Result<Signal, Failure> {
    match json::signal_of(json).map_err(Refusal::from)? {
        Some(named) if head.uri.path().trim_matches('/').is_empty() => Ok(named),
        Some(named) if named != routed => {
            Err(Failure::Invalid(format!("this path takes {routed}; send {named} to {}", named.http_path())))
        }
        _ => Ok(routed),
    }
}
