//! Routing, the operator's edits, hashed users, and reloading.

use std::sync::atomic::{AtomicBool, Ordering};

use crate::support::*;

#[test]
fn each_teams_spans_go_to_its_own_backend_and_the_rest_is_counted() {
    let (a, b) = (Backend::start(), Backend::start());
    let spanway = Spanway::start(Yaml::default().and("otlp_http/a", &a, "match: {team: a-*, tier: 1}").and(
        "laminar/b",
        &b,
        "api_key: k, match: {team: [b, c]}",
    ));
    let resources =
        [json!({"team": "a-1", "tier": 1}), json!({"team": "c"}), json!({"team": "a-1"}), json!({})];
    spanway.send(&joined(
        (1..).zip(resources).map(|(id, resource)| from(resource, "app", [span(id, "x", json!({}))])),
    ));
    assert_eq!((a.await_spans(1).ids(), b.await_spans(1).ids()), (vec![1], vec![2]));
    assert_eq!(
        (
            spanway.metric(&["spanway_pipeline_unrouted_total"]),
            spanway.log().matches("match no exporter").count()
        ),
        (2.0, 1)
    );
}

#[test]
fn the_operators_edits_run_once_after_strip_in_list_order() {
    let processors = "strip: , link: {wait: 1ms}, resource: {attributes: [{key: env, value: prod, action: insert}, {key: service.name, action: hash}]},
        attributes: {actions: [{key: team, value: a b c, action: insert}, {key: team, value: other, action: insert}, {key: nope, value: 1, action: update},
            {key: leak, from_attribute: gen_ai.prompt, action: upsert}, {key: session.id, action: hash}, {pattern: '^app\\.', action: delete}]},
        attributes/later: {actions: [{key: owner, from_attribute: team, action: upsert}]}";
    let backend = Backend::start();
    let pipeline = "processors: [attributes, resource, link, attributes/later, strip]".into();
    let mut spanway = Spanway::start(Yaml { processors: processors.into(), pipeline, ..Yaml::to(&backend) });
    let own = json!({"gen_ai.prompt": "hi", "session.id": "shop", "app.rows": 1});
    spanway.send(&request([span(1, "x", own.clone()), span(2, "pi.durable.phase", own).in_trace(2)]));
    spanway.stop();
    let (got, hash) = (backend.spans(), "8d9001d32c6a703d95921a77115050f33dd823d3f1730bd35215dcbecad6dc20");
    assert!(
        got.len() == 2
            && got.iter().all(|span| object(&span.attributes)
                == json!({"session.id": hash, "team": "a b c", "owner": "a b c"}))
    );
    assert!(got.groups.iter().all(|group| object(&group.resource.as_ref().unwrap().attributes)
        == json!({"service.name": hash, "env": "prod"})));
}

#[test]
fn every_spelling_of_the_user_becomes_one_keyed_hash() {
    let hashed = |secret: &str| {
        let backend = Backend::start();
        let mut spanway = Spanway::start(Yaml {
            processors: format!("strip: {{hash_users: {{secret: {secret}}}}}"),
            ..Yaml::to(&backend)
        });
        let user = "someone@example.com";
        let root = span(1, "pi.durable.submit", json!({"lmnr.association.properties.user_id": user}))
            .event("e", json!({"lmnr.event.user_id": user}));
        spanway.send(&from(
            json!({"enduser.id": user}),
            "app",
            [root, span(2, "pi.durable.phase", json!({"user.id": user})).in_trace(2)],
        ));
        spanway.stop();
        assert!(!contains(
            &[spanway.written(), backend.accepted().into_iter().flat_map(|received| received.body).collect()]
                .concat(),
            user.as_bytes()
        ));
        let got = backend.spans();
        assert_eq!(
            [got.by_id(1).get("lmnr.association.properties.user_id"), got.by_id(2).get("user.id")],
            [(); 2].map(|()| got.by_id(1).get("user.id"))
        );
        got.by_id(1).get("user.id")
    };
    assert!(
        hashed("first-secret") == hashed("first-secret") && hashed("first-secret") != hashed("other-secret")
    );
}

#[test]
fn a_reload_under_load_with_a_new_key_and_a_new_exporter_loses_and_repeats_nothing() {
    let (first, added) = (Backend::answering(|_| reply(200).after(20)), Backend::start());
    let yaml = |key: &str| Yaml::default().and("laminar", &first, &format!("api_key: {key}"));
    let (mut spanway, is_done) = (Spanway::start(yaml("old")), AtomicBool::new(false));
    spanway.send(&request([
        span(1, "pi.durable.submit", json!({})).in_trace(2),
        span(2, "pi.durable.phase", json!({})).in_trace(3),
    ]));
    let last = std::thread::scope(|scope| {
        let send = |id: &u64| {
            spanway.post(&bulk(*id..id + 1, 10)).status() == 200 && !is_done.load(Ordering::Relaxed)
        };
        let sender = scope.spawn(move || (10..1_000_000).find(|id| !send(id)).unwrap());
        first.await_spans(20);
        spanway.home.write("pipeline.yaml", yaml("new, tpyo: 1").to_string());
        spanway.signal("HUP");
        spanway.await_log("nothing has changed: pipeline.yaml: exporters.laminar.tpyo");
        first.answer(|received| {
            reply(if received.headers["authorization"] == "Bearer new" { 200 } else { 401 })
        });
        spanway.await_log("check the project key");
        spanway.home.write("pipeline.yaml", yaml("new").and("otlp_http", &added, "").to_string());
        spanway.signal("HUP");
        added.await_spans(20);
        is_done.store(true, Ordering::Relaxed);
        sender.join().unwrap()
    });
    spanway.send(&request([
        span(3, "pi.durable.phase", json!({})).in_trace(2),
        span(4, "pi.durable.submit", json!({})).in_trace(3),
    ]));
    spanway.stop();
    let (got, late) =
        (first.spans(), added.spans().ids().into_iter().filter(|id| *id >= 10).collect::<Vec<_>>());
    assert_eq!(got.ids(), (1..=4).chain(10..=last).collect::<Vec<_>>());
    assert_eq!(late, (late[0]..=last).collect::<Vec<_>>());
    assert_eq!(
        [3, 2].map(|id| got.by_id(id).get("spanway.run.id")),
        ["0000000000000001", "0000000000000004"]
    );
}

#[test]
fn the_schema_and_the_completions_follow_the_code() {
    let home = Home::with("");
    let schema: Value = serde_json::from_str(&home.output(&["schema"])).unwrap();
    let link =
        &schema["properties"]["processors"]["anyOf"][0]["patternProperties"]["^(link)(/.+)?$"]["anyOf"][0];
    assert_mentions(&link["properties"]["wait"]["description"].to_string(), &["How long"]);
    assert_mentions(&home.output(&["completions", "bash"]), &["--retry-for"]);
}

#[test]
fn a_reload_that_finds_the_key_file_empty_changes_nothing() {
    let backend = Backend::start();
    let home = Home::with(Yaml::default().and("laminar", &backend, "api_key: '${file:key}'"));
    home.write("key", "first");
    let spanway = home.start();
    spanway.home.write("key", "");
    spanway.signal("HUP");
    spanway.await_log("nothing has changed: exporters.laminar: its key is gone");
    spanway.send(&bulk(1..2, 10));
    assert_eq!(backend.await_spans(1).ids(), [1]);
}
