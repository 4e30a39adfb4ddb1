//! Generates traces of every kind, with the true totals of each run.
//!
//! ```text
//! POST /chat           has the session
//!  agent               a run; may repeat the sum of its calls
//!   call               plain, in a wrapper, with a gateway's copy below, or with a parentless copy
//!   tool
//!    agent             nested, or hosted elsewhere and known only by its sum
//!    POST > agent      in another service: a run of its own
//!    Pi Durable run    in another trace
//! ```

use std::collections::BTreeMap;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::support::pairs;

/// A power of two, so that sums of costs are exact.
pub const COST_OF_A_TOKEN: f64 = 1.0 / 65_536.0;

/// Input tokens.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Used {
    pub own: u64,
    /// With the runs below.
    pub total: u64,
}

pub struct Forest {
    rng: Rng,
    /// In the order in which they end.
    pub spans: Vec<Value>,
    /// By the id of the run's root.
    pub runs: BTreeMap<u64, Used>,
    /// The session of each trace that is not Pi's.
    pub sessions: BTreeMap<u64, String>,
    pub input: u64,
    clock: u64,
}

#[derive(Clone, Copy)]
struct Open {
    trace: u64,
    /// Also when it began.
    id: u64,
    parent: Option<u64>,
    service: u64,
}

impl std::ops::AddAssign for Used {
    fn add_assign(&mut self, other: Self) {
        (self.own, self.total) = (self.own + other.own, self.total + other.total);
    }
}

impl Forest {
    pub fn grow(seed: u64) -> Self {
        let (spans, runs, sessions) = Default::default();
        let mut forest = Self { rng: Rng::with_seed(seed), spans, runs, sessions, input: 0, clock: 0 };
        for _ in 0..forest.rng.u8(1..4) {
            let root = forest.root();
            match forest.rng.u8(..4) {
                0 => forest.pi_run(root, 2),
                _ => forest.run(root, 2),
            };
            forest.end(root, "POST /chat", labels(root.trace));
            forest.sessions.insert(root.trace, labels(root.trace)["session.id"].as_str().unwrap().to_owned());
        }
        forest
    }

    fn root(&mut self) -> Open {
        self.clock += 1;
        Open { trace: self.clock, id: self.clock, parent: None, service: 0 }
    }

    fn under(&mut self, parent: Open) -> Open {
        Open { id: self.root().id, parent: Some(parent.id), ..parent }
    }

    fn end(&mut self, span: Open, name: &str, attributes: Value) -> &mut Value {
        self.clock += 1;
        let (hex, nanos) = (|id| format!("{id:016x}"), |time| (1_799_000_000_000 + time) * 1_000_000);
        self.spans.push(json!({
            "traceId": format!("{:032x}", span.trace), "spanId": hex(span.id), "parentSpanId": span.parent.map(hex),
            "name": name, "startTimeUnixNano": nanos(span.id), "endTimeUnixNano": nanos(self.clock),
            "attributes": pairs(&attributes), "service": format!("service-{}", span.service), "scope": "framework",
        }));
        self.spans.last_mut().unwrap()
    }

    /// Tokens that were really used. No two counts agree by chance.
    fn spend(&mut self) -> Used {
        let input = self.clock * 100_000 + self.rng.u64(1..100_000);
        self.input += input;
        Used { own: input, total: input }
    }

    fn run(&mut self, caller: Open, depth: u8) -> Used {
        let agent = self.under(caller);
        let used = self.agent(agent, depth);
        self.runs.insert(agent.id, used);
        Used { own: 0, ..used }
    }

    fn agent(&mut self, agent: Open, depth: u8) -> Used {
        let mut used = Used::default();
        for _ in 0..self.rng.u8(1..4) {
            used += self.call(agent);
            if depth > 0 && self.rng.bool() {
                used += self.tool(agent, depth - 1);
            }
        }
        let mut attributes = if self.rng.bool() { usage(used.own) } else { json!({}) };
        attributes["gen_ai.operation.name"] = "invoke_agent".into();
        self.end(agent, "invoke_agent planner", attributes);
        used
    }

    fn call(&mut self, agent: Open) -> Used {
        let (shape, used) = (self.rng.u8(..5), self.spend());
        let wrapper = matches!(shape, 1 | 2).then(|| self.under(agent));
        let (call, mut attributes) = (self.under(wrapper.unwrap_or(agent)), usage(used.own));
        attributes["gen_ai.operation.name"] = "chat".into();
        attributes["gen_ai.request.model"] = "gpt-5".into();
        attributes["gen_ai.input.messages"] = "CANARY".into();
        // A stream is read after the function that opened it has returned.
        wrapper
            .filter(|_| shape == 1)
            .into_iter()
            .for_each(|wrapper| _ = self.end(wrapper, "stream", json!({})));
        if shape == 3 {
            let post = self.under(call);
            let copy = Open { service: call.id, ..self.under(post) };
            self.end(copy, "chat gpt-5", attributes.clone())["scope"] = "gateway".into();
            self.end(post, "POST", json!({}));
        } else if shape == 4 {
            attributes["gen_ai.response.id"] = format!("resp_{}", call.id).into();
            let copy = Open { service: call.service, ..self.root() };
            self.end(copy, "chat gpt-5", attributes.clone())["scope"] = "sdk".into();
        }
        self.end(call, "chat gpt-5", attributes);
        wrapper
            .filter(|_| shape == 2)
            .into_iter()
            .for_each(|wrapper| _ = self.end(wrapper, "step", usage(used.own)));
        used
    }

    fn tool(&mut self, agent: Open, depth: u8) -> Used {
        let tool = self.under(agent);
        let inner = self.under(tool);
        let used = match self.rng.u8(..4) {
            0 => self.agent(inner, depth),
            1 => {
                let used = self.spend();
                let mut attributes = usage(used.own);
                attributes["gen_ai.operation.name"] = "invoke_agent".into();
                self.end(inner, "invoke_agent hosted", attributes);
                used
            }
            2 => {
                let server = Open { service: inner.id, ..inner };
                let used = self.run(server, depth);
                let span = self.end(server, "POST /agent", labels(server.trace));
                (span["kind"], span["flags"]) = (2.into(), 0x301.into());
                used
            }
            _ => self.pi_run(tool, depth),
        };
        self.end(tool, "execute_tool delegate", json!({"gen_ai.operation.name": "execute_tool"}));
        used
    }

    fn pi_run(&mut self, caller: Open, depth: u8) -> Used {
        let (root, mut used) = (self.root(), Used::default());
        let admitted =
            json!({"rivet.actor.id": format!("actor{}", root.id), "submission.id": 8, "conversation.id": 1});
        let link =
            json!({"traceId": format!("{:032x}", caller.trace), "spanId": format!("{:016x}", caller.id)});
        self.end(root, "pi.durable.submit", admitted)["links"] = json!([link]);
        for _ in 0..self.rng.u8(1..3) {
            let (phase, own) = (self.under(root), self.spend());
            let call = self.under(phase);
            self.end(
                call,
                "pi.ai.request",
                json!({"usage.input": own.own, "cost.total": own.own as f64 * COST_OF_A_TOKEN}),
            );
            used += own;
            if depth > 0 && self.rng.bool() {
                used += self.pi_run(phase, depth - 1);
            }
            self.end(phase, "pi.durable.phase", json!({"phase": "request"}));
        }
        let last = self.under(root);
        let settled = json!({"name": "pi.durable.submission", "attributes": pairs(&json!({"submission.id": 8, "status": "done"}))});
        self.end(last, "pi.durable.phase", json!({"phase": "request"}))["events"] = json!([settled]);
        self.runs.insert(root.id, used);
        Used { own: 0, ..used }
    }
}

fn usage(input: u64) -> Value {
    json!({"gen_ai.usage.input_tokens": input, "gen_ai.usage.output_tokens": 7, "gen_ai.usage.cost": input as f64 * COST_OF_A_TOKEN})
}

/// What each service puts on its root.
fn labels(trace: u64) -> Value {
    json!({"session.id": format!("session-{trace}"), "team": "blue"})
}
