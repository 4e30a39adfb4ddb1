//! Sorts a backend's answer by what to do next.

use std::io::Read;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use http::header::{CONTENT_ENCODING, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderMap, StatusCode};
use prost::Message;
use tonic::Code;
use tonic_types::StatusExt;

use super::{MAX_ANSWER_BYTES, Otlp, success};
use crate::{ExportError, PartialSuccess};

const MAX_QUOTED_CHARS: usize = 200;

pub struct Answer<'a> {
    pub exporter: &'a Otlp,
    pub status: StatusCode,
    pub headers: HeaderMap,
    /// `None` if it was cut off or too large.
    pub body: Option<Bytes>,
    pub trailers: Option<HeaderMap>,
}

impl Answer<'_> {
    pub fn http(self) -> Result<PartialSuccess, ExportError> {
        let is_page =
            self.headers.get(CONTENT_TYPE).is_some_and(|media| media.as_bytes().starts_with(b"text/html"));
        match self.plain_body() {
            _ if !self.status.is_success() => Err(self.refusal()),
            Some(body) => self.exporter.accepted(&body),
            None if is_page => Err(self.exporter.not_otlp("<")),
            // The status stands, so that a success is never sent again.
            None => Ok(PartialSuccess::default()),
        }
    }

    /// Some proxies compress unasked.
    fn plain_body(&self) -> Option<Bytes> {
        let (body, mut plain) = (self.body.clone()?, Vec::new());
        if body.is_empty() || self.headers.get(CONTENT_ENCODING).is_none_or(|name| name != "gzip") {
            return Some(body);
        }
        flate2::read::GzDecoder::new(&body[..]).take(MAX_ANSWER_BYTES as u64).read_to_end(&mut plain).ok()?;
        Some(plain.into())
    }

    pub fn refusal(&self) -> ExportError {
        let body = self.plain_body().unwrap_or_default();
        let status =
            tonic_types::Status::decode(body.clone()).ok().filter(|status| !status.message.is_empty());
        let message =
            status.map_or_else(|| String::from_utf8_lossy(&body).into_owned(), |status| status.message);
        let said = format!("the backend answered {}{}", self.status, self.exporter.quote(&message));
        let later = |cause: String| ExportError::TryLater { cause, wait: self.retry_after() };
        match self.status.as_u16() {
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
        }
    }

    fn retry_after(&self) -> Option<Duration> {
        let text = self.headers.get(RETRY_AFTER)?.to_str().ok()?.trim();
        let until_date = || httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).ok();
        text.parse().ok().map(Duration::from_secs).or_else(until_date)
    }
}

impl Otlp {
    pub(super) fn refused_by_grpc(&self, status: &tonic::Status) -> ExportError {
        let said = format!("the backend answered {:?}{}", status.code(), self.quote(status.message()));
        let retry = status.get_details_retry_info();
        let later = |cause: String| ExportError::TryLater {
            cause,
            wait: retry.as_ref().and_then(|info| info.retry_delay),
        };
        let message = status.message().to_lowercase();
        let is_throttled = retry.is_some()
            || ["rate limit", "quota", "data limit"].iter().any(|sign| message.contains(sign));
        match status.code() {
            Code::ResourceExhausted if is_throttled => {
                later(format!("{said}; check the account's quota and rate limit"))
            }
            Code::ResourceExhausted | Code::OutOfRange => ExportError::TooLarge(said),
            Code::InvalidArgument => ExportError::Rejected(said),
            Code::Internal | Code::Unknown => ExportError::Failed(said),
            code @ (Code::Unauthenticated | Code::PermissionDenied) => {
                later(format!("the backend answered {code:?}; check {}", self.key_hint))
            }
            Code::Unimplemented | Code::NotFound => {
                later(format!("{said}; check the endpoint and compression"))
            }
            _ => later(said),
        }
    }

    pub(super) fn accepted(&self, body: &[u8]) -> Result<PartialSuccess, ExportError> {
        let (rejected, message) =
            success::read(body).ok_or_else(|| self.not_otlp(&String::from_utf8_lossy(body)))?;
        Ok(PartialSuccess {
            rejected: rejected.max(0) as u64,
            message: format!("{rejected} items{}", self.quote(&message)),
        })
    }

    fn not_otlp(&self, body: &str) -> ExportError {
        let what =
            if body.trim_start().starts_with('<') { "a web page" } else { "something other than OTLP" };
        ExportError::try_later(format!(
            "the backend answered with {what}{}; check the endpoint, and any proxy or sign-in in front of it",
            self.quote(body)
        ))
    }

    /// The backend's words for our log: short, on one line, and with no credential in them.
    fn quote(&self, message: &str) -> String {
        let secrets = self.secrets.iter().map(|secret| secret.expose()).filter(|secret| secret.len() > 2);
        let hidden = secrets.fold(message.trim().to_owned(), |text, secret| text.replace(secret, "[secret]"));
        let is_worth_quoting = !hidden.is_empty() && !hidden.starts_with('<');
        if is_worth_quoting {
            format!(" ({:?})", hidden.chars().take(MAX_QUOTED_CHARS).collect::<String>())
        } else {
            String::new()
        }
    }
}
