//! Only what is on the allow-list leaves.

use fastrand::Rng;
use opentelemetry_proto::tonic::common::v1::any_value::Value as Any;
use opentelemetry_proto::tonic::common::v1::{AnyValue, KeyValue};
use prost::Message;

use crate::support::*;

fn kept(settings: &str, attributes: Value) -> Value {
    object(
        &through(&format!("strip: {{{settings}}}"), &[request([span(1, "work", attributes)])])[0].attributes,
    )
}

/// Marks every string, bytes and number that it makes. Only those that must go are recorded.
struct Marker {
    rng: Rng,
    forbidden: Vec<Vec<u8>>,
}

impl Marker {
    fn word(&mut self) -> String {
        let word = format!("MARK{:x}", self.rng.u64(..));
        self.forbidden.push(word.clone().into());
        word
    }

    fn prose(&mut self) -> String {
        format!("please tell me where order {} has gone, thanks", self.word())
    }

    /// A single number is let through only if it is not `secret`.
    fn value(&mut self, depth: u8, secret: bool) -> Option<AnyValue> {
        let number = self.rng.i64(1 << 50..1 << 52);
        let value = match self.rng.u8(..if depth == 0 { 4 } else { 6 }) {
            0 => Any::StringValue(self.word()),
            1 => Any::BytesValue(self.word().into()),
            2 => Any::IntValue(number),
            3 => Any::DoubleValue(number as f64),
            4 => Any::ArrayValue(opentelemetry_proto::tonic::common::v1::ArrayValue {
                values: self.value(depth - 1, true).into_iter().collect(),
            }),
            _ => {
                let values = vec![KeyValue {
                    key: self.word(),
                    value: self.value(depth - 1, true),
                    ..KeyValue::default()
                }];
                Any::KvlistValue(opentelemetry_proto::tonic::common::v1::KeyValueList { values })
            }
        };
        let value = AnyValue { value: Some(value) };
        if secret && matches!(value.value, Some(Any::IntValue(_) | Any::DoubleValue(_))) {
            self.forbidden.push(value.encode_to_vec());
        }
        Some(value)
    }

    fn attributes(&mut self, numbers_go: bool) -> Vec<KeyValue> {
        let content = [
            "gen_ai.input.messages",
            "gen_ai.prompt.0.content",
            "ai.toolCall.args",
            "exception.message",
            "db.statement",
            "input.value",
        ];
        let metadata = [
            "gen_ai.tool.name",
            "gen_ai.request.model",
            "session.id",
            "error.type",
            "http.route",
            "gen_ai.response.id",
            INPUT,
        ];
        let (content, metadata) = (content[self.rng.usize(..6)], metadata[self.rng.usize(..7)]);
        let url = format!(
            "https://{}:{}@example.com/{}?q={}#{}",
            self.word(),
            self.word(),
            self.word(),
            self.word(),
            self.word()
        );
        let misshapen = [
            json!(self.prose()),
            json!([{"a": self.word()}]),
            json!(format!(r#"{{"q":"{}"}}"#, self.word())),
        ];
        let mut all =
            pairs(&json!({"url.full": url, metadata: misshapen[self.rng.usize(..3)], self.prose(): 1}));
        for (key, secret) in [(content.to_owned(), true), (format!("app.k{}", self.rng.u8(..)), numbers_go)] {
            all.push(KeyValue { key, value: self.value(3, secret), ..KeyValue::default() });
        }
        all
    }
}

#[test]
fn no_marker_reaches_a_backend_the_disk_or_the_log() {
    for (seed, strict) in [(1, false), (2, true)] {
        let (backend, laminar, mut marker) =
            (Backend::start(), Backend::start(), Marker { rng: Rng::with_seed(seed), forbidden: Vec::new() });
        let mut yaml = Yaml {
            processors: format!("strip: {{strict: {strict}}}"),
            ..Yaml::to(&backend).and("laminar", &laminar, "api_key: k")
        };
        yaml.exporters.push(("debug".into(), "verbosity: detailed".into()));
        let mut spanway = Spanway::start(yaml);
        for id in 1..=120 {
            let (name, identity, holds_arguments) = [
                ("work", json!({}), false),
                ("chat", json!({"gen_ai.operation.name": "chat", OUTPUT: 1}), false),
                ("tool", json!({"openinference.span.kind": "TOOL"}), true),
                ("call", json!({"logfire.span_type": "span"}), true),
                ("agent", json!({"openinference.span.kind": "AGENT", OUTPUT: 1}), false),
                ("pi.durable.phase", json!({"phase": "request"}), false),
            ][id as usize % 6]
                .clone();
            let (numbers_go, name) =
                (strict || holds_arguments, if strict && id % 6 != 5 { marker.word() } else { name.into() });
            let mut span = span(id, &name, identity)
                .in_trace(id.into())
                .failed(&marker.word())
                .event("exception", json!({}))
                .link(7, 7, 0);
            span.attributes.extend(marker.attributes(numbers_go));
            (span.events[0].attributes, span.links[0].attributes) =
                (marker.attributes(numbers_go), marker.attributes(numbers_go));
            if strict {
                (span.trace_state, span.links[0].trace_state, span.events[0].name) =
                    (marker.word(), marker.word(), marker.word());
            }
            let mut request = from(
                json!({"process.command_args": [marker.word()], "gen_ai.prompt": marker.word()}),
                "app",
                [span],
            );
            request.resource_spans[0].scope_spans[0].scope.as_mut().unwrap().attributes =
                marker.attributes(strict);
            let unknown_field = marker.word();
            let body = [request.encode_to_vec(), vec![0x7a, unknown_field.len() as u8], unknown_field.into()]
                .concat();
            assert_eq!(spanway.request("/v1/traces", "x-protobuf", body).send().unwrap().status(), 200);
        }
        let while_running = spanway.written();
        spanway.stop();
        assert_eq!((backend.spans().len(), laminar.spans().len()), (120, 120));
        let exported = [backend, laminar]
            .into_iter()
            .flat_map(|backend| backend.accepted())
            .flat_map(|received| received.body);
        let everything: Vec<_> = exported.chain(while_running).chain(spanway.written()).collect();
        let found = aho_corasick::AhoCorasick::new(&marker.forbidden).unwrap().find(&everything);
        let context = |found: aho_corasick::Match| {
            String::from_utf8_lossy(&everything[found.start().saturating_sub(60)..found.end()]).into_owned()
        };
        assert_eq!(found.map(context), None, "strict: {strict}");
    }
}

#[test]
fn metadata_and_plain_numbers_stay() {
    let stays = json!({
        "gen_ai.request.max_tokens": 64, "app.rows": 3, "app.gift": false, "http.route": "/orders/{id}",
        "db.system.name": "postgresql", "messaging.destination.name": "orders", "rpc.method": "Get", "code.function.name": "main",
        "gen_ai.agent.name": "Senior Research Analyst", "gen_ai.response.finish_reasons": ["stop"], "mcp.method.name": "ping",
    });
    assert_eq!(kept("", stays.clone()), stays);
    let mixed = json!({"access_token": "abc", "result": "ok", "model": "m", "url.path": "/a", "http.url": "http://u:p@host:81/a?b"});
    let got = through("", &[request([span(1, "chat claude-opus-5-5", mixed)])]);
    assert_eq!(
        (object(&got[0].attributes), got[0].dropped_attributes_count),
        (json!({"http.url": "http://host:81"}), 4)
    );
    assert_eq!(got[0].name, "chat claude-opus-5-5");
}

#[test]
fn deny_wins_and_a_glob_never_reaches_content_or_counts() {
    let attributes = json!({
        "app.tier": "gold", "app.secret": "x", "gen_ai.own": "a b", "gen_ai.input.messages": "hi", "gen_ai.prompt.3.content": "hi",
        "db.statement": "SELECT 1", "lmnr.association.properties.user_id": "u", "gen_ai.usage.audio.input_tokens": 5,
    });
    let settings = "allow: [app.*, gen_ai.*, db.statement], deny: [app.secret, '*user*id', '*_tokens']";
    let expected = json!({"app.tier": "gold", "gen_ai.own": "a b", "db.statement": "SELECT 1", "gen_ai.usage.audio.input_tokens": 5});
    assert_eq!(kept(settings, attributes), expected);
}

#[test]
fn an_exempt_service_keeps_all_but_genai_content() {
    let query = |id| {
        span(id, "query", json!({"db.statement": "SELECT 1", "note": "a b", "gen_ai.prompt": "hi"}))
            .failed("deadlock")
    };
    let requests = [
        from(json!({"service.name": "db-1"}), "app", [query(1), chat(2, "m", json!({})).failed("hi")]),
        request([query(3)]),
    ];
    let got = through("strip: {except: {service.name: [checkout, db-*]}}", &requests);
    assert_eq!(
        object(&got.by_id(1).attributes),
        json!({"db.statement": "SELECT 1", "note": "a b", "error.type": "_OTHER"})
    );
    assert_eq!([1, 2, 3].map(|id| got.by_id(id).status.clone().unwrap().message), ["deadlock", "", ""]);
    assert!(got.by_id(3).get("db.statement").is_null());
}

#[test]
fn names_that_may_hold_content_are_replaced() {
    let route = json!({"http.request.method": "GET", "http.route": "/users/{id}"});
    let spans = [
        span(1, "GET /users/ann", route),
        chat(2, "gpt-5", json!({})),
        span(3, "ask about SECRET", json!({"n": 1})),
    ];
    let got = through("strip: {strict: true}", &[request(spans)]);
    assert_eq!([1, 2, 3].map(|id| got.by_id(id).name.clone()), ["GET /users/{id}", "chat gpt-5", "internal"]);
    assert_eq!(
        through("", &[scoped("logfire.stdlib.logging", [span(1, "user said SECRET", json!({}))])])[0].name,
        "log"
    );
}
