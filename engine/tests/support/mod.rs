//! An engine on a paused clock, with the log that a pipeline would keep for it.

use std::time::Duration;

use bytes::Bytes;
use serde_json::{Value, json};
use spanway_engine::{Engine, Turn};
use spanway_model::json::to_protobuf;
use spanway_model::{Batch, MaxDepth, Signal};
use spanway_processors::{Chain, ChainConfig};
use spanway_queue::{Kind, Record};

/// When the oldest golden files were recorded. Every test begins then.
pub const RECORDED_AT: Duration = Duration::from_secs(1_799_077_284);

pub struct Host {
    chain: Chain,
    engine: Engine,
    now: Duration,
    pub log: Vec<Record>,
    output: Vec<u8>,
}

impl Host {
    pub fn new(config: &ChainConfig) -> Self {
        let (chain, now) = (Chain::new(config).unwrap(), RECORDED_AT);
        Self { engine: Engine::new(&chain), chain, now, log: Vec::new(), output: Vec::new() }
    }

    fn commit(&mut self, turn: Turn) {
        for record in turn.finish(&self.chain, None, None).records {
            if record.kind == Kind::Spans { self.output.extend(record.bytes) } else { self.log.push(record) }
        }
    }

    /// A span's `service` and `scope` members say under which resource and scope it is sent.
    pub fn send<'a>(&mut self, spans: impl IntoIterator<Item = &'a Value>) {
        let group = |span: &Value| {
            let resource = json!({"attributes": pairs(&json!({"service.name": span["service"].as_str().unwrap_or("app")}))});
            json!({"resource": resource, "scopeSpans": [{"scope": {"name": span["scope"]}, "spans": [span]}]})
        };
        let json = json!({"resourceSpans": spans.into_iter().map(group).collect::<Vec<_>>()}).to_string();
        self.send_protobuf(to_protobuf(Signal::Traces, json.as_bytes(), MaxDepth::HIGHEST).unwrap());
    }

    /// Gives whether it was a repeat.
    pub fn send_protobuf(&mut self, body: Vec<u8>) -> bool {
        let prepared = self.chain.prepare(Signal::Traces, body.into(), MaxDepth::HIGHEST, |_| false).unwrap();
        let turn = self.engine.accept(&self.chain, prepared, self.now);
        let is_repeat = turn.is_repeat;
        self.commit(turn);
        is_repeat
    }

    pub fn pass(&mut self, time: Duration) {
        self.now += time;
        loop {
            let turn = self.engine.tick(&self.chain, self.now);
            self.commit(turn);
            if !self.engine.has_due() {
                break;
            }
        }
    }

    /// As after a crash.
    pub fn restart(&mut self, from_snapshot: bool) {
        if from_snapshot {
            self.log = self.engine.snapshot();
        }
        self.engine = Engine::new(&self.chain);
        self.log.iter().for_each(|record| self.engine.restore(record));
        self.engine.finish_restoring(Vec::new());
    }

    pub fn finish(mut self) -> Batch {
        while self.engine.has_waiting() {
            let turn = self.engine.flush(&self.chain, self.now);
            self.commit(turn);
        }
        assert_eq!(self.engine.waiting_spans(), 0);
        Batch::reopen(Bytes::from(self.output)).unwrap()
    }
}

pub fn pairs(object: &Value) -> Value {
    let kind = |value: &Value| {
        if value.is_string() {
            "stringValue"
        } else if value.is_u64() {
            "intValue"
        } else {
            "doubleValue"
        }
    };
    object
        .as_object()
        .unwrap()
        .iter()
        .map(|(key, value)| json!({"key": key, "value": {kind(value): value}}))
        .collect()
}
