//! Serves the admin routes on one endpoint.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::header::{
    AUTHORIZATION, CACHE_CONTROL, CONTENT_SECURITY_POLICY, CONTENT_TYPE, HOST, X_CONTENT_TYPE_OPTIONS,
};
use http::request::Parts;
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use serde_json::{Value as Json, json};
use spanway_model::SpanId;
use spanway_settings::{Credential, Secret};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::runs::Runs;
use crate::watch::Seen;
use crate::{Admin, AdminConfig};

const MAX_CONNECTIONS: usize = 128;
const TEXT: &str = "text/plain; charset=utf-8";
/// The page can load and reach nothing but this endpoint, and runs no script but its own.
const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

type Response = http::Response<Full<Bytes>>;

/// What one endpoint offers.
#[derive(Clone, Debug, PartialEq)]
pub enum Purpose {
    Admin(AdminConfig),
    /// The Collector's `health_check`, at this path. Helm charts restart a pod that fails it, so it
    /// passes while the queue is full.
    HealthCheck(String),
}

pub fn serve(admin: &Arc<Admin>, purpose: &Purpose, sockets: Vec<std::net::TcpListener>) -> io::Result<()> {
    for socket in sockets {
        tokio::spawn(accept(TcpListener::from_std(socket)?, admin.clone(), purpose.clone().into()));
    }
    Ok(())
}

async fn accept(socket: TcpListener, admin: Arc<Admin>, purpose: Arc<Purpose>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    let is_loopback = socket.local_addr().is_ok_and(|address| address.ip().is_loopback());
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = socket.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let (admin, purpose) = (admin.clone(), purpose.clone());
        let service = hyper::service::service_fn(move |request: http::Request<_>| {
            let (admin, purpose, (head, _)) = (admin.clone(), purpose.clone(), request.into_parts());
            tokio::task::spawn_blocking(move || route(&admin, &purpose, &head, is_loopback))
        });
        tokio::spawn(async move {
            let _ = http1::Builder::new()
                .timer(TokioTimer::new())
                .serve_connection(TokioIo::new(stream), service)
                .await;
            drop(place);
        });
    }
}

fn route(admin: &Admin, purpose: &Purpose, head: &Parts, is_loopback: bool) -> Response {
    let running = || match admin.is_ready.load(Ordering::Relaxed) {
        true => respond(StatusCode::OK, TEXT, "ready\n"),
        false => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "starting or stopping\n"),
    };
    let (config, path) = match (purpose, head.uri.path()) {
        (Purpose::HealthCheck(own), path) => return if own == path { running() } else { not_found() },
        (Purpose::Admin(config), path) => (config, path),
    };
    // Otherwise any web page could read this one, by pointing a name of its own at loopback.
    let is_own_host = host_of(head).is_some_and(|host| {
        host == "localhost"
            || host.parse().is_ok_and(|address: IpAddr| address.is_loopback() || !is_loopback)
            || config.allowed_hosts.matches(&host)
    });
    let forbidden = |why| respond(StatusCode::FORBIDDEN, TEXT, why);
    let page = |media, body| respond(StatusCode::OK, media, body);
    match path {
        "/healthz" => respond(StatusCode::OK, TEXT, "alive\n"),
        "/readyz" => admin
            .refusal()
            .map_or_else(running, |why| respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, why + "\n")),
        "/metrics" if is_own_host || !is_loopback => {
            respond(StatusCode::OK, "text/plain; version=0.0.4", admin.metrics.render())
        }
        _ if !is_own_host => forbidden("this Host is not allowed; add it to service.admin.allowed_hosts\n"),
        _ if !is_loopback && config.token.is_none() => {
            forbidden("beyond loopback, the console needs service.admin.token\n")
        }
        "/" => page("text/html; charset=utf-8", include_str!("../page/index.html")),
        "/console.css" => page("text/css", include_str!("../page/console.css")),
        "/console.js" => page("text/javascript", include_str!("../page/console.js")),
        _ if !config.token.as_ref().is_none_or(|token| has_token(head, token)) => {
            respond(StatusCode::UNAUTHORIZED, TEXT, "the token is missing or wrong\n")
        }
        _ => match admin.seen.as_ref().and_then(|seen| query(admin, seen, path)) {
            Some(json) => respond(StatusCode::OK, "application/json", json.to_string()),
            None => not_found(),
        },
    }
}

fn query(admin: &Admin, seen: &Seen, path: &str) -> Option<Json> {
    match path {
        "/api/status" => Some(status(admin, seen)),
        "/api/runs" => Some(Runs::new(&seen.recent.batch()).list()),
        _ => {
            let id = SpanId::from_hex(path.strip_prefix("/api/runs/")?)?;
            Runs::new(&seen.recent.batch()).waterfall(id)
        }
    }
}

fn status(admin: &Admin, seen: &Seen) -> Json {
    let metrics = admin.metrics.render();
    let receiver = |line: &str| {
        let (labels, spans) = line.strip_prefix("otelcol_receiver_accepted_spans{")?.rsplit_once(' ')?;
        let values: Vec<_> = labels.split('"').skip(1).step_by(2).collect();
        Some(json!({"name": values.join(" "), "spans": spans.parse::<u64>().ok()?}))
    };
    let (removed, is_estimate) = {
        let sampled = seen.removed.lock();
        (
            sampled
                .removed
                .iter()
                .map(|(key, reason, count)| json!({"key": key, "reason": reason, "count": count}))
                .collect::<Json>(),
            sampled.is_estimate,
        )
    };
    let wiring = admin.wiring.lock();
    json!({
        "tracesUrl": wiring.traces_url,
        "receivers": metrics.lines().filter_map(receiver).collect::<Json>(),
        "exporters": wiring.deliveries.iter().map(|delivery| delivery.health()).collect::<Vec<_>>(),
        "spend": seen.series.lock().to_json(),
        "removed": removed,
        "removedIsEstimate": is_estimate,
    })
}

fn host_of(head: &Parts) -> Option<String> {
    let authority: http::uri::Authority = head.headers.get(HOST)?.to_str().ok()?.parse().ok()?;
    Some(authority.host().trim_matches(['[', ']']).to_ascii_lowercase())
}

fn has_token(head: &Parts, token: &Secret) -> bool {
    let expected =
        Credential { header: String::new(), values: vec![Secret::new(format!("Bearer {}", token.expose()))] };
    !token.expose().is_empty()
        && head.headers.get(AUTHORIZATION).is_some_and(|value| expected.admits(value.as_bytes()))
}

fn not_found() -> Response {
    respond(StatusCode::NOT_FOUND, TEXT, "not found\n")
}

fn respond(status: StatusCode, media: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    let headers = [
        (CONTENT_TYPE, media),
        (CONTENT_SECURITY_POLICY, POLICY),
        (X_CONTENT_TYPE_OPTIONS, "nosniff"),
        (CACHE_CONTROL, "no-store"),
    ];
    response.headers_mut().extend(headers.map(|(name, value)| (name, HeaderValue::from_static(value))));
    response
}
