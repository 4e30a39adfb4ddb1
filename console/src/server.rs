//! Serves the admin routes on one endpoint.

use std::convert::Infallible;
use std::io;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use bytes::Bytes;
use http::header::CONTENT_TYPE;
use http::{HeaderValue, StatusCode};
use http_body_util::Full;
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;

use crate::{Admin, AdminConfig};

const MAX_CONNECTIONS: usize = 128;
const TEXT: &str = "text/plain; charset=utf-8";

type Response = http::Response<Full<Bytes>>;

/// What one endpoint offers.
#[derive(Clone, Debug, PartialEq)]
pub enum Door {
    Admin(AdminConfig),
    /// The Collector's `health_check`: readiness at this path, and nothing else.
    HealthCheck(String),
}

pub fn serve(admin: &Arc<Admin>, door: &Door, sockets: Vec<std::net::TcpListener>) -> io::Result<()> {
    for socket in sockets {
        tokio::spawn(accept(TcpListener::from_std(socket)?, admin.clone(), door.clone().into()));
    }
    Ok(())
}

async fn accept(socket: TcpListener, admin: Arc<Admin>, door: Arc<Door>) {
    let room = Arc::new(Semaphore::new(MAX_CONNECTIONS));
    while let Ok(place) = room.clone().acquire_owned().await {
        let Ok((stream, _)) = socket.accept().await else {
            tokio::time::sleep(Duration::from_millis(50)).await;
            continue;
        };
        let (admin, door) = (admin.clone(), door.clone());
        let service = hyper::service::service_fn(move |request: http::Request<_>| {
            std::future::ready(Ok::<_, Infallible>(route(&admin, &door, request.uri().path())))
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

fn route(admin: &Admin, door: &Door, path: &str) -> Response {
    let readiness = || match admin.is_ready.load(Ordering::Relaxed) {
        true => respond(StatusCode::OK, TEXT, "ready\n"),
        false => respond(StatusCode::SERVICE_UNAVAILABLE, TEXT, "starting or stopping\n"),
    };
    match (door, path) {
        (Door::HealthCheck(own), _) if own == path => readiness(),
        (Door::Admin(_), "/healthz") => respond(StatusCode::OK, TEXT, "alive\n"),
        (Door::Admin(_), "/readyz") => readiness(),
        (Door::Admin(_), "/metrics") => {
            respond(StatusCode::OK, "text/plain; version=0.0.4", admin.metrics.render())
        }
        _ => respond(StatusCode::NOT_FOUND, TEXT, "not found\n"),
    }
}

fn respond(status: StatusCode, media: &'static str, body: impl Into<Bytes>) -> Response {
    let mut response = Response::new(Full::new(body.into()));
    *response.status_mut() = status;
    response.headers_mut().insert(CONTENT_TYPE, HeaderValue::from_static(media));
    response
}
