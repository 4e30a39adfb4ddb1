//! An OTLP backend on loopback, for HTTP and gRPC, whose answers a test scripts.

use std::convert::Infallible;
use std::io::Read;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use bytes::Bytes;
use http::HeaderMap;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::{TokioExecutor, TokioIo};
use hyper_util::server::conn::auto;
use parking_lot::Mutex;
use prost::Message;
use tokio::runtime::Runtime;
use tokio_rustls::TlsAcceptor;

use super::{Request, Spans, eventually};

pub static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| Runtime::new().unwrap());

#[derive(Clone)]
pub struct Received {
    pub target: String,
    pub headers: HeaderMap,
    /// Decompressed.
    pub body: Vec<u8>,
}

impl Received {
    pub fn spans(&self) -> Spans {
        Spans::of([Request::decode(&self.body[..]).unwrap()])
    }
}

/// On gRPC, a status below 100 is the gRPC code, and `body` is its message.
#[derive(Clone)]
pub struct Reply {
    pub status: u16,
    pub headers: Vec<(&'static str, String)>,
    pub body: Vec<u8>,
    pub delay: Duration,
    /// It comes from something in front of the backend, which stores nothing.
    pub is_impostor: bool,
}

pub fn reply(status: u16) -> Reply {
    Reply { status, headers: Vec::new(), body: Vec::new(), delay: Duration::ZERO, is_impostor: false }
}

impl Reply {
    pub fn saying(self, body: impl Into<Vec<u8>>) -> Self {
        Self { body: body.into(), ..self }
    }

    pub fn header(mut self, name: &'static str, value: impl ToString) -> Self {
        self.headers.push((name, value.to_string()));
        self
    }

    pub fn after(self, millis: u64) -> Self {
        Self { delay: Duration::from_millis(millis), ..self }
    }
}

type Script = Box<dyn FnMut(&Received) -> Reply + Send>;

struct State {
    script: Script,
    accepted: Vec<Received>,
    attempts: usize,
}

#[derive(Clone)]
pub struct Backend {
    pub url: String,
    state: Arc<Mutex<State>>,
}

impl Backend {
    pub fn start() -> Self {
        Self::serve(None)
    }

    pub fn answering(script: impl FnMut(&Received) -> Reply + Send + 'static) -> Self {
        let backend = Self::start();
        backend.answer(script);
        backend
    }

    pub fn serve(tls: Option<TlsAcceptor>) -> Self {
        let listener = RUNTIME.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let url =
            format!("http{}://{}", if tls.is_some() { "s" } else { "" }, listener.local_addr().unwrap());
        let backend = Self {
            url,
            state: Arc::new(
                State { script: Box::new(|_| reply(200)), accepted: Vec::new(), attempts: 0 }.into(),
            ),
        };
        let shared = backend.clone();
        RUNTIME.spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (backend, tls) = (shared.clone(), tls.clone());
                tokio::spawn(async move {
                    let service = hyper::service::service_fn(|request| backend.clone().handle(request));
                    let server = auto::Builder::new(TokioExecutor::new());
                    let _ = match tls {
                        Some(tls) => {
                            server
                                .serve_connection(TokioIo::new(tls.accept(stream).await.ok()?), service)
                                .await
                        }
                        None => server.serve_connection(TokioIo::new(stream), service).await,
                    };
                    Some(())
                });
            }
        });
        backend
    }

    pub fn answer(&self, script: impl FnMut(&Received) -> Reply + Send + 'static) {
        self.state.lock().script = Box::new(script);
    }

    pub fn attempts(&self) -> usize {
        self.state.lock().attempts
    }

    pub fn accepted(&self) -> Vec<Received> {
        self.state.lock().accepted.clone()
    }

    pub fn spans(&self) -> Spans {
        let traces =
            self.accepted().into_iter().filter(|received| received.target.to_lowercase().contains("trace"));
        Spans::of(traces.map(|received| Request::decode(&received.body[..]).unwrap()))
    }

    #[track_caller]
    pub fn await_spans(&self, count: usize) -> Spans {
        eventually(&format!("{count} spans arrive"), || self.spans().len() >= count);
        self.spans()
    }

    async fn handle(
        self,
        request: http::Request<hyper::body::Incoming>,
    ) -> Result<http::Response<tonic::body::Body>, hyper::Error> {
        let (head, body) = request.into_parts();
        let is_grpc = head.headers.get("content-type").is_some_and(|media| media == "application/grpc");
        let packed = body.collect().await?.to_bytes().slice(if is_grpc { 5 } else { 0 }..);
        let read = |mut decoder: Box<dyn Read + '_>| {
            let mut body = Vec::new();
            decoder.read_to_end(&mut body).map(|_| body).unwrap()
        };
        let body = match head
            .headers
            .get("content-encoding")
            .or(head.headers.get("grpc-encoding"))
            .map(|name| name.as_bytes())
        {
            Some(b"gzip") => read(Box::new(flate2::read::GzDecoder::new(&packed[..]))),
            Some(b"deflate") => read(Box::new(flate2::read::ZlibDecoder::new(&packed[..]))),
            Some(b"zstd") => zstd::decode_all(&packed[..]).unwrap(),
            Some(b"snappy") if is_grpc => read(Box::new(snap::read::FrameDecoder::new(&packed[..]))),
            _ => packed.to_vec(),
        };
        let received = Received { target: head.uri.to_string(), headers: head.headers, body };
        let reply = {
            let mut state = self.state.lock();
            let reply = (state.script)(&received);
            state.attempts += 1;
            state.accepted.extend((reply.status == 200 && !reply.is_impostor).then_some(received));
            reply
        };
        tokio::time::sleep(reply.delay).await;
        if reply.status < 100 {
            return Ok(tonic::Status::new(
                i32::from(reply.status).into(),
                String::from_utf8(reply.body).unwrap(),
            )
            .into_http());
        }
        let is_grpc = is_grpc && !reply.is_impostor;
        let response =
            reply.headers.iter().fold(http::Response::builder().status(reply.status), |to, (name, value)| {
                to.header(*name, value)
            });
        let frame = if is_grpc {
            [
                &[u8::from(reply.headers.iter().any(|(name, _)| *name == "grpc-encoding"))][..],
                &(reply.body.len() as u32).to_be_bytes(),
            ]
            .concat()
        } else {
            Vec::new()
        };
        let trailers = is_grpc
            .then(|| Ok::<_, Infallible>(HeaderMap::from_iter([("grpc-status".parse().unwrap(), 0.into())])));
        let body =
            Full::new(Bytes::from([frame, reply.body].concat())).with_trailers(std::future::ready(trailers));
        Ok(response.body(tonic::body::Body::new(body)).unwrap())
    }
}
