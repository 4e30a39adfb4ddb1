//! What the receiver takes, and how it refuses the rest.

use std::io::{Read, Write};
use std::net::TcpStream;

use flate2::write::{GzEncoder, ZlibEncoder};
use opentelemetry_proto::tonic::collector::trace::v1::ExportTraceServiceResponse;
use opentelemetry_proto::tonic::collector::trace::v1::trace_service_client::TraceServiceClient;
use prost::Message;
use tonic::Code;
use tonic::codec::CompressionEncoding;

use crate::support::*;

fn start(limits: &str) -> (Backend, Spanway) {
    let backend = Backend::start();
    let spanway = Spanway::start(Yaml { limits: limits.into(), ..Yaml::to(&backend) });
    (backend, spanway)
}

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), flate2::Compression::fast());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

pub fn over_grpc(
    spanway: &Spanway,
    request: Request,
    encoding: Option<CompressionEncoding>,
) -> Result<ExportTraceServiceResponse, Box<tonic::Status>> {
    RUNTIME.block_on(async {
        let client = TraceServiceClient::connect(spanway.url("")).await.unwrap();
        let mut client = encoding.into_iter().fold(client, TraceServiceClient::send_compressed);
        client.export(request).await.map(tonic::Response::into_inner).map_err(Box::new)
    })
}

/// Sends the start of a request, and gives the connection.
fn begin(spanway: &Spanway, headers: &str, body: &[u8]) -> TcpStream {
    let mut stream = TcpStream::connect(("127.0.0.1", spanway.port)).unwrap();
    write!(
        stream,
        "POST /v1/traces HTTP/1.1\r\nhost: x\r\ncontent-type: application/x-protobuf\r\n{headers}\r\n\r\n"
    )
    .unwrap();
    stream.write_all(body).unwrap();
    stream
}

fn status_of(stream: &mut TcpStream) -> String {
    let mut line = [0; 12];
    stream.read_exact(&mut line).unwrap();
    String::from_utf8_lossy(&line[9..]).into()
}

#[test]
fn every_path_compression_and_framing_is_taken() {
    let (backend, spanway) = start("");
    let body = |id| bulk(id..id + 1, 10).encode_to_vec();
    let mut zlib = ZlibEncoder::new(Vec::new(), flate2::Compression::fast());
    zlib.write_all(&body(3)).unwrap();
    let forms = [
        ("/", "gzip", gzip(&body(1))),
        ("/v1/traces/v1/traces", "zstd", zstd::encode_all(&body(2)[..], 1).unwrap()),
        ("/api/public/otel/v1/traces?x=1", "deflate", zlib.finish().unwrap()),
        ("/v1/traces", "identity", Vec::new()),
    ];
    for (path, encoding, body) in forms {
        let response =
            spanway.request(path, "x-protobuf", body).header("content-encoding", encoding).send().unwrap();
        assert_eq!(
            (response.status().as_u16(), response.headers()["content-type"].to_str().unwrap()),
            (200, "application/x-protobuf")
        );
        assert!(response.bytes().unwrap().is_empty());
    }
    let chunked = [format!("{:x}\r\n", body(4).len()).into(), body(4), b"\r\n0\r\n\r\n".into()].concat();
    assert_eq!(status_of(&mut begin(&spanway, "transfer-encoding: chunked", &chunked)), "200");
    for (id, encoding) in
        (5..).zip([None, Some(CompressionEncoding::Zstd), Some(CompressionEncoding::Deflate)])
    {
        assert_eq!(over_grpc(&spanway, bulk(id..id + 1, 10), encoding).unwrap().partial_success, None);
    }
    assert!(over_grpc(&spanway, bulk(8..18, 1 << 20), None).is_ok());
    assert_eq!(backend.await_spans(17).ids(), (1..18).collect::<Vec<_>>());
}

#[test]
fn localhost_is_both_loopback_families() {
    let (_backend, spanway) = start("");
    let has_ipv6 = std::net::TcpListener::bind("[::1]:0").is_ok();
    assert_eq!(TcpStream::connect(("::1", spanway.port)).is_ok(), has_ipv6);
}

#[test]
fn each_refusal_is_a_status_that_names_the_cause() {
    let (_backend, spanway) = start("max_nesting_depth: 1");
    let deep = request([span(1, "deep", json!({"a": [[1]]}))]).encode_to_vec();
    let refusals = [
        (spanway.request("/v1/traces", "x-protobuf", [0x0a, 0x7f]), 400, "not valid protobuf"),
        (spanway.request("/v1/traces", "x-protobuf", deep), 400, "max_nesting_depth"),
        (
            spanway.request("/v1/traces", "x-protobuf", "plain").header("content-encoding", "gzip"),
            400,
            "Content-Encoding",
        ),
        (spanway.request("/v1/traces", "json", "{\n\"resourceSpans\": 7}"), 400, "line 2"),
        (spanway.request("/v1/traces", "json", "{}").header("content-encoding", "br"), 415, "gzip, zstd"),
        (spanway.request("/v1/traces", "xml", ""), 415, "Content-Type"),
        (spanway.request("/traces", "json", "{}"), 404, "/v1/traces"),
        (spanway.request("/v1/logs", "json", "{}"), 404, "service.pipelines.logs"),
        (CLIENT.get(spanway.url("/v1/traces")), 405, "POST"),
    ];
    for (request, status, cause) in refusals {
        let response = request.send().unwrap();
        let (code, is_json) = (response.status(), response.headers()["content-type"] == "application/json");
        let body = response.bytes().unwrap();
        let from_json = || serde_json::from_slice::<Value>(&body).unwrap()["message"].to_string();
        let message =
            if is_json { from_json() } else { tonic_types::Status::decode(&body[..]).unwrap().message };
        assert!(code == status && message.contains(cause), "{code} {message}");
    }
}

#[test]
fn a_request_past_the_size_limit_is_refused_before_or_after_decompression() {
    let (_backend, spanway) = start("max_request_size: 100KB");
    let large = bulk(1..2, 8 << 20);
    // A sender that writes everything before it reads must still see the answer.
    let body = large.encode_to_vec();
    assert_eq!(status_of(&mut begin(&spanway, &format!("content-length: {}", body.len()), &body)), "413");
    assert_eq!(
        spanway
            .request("/", "x-protobuf", gzip(&body))
            .header("content-encoding", "gzip")
            .send()
            .unwrap()
            .status(),
        413
    );
    for encoding in [None, Some(CompressionEncoding::Gzip)] {
        let status = over_grpc(&spanway, large.clone(), encoding).unwrap_err();
        assert_eq!((status.code(), status.details().len()), (Code::ResourceExhausted, 0));
    }
}

#[test]
fn slow_senders_meet_the_limits_on_time_bytes_in_flight_and_connections() {
    let (_backend, spanway) = start("request_timeout: 200ms");
    assert_eq!(status_of(&mut begin(&spanway, "content-length: 100", b"x")), "408");
    assert_eq!(TcpStream::connect(("127.0.0.1", spanway.port)).unwrap().read(&mut [0]).unwrap(), 0);
    for limit in ["max_bytes_in_flight: 1000", "max_connections: 1"] {
        let (_backend, spanway) = start(limit);
        let mut hog = None;
        eventually("a retryable refusal", || {
            // A hog that comes second is itself refused, so each try begins with a new one.
            hog = None;
            std::thread::sleep(std::time::Duration::from_millis(200));
            hog = Some(begin(&spanway, "content-length: 5000", &[0; 2000]));
            std::thread::sleep(std::time::Duration::from_millis(200));
            spanway.post(&bulk(1..2, 10)).headers().contains_key("retry-after")
        });
        assert_eq!(over_grpc(&spanway, bulk(1..2, 10), None).unwrap_err().code(), Code::Unavailable);
        drop(hog);
        eventually("recovery", || spanway.post(&bulk(2..3, 10)).status() == 200);
    }
}

#[test]
fn damaged_text_is_mended_and_a_bad_id_is_rejected_alone() {
    let (backend, spanway) = start("");
    let span = |id: &str, name: &str| format!(r#"{{"traceId":"{:032}","spanId":"{id}","name":"{name}"}}"#, 1);
    let spans = [span("0000000000000001", r"cut \ud83d"), span("01", "short id")].join(",");
    let body = format!("\u{feff}{{\"resourceSpans\":[{{\"scopeSpans\":[{{\"spans\":[{spans}]}}]}}]}}");
    let answer = spanway.request("/v1/traces", "json; charset=utf-8", body).send().unwrap().bytes().unwrap();
    assert_eq!(serde_json::from_slice::<Value>(&answer).unwrap()["partialSuccess"]["rejectedSpans"], "1");
    assert_eq!(backend.await_spans(1)[0].name, "cut \u{fffd}");
    assert_eq!(spanway.request("/v1/traces", "json", "{}").send().unwrap().text().unwrap(), "{}");
}

#[test]
fn millions_of_empty_items_cost_little_memory() {
    let (backend, spanway) = start("");
    let nest =
        |tag: u8, body: Vec<u8>| [vec![tag], (body.len() as u64).encode_to_vec()[1..].into(), body].concat();
    let crowded = [span(1, "x", json!({})).encode_to_vec(), [0x4a, 0, 0x5a, 0].repeat(1_000_000)].concat();
    let scope = [nest(0x12, crowded), [0x12, 0].repeat(2_000_000)].concat();
    assert_eq!(
        spanway.request("/", "x-protobuf", nest(0x0a, nest(0x12, scope))).send().unwrap().status(),
        200
    );
    assert_eq!(backend.await_spans(1)[0].dropped_attributes_count, 1_000_000);
    assert!(spanway.peak_mib().is_none_or(|peak| peak < 100));
}
