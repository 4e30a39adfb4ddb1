//! The answers that OTLP requires, in the protocol and encoding of the request.

use std::time::Duration;

use bytes::Bytes;
use http::header::{ALLOW, CONTENT_TYPE, RETRY_AFTER, WWW_AUTHENTICATE};
use http::{HeaderMap, HeaderValue, StatusCode};
use http_body_util::Full;
use opentelemetry_proto::tonic::collector::trace::v1::{
    ExportTracePartialSuccess, ExportTraceServiceResponse,
};
use prost::Message;
use serde_json::json;
use spanway_model::{Accepted, Refusal, Signal};
use spanway_settings::ByteSize;
use tonic::Code;
use tonic_types::{ErrorDetails, StatusExt};

pub type Response = http::Response<tonic::body::Body>;

const RETRY_DELAY: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub enum Protocol {
    Grpc,
    Protobuf,
    Json,
    /// Answered in JSON, which a person can read.
    Unknown,
}

impl Protocol {
    pub fn of(headers: &HeaderMap) -> Self {
        let value = headers.get(CONTENT_TYPE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        match value.split(';').next().unwrap_or_default().trim().to_ascii_lowercase().as_str() {
            "application/x-protobuf" | "application/protobuf" => Self::Protobuf,
            "application/json" => Self::Json,
            "application/grpc" | "application/grpc+proto" => Self::Grpc,
            _ => Self::Unknown,
        }
    }

    fn respond(
        self,
        status: StatusCode,
        protobuf: impl Message,
        json: impl FnOnce() -> serde_json::Value,
    ) -> Response {
        let (media, body) = match self {
            Self::Json | Self::Unknown => ("application/json", json().to_string().into_bytes()),
            Self::Protobuf | Self::Grpc => ("application/x-protobuf", protobuf.encode_to_vec()),
        };
        let mut response = Response::new(tonic::body::Body::new(Full::new(Bytes::from(body))));
        *response.status_mut() = status;
        response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media));
        response
    }
}

/// The three signals' responses differ only in their field names.
pub fn success_message(accepted: &Accepted) -> ExportTraceServiceResponse {
    let partial =
        |error_message| ExportTracePartialSuccess { rejected_spans: accepted.rejected as i64, error_message };
    ExportTraceServiceResponse { partial_success: accepted.message.clone().map(partial) }
}

pub fn http_success(protocol: Protocol, signal: Signal, accepted: &Accepted) -> Response {
    protocol.respond(StatusCode::OK, success_message(accepted), || {
        let rejected = match signal {
            Signal::Traces => "rejectedSpans",
            Signal::Logs => "rejectedLogRecords",
            Signal::Metrics => "rejectedDataPoints",
        };
        let partial = |message| json!({"partialSuccess": {rejected: accepted.rejected.to_string(), "errorMessage": message}});
        accepted.message.as_ref().map_or(json!({}), partial)
    })
}

pub enum Failure {
    Invalid(String),
    TooLarge(ByteSize),
    Busy(String),
    TooSlow,
    Unauthenticated,
    NotFound(String),
    WrongMethod,
    Unsupported(&'static str),
}

impl From<Refusal> for Failure {
    fn from(refusal: Refusal) -> Self {
        match refusal {
            Refusal::Invalid(_) => Self::Invalid(refusal.to_string()),
            Refusal::Busy { cause, .. } => Self::Busy(cause),
            Refusal::NoPipeline(_) => Self::NotFound(refusal.to_string()),
        }
    }
}

impl Failure {
    fn parts(self) -> (StatusCode, Code, String) {
        match self {
            Self::Invalid(cause) => (StatusCode::BAD_REQUEST, Code::InvalidArgument, cause),
            Self::TooLarge(limit) => (
                StatusCode::PAYLOAD_TOO_LARGE,
                Code::ResourceExhausted,
                format!(
                    "the request is too large: the limit is {limit}, after decompression too; see limits.max_request_size"
                ),
            ),
            Self::Busy(cause) => (StatusCode::SERVICE_UNAVAILABLE, Code::Unavailable, cause),
            Self::TooSlow => (
                StatusCode::REQUEST_TIMEOUT,
                Code::DeadlineExceeded,
                "the request took too long to send; see limits.request_timeout".into(),
            ),
            Self::Unauthenticated => {
                (StatusCode::UNAUTHORIZED, Code::Unauthenticated, "the token is missing or wrong".into())
            }
            Self::NotFound(cause) => (StatusCode::NOT_FOUND, Code::Unimplemented, cause),
            Self::WrongMethod => (
                StatusCode::METHOD_NOT_ALLOWED,
                Code::Unimplemented,
                "this is spanway's OTLP receiver; POST traces to /v1/traces".into(),
            ),
            Self::Unsupported(cause) => {
                (StatusCode::UNSUPPORTED_MEDIA_TYPE, Code::InvalidArgument, cause.into())
            }
        }
    }

    /// Most SDKs hide their export errors, so each refusal is logged here too.
    fn logged(self) -> (StatusCode, Code, String) {
        let (status, code, message) = self.parts();
        if status != StatusCode::METHOD_NOT_ALLOWED {
            tracing::warn!("refused a request: {message}");
        }
        metrics::counter!("spanway_receiver_refused_requests_total", "code" => status.as_str().to_owned())
            .increment(1);
        (status, code, message)
    }

    pub fn into_status(self) -> tonic::Status {
        match self.logged() {
            (_, code @ Code::Unavailable, message) => tonic::Status::with_error_details(
                code,
                message,
                ErrorDetails::with_retry_info(Some(RETRY_DELAY)),
            ),
            (_, code, message) => tonic::Status::new(code, message),
        }
    }

    pub fn respond(self, protocol: Protocol) -> Response {
        if protocol == Protocol::Grpc {
            return self.into_status().into_http();
        }
        let (status, code, message) = self.logged();
        let body = tonic_types::Status { code: code as i32, message: message.clone(), details: Vec::new() };
        let mut response =
            protocol.respond(status, body, || json!({"code": code as i32, "message": message}));
        response.headers_mut().extend(match status {
            StatusCode::SERVICE_UNAVAILABLE => Some((RETRY_AFTER, RETRY_DELAY.as_secs().into())),
            StatusCode::METHOD_NOT_ALLOWED => Some((ALLOW, HeaderValue::from_static("POST"))),
            StatusCode::UNAUTHORIZED => Some((WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"))),
            _ => None,
        });
        response
    }
}
