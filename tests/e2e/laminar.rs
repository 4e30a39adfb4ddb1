//! What Laminar would show. Its server cannot run here, so this follows the rules of its source.

use std::collections::BTreeMap;

use crate::corpus::Case;
use crate::support::*;

const PROPERTY: &str = "lmnr.association.properties";

#[derive(Default)]
struct Trace {
    /// Each name that it has had.
    names: Vec<String>,
    cost: f64,
    input: i64,
    session: Value,
    user: Value,
    has_failed: bool,
    caller: Value,
    /// Each span's name and type.
    spans: Vec<(String, String)>,
    /// Spans that would be missing from the tree view.
    hidden: usize,
}

fn span_type(span: &Span) -> String {
    let names_model = ["gen_ai.system", "gen_ai.request.model", "gen_ai.response.model"]
        .iter()
        .any(|key| !span.get(key).is_null());
    let by_operation = match span.get("gen_ai.operation.name").as_str() {
        Some("chat" | "text_completion" | "embeddings" | "generate_content") => "LLM",
        Some("execute_tool") => "TOOL",
        Some("invoke_agent") => "DEFAULT",
        _ => ["DEFAULT", "LLM"][usize::from(names_model)],
    };
    span.get("lmnr.span.type").as_str().unwrap_or(by_operation).to_owned()
}

fn shown_name(span: &Span) -> String {
    let key = if span.get("gen_ai.operation.name") == "execute_tool" {
        "gen_ai.tool.name"
    } else {
        "gen_ai.agent.name"
    };
    let is_renamed =
        matches!(span.get("gen_ai.operation.name").as_str(), Some("execute_tool" | "invoke_agent"));
    span.get(key).as_str().filter(|_| is_renamed).unwrap_or(&span.name).to_owned()
}

/// Laminar reads ids, names, attributes and events, and nothing else.
fn view(backend: &Backend) -> BTreeMap<String, Trace> {
    let (mut traces, all) = (BTreeMap::<_, Trace>::new(), backend.spans());
    for span in all.iter() {
        let trace = traces.entry(const_hex::encode(&span.trace_id)).or_default();
        let (path, ids) = (span.get("lmnr.span.path"), span.get("lmnr.span.ids_path"));
        let name = path[0]
            .as_str()
            .filter(|_| !span.parent_span_id.is_empty())
            .map_or_else(|| shown_name(span), str::to_owned);
        trace.names.extend((trace.names.last() != Some(&name)).then_some(name));
        trace.cost += span.get("gen_ai.usage.cost").as_f64().unwrap_or(0.0);
        trace.input += span.get(INPUT).as_i64().unwrap_or(0);
        trace.has_failed |= span.events.iter().any(|event| event.name == "exception");
        for (field, key) in [
            (&mut trace.session, "session_id"),
            (&mut trace.user, "user_id"),
            (&mut trace.caller, "metadata.caller_span_id"),
        ] {
            *field =
                Some(span.get(&format!("{PROPERTY}.{key}"))).filter(Value::is_string).unwrap_or(field.take());
        }
        let has_parent = span.parent_span_id.is_empty()
            || all
                .iter()
                .any(|other| (&other.trace_id, &other.span_id) == (&span.trace_id, &span.parent_span_id));
        let has_placeholder = ids
            .as_array()
            .is_some_and(|ids| ids.len() > 1 && Some(ids.len()) == path.as_array().map(Vec::len));
        trace.hidden += usize::from(!has_parent && !has_placeholder);
        trace.spans.push((shown_name(span), span_type(span)));
    }
    traces
}

fn shown(processors: &str, exporter: &str, requests: &[Request]) -> BTreeMap<String, Trace> {
    let backend = Backend::start();
    // One request at a time, since Laminar names a trace by the request that it gets last.
    let exporter = format!("api_key: k, sending_queue: {{num_consumers: 1}}, {exporter}");
    let yaml = Yaml { processors: processors.into(), ..Yaml::default().and("laminar", &backend, &exporter) };
    let mut spanway = Home::with(yaml).set("LMNR_USER_ID", "default-user").start();
    requests.iter().for_each(|request| spanway.send(request));
    spanway.stop();
    assert!(backend.accepted().iter().all(|received| received.headers["authorization"] == "Bearer k"));
    view(&backend)
}

#[test]
fn a_pi_durable_run_shows_its_caller_session_cost_and_tools_over_either_protocol() {
    let case = Case::named("pi-durable-prompt");
    for protocol in ["protocol: http", "protocol: grpc"] {
        let traces = shown("", protocol, &case.requests());
        let [run, caller] =
            ["trace_id", "caller_trace_id"].map(|key| &traces[case.truth["runs"][0][key].as_str().unwrap()]);
        assert_close(run.cost, case.cost());
        assert_eq!(
            (&run.names[..], &caller.names[..]),
            (&["pi.durable.submit".to_owned()][..], &["agent/prompt".to_owned()][..])
        );
        assert_eq!(
            (run.input, caller.cost, run.has_failed, &run.session),
            (4229, 0.0, false, &caller.session)
        );
        assert_eq!(
            (&run.caller, &run.user),
            (&json!("00000000-0000-0000-2372-72b154b6a623"), &json!("default-user"))
        );
        assert!(run.session.is_string() && run.spans.contains(&("lookup".into(), "TOOL".into())));
        assert_eq!(run.spans.iter().filter(|(_, kind)| kind == "LLM").count(), 2);
    }
}

#[test]
fn failures_and_unanswered_runs_show_and_a_spans_own_user_wins() {
    let case = Case::named("pi-durable-failures");
    let traces = shown("", "", &case.requests());
    let failed: Vec<_> = case.truth["runs"]
        .as_array()
        .unwrap()
        .iter()
        .map(|run| traces[run["trace_id"].as_str().unwrap()].has_failed)
        .collect();
    assert_eq!(
        failed.iter().filter(|has_failed| !**has_failed).count(),
        1,
        "only the tool that returned isError is quiet"
    );
    let case = Case::named("laminar-pi-extension");
    let traces = shown("", "", &case.requests());
    assert_close(traces.values().map(|trace| trace.cost).sum(), case.cost());
    assert_eq!(traces.values().map(|trace| trace.input).sum::<i64>() as f64, case.total("input_tokens"));
    assert!(traces.values().all(|trace| trace.user != "default-user" && trace.hidden == 0));
}

#[test]
fn a_merged_run_whose_caller_never_comes_stays_in_the_tree() {
    let traces = shown("link: {mode: merge}", "", &Case::named("pi-durable-restart").requests());
    let run = traces.values().find(|trace| trace.cost > 0.0).unwrap();
    assert_eq!((run.hidden, &run.names[..]), (0, &["caller".to_owned()][..]));
}

#[test]
fn settings_come_from_the_yaml_then_the_variables_then_the_files_of_the_cli() {
    let backend = Backend::start();
    let sent = |exporter: &str, variables: &[(&str, &str)]| {
        let home =
            Home::with(Yaml { exporters: vec![("laminar".into(), exporter.into())], ..Yaml::default() });
        home.write(
            ".config/lmnr/pi-extension.json",
            json!({"projectApiKey": "stored", "baseUrl": backend.url}).to_string(),
        );
        home.write(".config/lmnr/credentials.json", json!({"userEmail": "login@example.com"}).to_string());
        home.write(".lmnr/debug-session.json", json!({"session_id": "from-file"}).to_string());
        let mut spanway = variables.iter().fold(home, |home, (name, value)| home.set(name, value)).start();
        spanway.send(&bulk(1..2, 5));
        spanway.stop();
        let received = backend.accepted().pop().unwrap();
        let [user, debug] = ["user_id", "metadata.rollout.session_id"]
            .map(|key| received.spans()[0].get(&format!("{PROPERTY}.{key}")));
        json!([received.headers["authorization"].to_str().unwrap(), user, debug])
    };
    assert_eq!(sent("", &[]), json!(["Bearer stored", null, null]));
    assert_eq!(
        sent("user_id: login", &[("LMNR_PROJECT_API_KEY", "set"), ("LMNR_DEBUG", "true")]),
        json!(["Bearer set", "login@example.com", "from-file"])
    );
    let variables =
        [("LMNR_PROJECT_API_KEY", "set"), ("LMNR_DEBUG", "1"), ("LMNR_DEBUG_SESSION_ID", "given")];
    assert_eq!(sent("api_key: own", &variables), json!(["Bearer own", null, "given"]));

    let inheriting = |id: &str| {
        let yaml = Yaml { exporters: vec![(id.into(), String::new())], ..Yaml::default() }
            .to_string()
            .replace("localhost:0", "localhost:4318");
        Home::with(yaml)
            .set("LMNR_BASE_URL", "http://localhost:4318")
            .set("LMNR_PROJECT_API_KEY", "k")
            .error(&["validate"])
    };
    assert_mentions(&inheriting("laminar"), &["exporters.laminar.endpoint", "own receiver"]);
    assert_mentions(&inheriting("laminar/team-b"), &["exporters.laminar/team-b", "must have its own"]);
}

#[test]
fn langfuse_gets_its_auth_the_cost_and_buckets_that_do_not_overlap() {
    let backend = Backend::start();
    let mut spanway =
        Spanway::start(Yaml::default().and("langfuse", &backend, "public_key: pk, secret_key: sk"));
    spanway.send(&request([chat(
        1,
        "claude-sonnet-4-5",
        json!({INPUT: 300, OUTPUT: 7, CACHE_READ: 40, "gen_ai.usage.cache_write.input_tokens": 25}),
    )]));
    spanway.stop();
    let (received, span) = (&backend.accepted()[0], &backend.spans()[0]);
    assert_eq!(
        (&*received.target, received.headers["authorization"].to_str().unwrap()),
        ("/api/public/otel/v1/traces", "Basic cGs6c2s=")
    );
    let buckets: Value =
        serde_json::from_str(span.get("langfuse.observation.usage_details").as_str().unwrap()).unwrap();
    assert_eq!(
        buckets,
        json!({"input": 235, "input_cached_tokens": 40, "input_cache_creation": 25, "output": 7, "total": 307})
    );
    let keys: Vec<_> = span
        .attributes
        .iter()
        .map(|pair| &*pair.key)
        .filter(|key| key.starts_with("gen_ai.usage."))
        .collect();
    assert_eq!(keys, [INPUT, OUTPUT, "gen_ai.usage.cost"]);
    assert_close(span.get("gen_ai.usage.cost").as_f64().unwrap(), 915.75e-6);
}
