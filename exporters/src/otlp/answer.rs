//! Sorts a backend's answer by what to do next.

use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::RETRY_AFTER;
use http::{HeaderMap, StatusCode};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use prost::Message;
use tonic::Code;
use tonic_types::StatusExt;

use super::{GRPC_HEADER_LEN, Otlp};
use crate::{ExportError, PartialSuccess};

const MAX_QUOTED_CHARS: usize = 200;

pub struct Answer<'a> {
    pub exporter: &'a Otlp,
    pub status: StatusCode,
    pub headers: HeaderMap,
    pub body: Bytes,
}

impl Answer<'_> {
    pub fn http(self) -> Result<PartialSuccess, ExportError> {
        if self.status.is_success() {
            return Ok(self.partial_success(&self.body));
        }
        let status =
            tonic_types::Status::decode(self.body.clone()).ok().filter(|status| !status.message.is_empty());
        let message =
            status.map_or_else(|| String::from_utf8_lossy(&self.body).into_owned(), |status| status.message);
        let said = format!("the backend answered {}{}", self.status, self.quote(&message));
        let later = |cause: String| ExportError::TryLater { cause, wait: self.retry_after() };
        Err(match self.status.as_u16() {
            413 => ExportError::TooLarge(said),
            400 if message.to_lowercase().contains("too large") => ExportError::TooLarge(said),
            400 | 422 => ExportError::Rejected(said),
            500 => ExportError::Failed(said),
            401 => later(format!("the backend answered {}; check {}", self.status, self.exporter.key_hint)),
            403 => later(format!("{said}; check {}, and the account's quota", self.exporter.key_hint)),
            300..400 => {
                later(format!("the backend answered {}; set endpoint to where it redirects", self.status))
            }
            404 | 405 => later(format!("{said}; check the endpoint's port and path")),
            415 => later(format!("{said}; check encoding and compression, and that this is not a gRPC port")),
            _ => later(said),
        })
    }

    pub fn grpc(self, trailers: &HeaderMap) -> Result<PartialSuccess, ExportError> {
        let Some(status) = tonic::Status::from_header_map(trailers)
            .or_else(|| tonic::Status::from_header_map(&self.headers))
        else {
            return Err(ExportError::try_later("the backend gave no gRPC status; is this its gRPC port?"));
        };
        let said = format!("the backend answered {:?}{}", status.code(), self.quote(status.message()));
        let retry = status.get_details_retry_info();
        let later = |cause: String| ExportError::TryLater {
            cause,
            wait: retry.as_ref().and_then(|info| info.retry_delay),
        };
        let message = status.message().to_lowercase();
        let is_throttled = retry.is_some()
            || ["rate limit", "quota", "data limit"].iter().any(|sign| message.contains(sign));
        Err(match status.code() {
            Code::Ok => return Ok(self.partial_success(self.body.get(GRPC_HEADER_LEN..).unwrap_or_default())),
            Code::ResourceExhausted if is_throttled => {
                later(format!("{said}; check the account's quota and rate limit"))
            }
            Code::ResourceExhausted | Code::OutOfRange => ExportError::TooLarge(said),
            Code::InvalidArgument => ExportError::Rejected(said),
            Code::Internal | Code::Unknown => ExportError::Failed(said),
            code @ (Code::Unauthenticated | Code::PermissionDenied) => {
                later(format!("the backend answered {code:?}; check {}", self.exporter.key_hint))
            }
            Code::Unimplemented | Code::NotFound => {
                later(format!("{said}; check the endpoint and compression"))
            }
            _ => later(said),
        })
    }

    /// A success whose body cannot be read is still a success.
    fn partial_success(&self, body: &[u8]) -> PartialSuccess {
        let from_json = || {
            let json: serde_json::Value = serde_json::from_slice(body).ok()?;
            let partial = json.get("partialSuccess").or(json.get("partial_success"))?.as_object()?;
            let (_, count) = partial.iter().find(|(key, _)| key.starts_with("rejected"))?;
            let message =
                partial.get("errorMessage").and_then(|message| message.as_str()).unwrap_or_default();
            Some((count.as_i64().or_else(|| count.as_str()?.parse().ok())?, message.to_owned()))
        };
        let from_protobuf = || {
            let partial = ExportTraceServiceResponse::decode(body).ok()?.partial_success?;
            Some((partial.rejected_spans, partial.error_message))
        };
        let (rejected, message) = from_protobuf().or_else(from_json).unwrap_or_default();
        PartialSuccess {
            rejected: rejected.max(0) as u64,
            message: format!("{rejected} items{}", self.quote(&message)),
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
        let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
        text.parse().ok().map(Duration::from_secs).or_else(until_date)
    }

    /// The backend's words for our log: short, on one line, and with no credential in them.
    fn quote(&self, message: &str) -> String {
        let secrets =
            self.exporter.secrets.iter().map(|secret| secret.expose()).filter(|secret| secret.len() > 2);
        let hidden = secrets.fold(message.trim().to_owned(), |text, secret| text.replace(secret, "[secret]"));
        let is_worth_quoting = !hidden.is_empty() && !hidden.starts_with('<');
        if is_worth_quoting {
            format!(" ({:?})", hidden.chars().take(MAX_QUOTED_CHARS).collect::<String>())
        } else {
            String::new()
        }
    }
}
