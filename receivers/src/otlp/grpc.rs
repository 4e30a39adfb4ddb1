//! OTLP/gRPC on tonic, with a codec that passes the request's bytes through.

use std::sync::Arc;

use bytes::{Buf, Bytes};
use http::request::Parts;
use http_body_util::Full;
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use spanway_model::Signal;
use tonic::Status;
use tonic::codec::{Codec, CompressionEncoding, DecodeBuf, Decoder, EncodeBuf, Encoder};
use tonic::server::Grpc;

use super::answer::{self, Failure, Protocol, Response};
use super::body::Held;
use super::handler::Handler;

pub const FRAME_HEADER_LEN: usize = 5;

pub fn is_compressed(frame: &[u8]) -> bool {
    frame.first() == Some(&1)
}

pub async fn serve(
    handler: &Arc<Handler>,
    signal: Signal,
    head: Parts,
    frame: Bytes,
    held: Held,
) -> Response {
    let mut held = Some(held);
    let export = tower::service_fn(|request: tonic::Request<Bytes>| {
        let held = held.take().unwrap_or_else(|| handler.budget.hold());
        async move {
            let accepted = handler.export(Protocol::Grpc, signal, request.into_inner(), held).await;
            Ok(tonic::Response::new(answer::success_message(&accepted.map_err(Failure::into_status)?)))
        }
    });
    Grpc::new(PassThrough)
        .accept_compressed(CompressionEncoding::Gzip)
        .accept_compressed(CompressionEncoding::Zstd)
        .accept_compressed(CompressionEncoding::Deflate)
        .max_decoding_message_size(handler.max_bytes.get())
        .unary(export, http::Request::from_parts(head, Full::new(frame)))
        .await
}

struct PassThrough;

impl Codec for PassThrough {
    type Encode = ExportTraceServiceResponse;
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
    type Item = ExportTraceServiceResponse;
    type Error = Status;

    fn encode(&mut self, response: Self::Item, out: &mut EncodeBuf<'_>) -> Result<(), Status> {
        response.encode(out).map_err(|error| Status::internal(error.to_string()))
    }
}

impl Decoder for PassThrough {
    type Item = Bytes;
    type Error = Status;

    fn decode(&mut self, message: &mut DecodeBuf<'_>) -> Result<Option<Bytes>, Status> {
        Ok(Some(message.copy_to_bytes(message.remaining())))
    }
}
