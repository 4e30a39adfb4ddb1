//! Logs and metrics, on the same queue and delivery.

use opentelemetry_proto::tonic::collector::logs::v1::ExportLogsServiceRequest as Logs;
use opentelemetry_proto::tonic::collector::metrics::v1::ExportMetricsServiceRequest as Metrics;
use prost::Message;
use spanway_model::{Signal, items, json::from_protobuf};

use crate::corpus::Case;
use crate::support::*;

pub fn start(processors: &str, backend: &Backend) -> Spanway {
    let others = "logs: {receivers: [otlp], exporters: [otlp_http]}, metrics: {receivers: [otlp], exporters: [otlp_http]}, traces: {";
    Spanway::start(
        Yaml { processors: processors.into(), ..Yaml::to(backend) }.to_string().replace("traces: {", others),
    )
}

/// What is sent, and what arrives.
fn relay(signal: Signal, processors: &str, backend: &Backend) -> (Vec<u8>, Vec<u8>) {
    let mut spanway = start(processors, backend);
    let files: Vec<_> = Case::all()
        .iter()
        .flat_map(|case| case.files(signal.name()))
        .map(|path| std::fs::read(path).unwrap())
        .collect();
    for (number, body) in files.iter().enumerate() {
        let (mut json, path) = (Vec::new(), signal.http_path());
        from_protobuf(signal, body, &mut json).unwrap();
        let request = if number % 2 == 0 {
            spanway.request(path, "json", json)
        } else {
            spanway.request(path, "x-protobuf", &body[..])
        };
        assert_eq!(request.send().unwrap().status(), 200);
    }
    spanway.stop();
    assert!(
        !contains(&spanway.written(), b"CANARY")
            && backend.accepted().iter().all(|received| received.target == signal.http_path())
    );
    (files.concat(), backend.accepted().into_iter().flat_map(|received| received.body).collect())
}

#[test]
fn recorded_logs_leave_without_their_content_even_when_split() {
    let backend =
        Backend::answering(|received| reply(if items::each(&received.body).count() > 5 { 413 } else { 200 }));
    let (sent, got) = relay(Signal::Logs, "", &backend);
    assert!(contains(&sent, b"CANARY") && !contains(&got, b"CANARY") && contains(&got, b"gen_ai.choice"));
    assert_eq!(items::count(Signal::Logs, &got), items::count(Signal::Logs, &sent));
}

#[test]
fn an_exempt_services_log_lines_stay_but_not_its_prompts() {
    let backend = Backend::start();
    let mut spanway = start("strip: {except: {service.name: shop}}", &backend);
    let records = json!([{"body": {"stringValue": "started"}}, {"eventName": "gen_ai.user.message", "body": {"stringValue": "hi"}}]);
    let resource = json!({"attributes": [{"key": "service.name", "value": {"stringValue": "shop"}}]});
    spanway
        .request(
            "/v1/logs",
            "json",
            json!({"resourceLogs": [{"resource": resource, "scopeLogs": [{"logRecords": records}]}]})
                .to_string(),
        )
        .send()
        .unwrap();
    spanway.stop();
    let logs = Logs::decode(&backend.accepted()[0].body[..]).unwrap();
    let bodies: Vec<_> = logs.resource_logs[0].scope_logs[0]
        .log_records
        .iter()
        .map(|record| record.body.as_ref().map(plain))
        .collect();
    assert_eq!(bodies, [Some(json!("started")), None]);
}

#[test]
fn metrics_pass_through_less_the_denied_keys() {
    let metrics = |bytes: &[u8]| {
        let groups = Metrics::decode(bytes)
            .unwrap()
            .resource_metrics
            .into_iter()
            .flat_map(|group| group.scope_metrics);
        groups
            .flat_map(|scope| scope.metrics)
            .map(|metric| metric.encode_to_vec())
            .collect::<std::collections::BTreeSet<_>>()
    };
    let (sent, got) = relay(Signal::Metrics, "", &Backend::start());
    assert!(!metrics(&sent).is_empty() && metrics(&got) == metrics(&sent));
    let (sent, got) = relay(Signal::Metrics, "strip: {deny: server.*}", &Backend::start());
    assert!(contains(&sent, b"server.address") && !contains(&got, b"server.address"));
}
