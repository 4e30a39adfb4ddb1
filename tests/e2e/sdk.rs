//! The real Rust OpenTelemetry SDK as the sender.

use opentelemetry::KeyValue;
use opentelemetry::trace::{Span as _, Tracer, TracerProvider};
use opentelemetry_otlp::{Compression, SpanExporter, WithExportConfig, WithHttpConfig, WithTonicConfig};
use opentelemetry_sdk::trace::SdkTracerProvider;

use crate::support::*;

#[test]
fn the_sdk_gets_through_over_grpc_and_over_http_on_one_port() {
    let backend = Backend::start();
    let spanway = Spanway::start(Yaml::to(&backend));
    let over_http = SpanExporter::builder()
        .with_http()
        .with_http_client(CLIENT.clone())
        .with_endpoint(spanway.url(""))
        .build();
    let over_grpc = {
        let _runtime = RUNTIME.enter();
        SpanExporter::builder()
            .with_tonic()
            .with_compression(Compression::Gzip)
            .with_endpoint(spanway.url(""))
            .build()
    };
    for exporter in [over_grpc, over_http] {
        let provider = SdkTracerProvider::builder().with_batch_exporter(exporter.unwrap()).build();
        let mut span = provider.tracer("sdk").start("chat gpt-5");
        span.set_attributes([
            KeyValue::new("gen_ai.request.model", "gpt-5"),
            KeyValue::new(INPUT, 1000),
            KeyValue::new("gen_ai.input.messages", "hello"),
        ]);
        span.end();
        provider.shutdown().unwrap();
    }
    for span in backend.await_spans(2).iter() {
        assert_close(span.get(COST).as_f64().unwrap(), 0.00125);
        assert!(span.get("gen_ai.input.messages").is_null());
    }
}
