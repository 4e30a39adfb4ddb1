//! OTLP/gRPC on tonic's client, with a codec that passes bytes through.
//!
//! Its transport is the HTTP exporter's client, so proxies and TLS work alike for both. Messages
//! come compressed already, since tonic would compress on a socket's thread, at one fixed level,
//! and has no snappy.

use std::convert::Infallible;
use std::error::Error;
use std::io::Read;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes};
use http::header::CONTENT_TYPE;
use http::uri::PathAndQuery;
use http_body_util::{BodyExt, Full};
use spanway_model::Signal;
use tonic::Status;
use tonic::body::Body;
use tonic::client::Grpc;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use url::Url;

use super::answer::Answer;
use super::{Compression, MAX_ANSWER_BYTES, Otlp};
use crate::{ExportError, PartialSuccess};

/// A message's frame begins with a flag that says whether it is compressed, and its length.
const FRAME_HEADER_LEN: usize = 5;
const COMPRESSED: u8 = 1;
const ENCODING: &str = "grpc-encoding";
const STATUS: &str = "grpc-status";

impl Otlp {
    pub(super) async fn call_grpc(
        &self,
        url: &Url,
        signal: Signal,
        message: Bytes,
        timeout: Duration,
    ) -> Result<PartialSuccess, ExportError> {
        let mut client = Grpc::new(tower::service_fn(|request| self.carry(url, request)))
            .accept_compressed(CompressionEncoding::Gzip)
            .accept_compressed(CompressionEncoding::Zstd)
            .accept_compressed(CompressionEncoding::Deflate)
            .max_decoding_message_size(MAX_ANSWER_BYTES);
        let mut request = tonic::Request::new(message);
        request.set_timeout(timeout);
        // As a stream, since some servers answer OK with no message.
        let answer = async {
            let path = PathAndQuery::from_static(signal.grpc_path());
            let mut messages = client.server_streaming(request, path, PassThrough).await?.into_inner();
            let message = messages.message().await?;
            messages.trailers().await.map(|_| message.unwrap_or_default())
        };
        match answer.await {
            Ok(message) => self.accepted(&message),
            Err(status) => Err(match status.source().and_then(|cause| cause.downcast_ref::<ExportError>()) {
                Some(transport) => transport.clone(),
                None => self.refused_by_grpc(&status),
            }),
        }
    }

    /// Gives tonic only an answer that has a gRPC status, so that any other error is not taken
    /// for the backend's verdict on the data.
    async fn carry(
        &self,
        url: &Url,
        request: http::Request<Body>,
    ) -> Result<http::Response<Body>, ExportError> {
        let (mut head, body) = request.into_parts();
        let frame = body.collect().await.map_err(|status| ExportError::Rejected(status.to_string()))?;
        let mut frame = Vec::from(frame.to_bytes());
        if let Some(flag) = frame.first_mut().filter(|_| self.config.compression != Compression::None) {
            *flag = COMPRESSED;
        }
        head.headers.extend(self.headers.clone());
        let answer = self.post(url, head.headers, frame.into()).await?;
        if !answer.status.is_success() {
            return Err(answer.refusal());
        }
        let Answer { mut headers, body, trailers, .. } = answer;
        if !headers.contains_key(STATUS) && !trailers.as_ref().is_some_and(|own| own.contains_key(STATUS)) {
            let media = headers.get(CONTENT_TYPE).and_then(|media| media.to_str().ok()).unwrap_or("no type");
            let cause = format!("the backend gave no gRPC status ({media:?}); is this its gRPC port?");
            return Err(ExportError::try_later(cause));
        }
        let mut body = body.unwrap_or_default();
        if headers.get(ENCODING).is_some_and(|name| name == "snappy") {
            headers.remove(ENCODING);
            body = without_snappy(&body).unwrap_or(body);
        }
        let body = Full::new(body).with_trailers(std::future::ready(trailers.map(Ok::<_, Infallible>)));
        let mut response = http::Response::new(Body::new(body));
        *response.headers_mut() = headers;
        Ok(response)
    }
}

/// Go's servers answer in the compression of the request.
fn without_snappy(frame: &[u8]) -> Option<Bytes> {
    let packed = frame.get(FRAME_HEADER_LEN..).filter(|_| frame[0] == COMPRESSED)?;
    let mut plain = vec![0; FRAME_HEADER_LEN];
    let len =
        snap::read::FrameDecoder::new(packed).take(MAX_ANSWER_BYTES as u64).read_to_end(&mut plain).ok()?;
    plain[1..FRAME_HEADER_LEN].copy_from_slice(&(len as u32).to_be_bytes());
    Some(plain.into())
}

struct PassThrough;

impl Codec for PassThrough {
    type Encode = Bytes;
    type Decode = Bytes;
    type Encoder = Self;
    type Decoder = Self;

    fn encoder(&mut self) -> Self {
        Self
    }

    fn decoder(&mut self) -> Self {
        Self
    }
}

impl Encoder for PassThrough {
    type Item = Bytes;
    type Error = Status;

    fn encode(&mut self, message: Bytes, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        out.put(message);
        Ok(())
    }
}

impl Decoder for PassThrough {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
