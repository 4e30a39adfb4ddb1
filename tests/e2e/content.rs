//! `strip.keep`: content for one trusted backend.

use crate::corpus::Case;
use crate::support::*;

const MESSAGES: &str = "gen_ai.input.messages";

fn kept(settings: &str, key: &str, value: impl ToString) -> String {
    let got = through(
        &format!("strip: {{keep: [messages, tools], {settings}}}"),
        &[request([span(1, "x", json!({key: value.to_string()}))])],
    );
    got[0].get(key).as_str().unwrap().to_owned()
}

#[test]
fn two_pipelines_on_one_receiver_deliver_with_and_without_content() {
    let (laminar, other) = (Backend::start(), Backend::start());
    let yaml = Yaml {
        processors: "strip/keep: {keep: [messages, tools, errors]}, usage: ".into(),
        ..Yaml::to(&other).and("laminar", &laminar, "api_key: k")
    };
    let pipelines = "traces/content: {receivers: [otlp], processors: [usage, strip/keep], exporters: [laminar]}, traces: {";
    let mut spanway = Spanway::start(
        yaml.to_string().replace("[otlp_http, laminar]", "[otlp_http]").replace("traces: {", pipelines),
    );
    let sent = Case::named("laminar-pi-extension").requests();
    sent.iter().for_each(|request| spanway.send(request));
    spanway.stop();
    assert_mentions(&spanway.log(), &["MESSAGES, TOOLS, ERRORS, with secrets masked"]);
    assert!(
        other.accepted().iter().all(|received| !contains(&received.body, b"CANARY"))
            && other.spans().len() == 18
    );
    for span in Spans::of(sent).iter() {
        let got = laminar.spans().by_id(span.id()).clone();
        for key in [MESSAGES, "gen_ai.output.messages", "gen_ai.tool.definitions"] {
            match span.get(key).as_str().filter(|sent| sent.contains("[truncated ") && sent.len() > 20_000) {
                // Cut mid-JSON by the sender: text, bounded at the default plus its system prompt.
                Some(sent) => {
                    let start = got.get(key).as_str().unwrap().strip_suffix('…').unwrap().to_owned();
                    let system = sent.find(r#",{"role":"user""#).unwrap() - 1;
                    assert!(sent.starts_with(&start), "{key} of {}", span.name);
                    assert_eq!(start.chars().count() + 1, 20_000 + system);
                }
                None => assert_eq!(got.get(key), span.get(key), "{key} of {}", span.name),
            }
        }
        assert_eq!(
            (got.get("lmnr.span.input").is_string(), &got.status),
            (span.get("lmnr.span.input").is_string(), &span.status)
        );
    }
}

#[test]
fn each_class_is_kept_on_its_own() {
    let tool = span(
        1,
        "t",
        json!({"openinference.span.kind": "TOOL", "input.value": "args", "db.statement": "SELECT"}),
    )
    .failed("why");
    let spans = [tool, span(2, "m", json!({"input.value": "prompt"}))];
    for (class, expected) in [
        ("tools", json!(["args", null, ""])),
        ("messages", json!([null, "prompt", ""])),
        ("errors", json!([null, null, "why"])),
    ] {
        let got = through(&format!("strip: {{keep: [{class}]}}"), &[request(spans.clone())]);
        assert_eq!(
            json!([
                got[0].get("input.value"),
                got[1].get("input.value"),
                got[0].status.clone().unwrap().message
            ]),
            expected
        );
        assert!(got[0].get("db.statement").is_null());
    }
}

#[test]
fn pis_blocks_take_anthropics_shape_and_images_become_notes() {
    let image = json!({"type": "image", "data": "iVBORw0KGgo=", "mimeType": "image/png"});
    let from_pi = json!([
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm"}, {"type": "toolCall", "id": "1", "name": "read", "arguments": {"a": 1}}]},
        {"role": "toolResult", "toolCallId": "1", "content": [image, {"type": "image_url", "image_url": {"url": "data:image/jpeg;base64,AAAA"}}]},
    ]);
    let notes = ["[image image/png]", "[image image/jpeg]"].map(|text| json!({"type": "text", "text": text}));
    let expected = json!([
        {"role": "assistant", "content": [{"type": "thinking", "thinking": "hm"}, {"type": "tool_use", "id": "1", "name": "read", "input": {"a": 1}}]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "1", "content": notes}]},
    ]);
    assert_eq!(kept("", MESSAGES, from_pi), expected.to_string());
}

#[test]
fn cutting_keeps_json_valid_and_gives_the_system_prompt_its_own_budget() {
    let message = |role: &str, text: String| json!({"role": role, "content": text});
    let turns = (0..50).map(|turn| message("user", format!("turn {turn} {}", "😀".repeat(300))));
    let messages: Value = [message("system", "s".repeat(5000))].into_iter().chain(turns).collect();
    let cut = kept("max_chars: 1000", MESSAGES, &messages);
    let parsed: Vec<Value> = serde_json::from_str(&cut).unwrap();
    assert!(
        (1900..=2000).contains(&cut.chars().count()) && parsed[0]["content"].as_str().unwrap().len() > 900
    );
    assert!(parsed.last().unwrap()["content"].as_str().unwrap().starts_with("turn 49 😀"));
    let broken = format!(r#"[{{"role":"user","content":"key:\nsk-{} {}"#, "a".repeat(30), "é".repeat(2000));
    let text = kept("max_chars: 1000", MESSAGES, broken);
    assert!(
        text.chars().count() == 1000 && text.starts_with(r#"[{"role":"user","content":"key:\n[masked] é"#)
    );
}

#[test]
fn secrets_in_kept_content_are_masked() {
    let made_up = |prefix: &str, len| format!("{prefix}{}", "Z".repeat(len));
    let secrets = [
        ("key ", made_up("sk-ant-api03-", 40), ""),
        ("", made_up("AKIA", 16), ","),
        ("", made_up("AIza", 35), ""),
        ("", made_up("ghp_", 36), ""),
        ("Authorization: Bearer ", made_up("", 20), ""),
        ("", format!("{0}.{0}.{1}", made_up("eyJ", 12), made_up("", 9)), ""),
        ("", format!("-----BEGIN RSA {0}-----\nZZZZ\n-----END RSA {0}-----", "PRIVATE KEY"), "."),
        ("postgres://", "app:ZZ@ZZ".into(), "@db/shop"),
        ("card ", "4242 4242 4242 4242".into(), " but not 4242424242424241"),
        ("DB_PASSWORD=", made_up("", 8), ""),
        ("ticket ", "ACME-123".into(), ""),
    ];
    let join = |masks: bool| {
        secrets
            .iter()
            .map(|(before, secret, after)| {
                [*before, if masks { "[masked]" } else { secret }, *after].concat()
            })
            .collect::<Vec<_>>()
            .join("\n")
    };
    assert_eq!(kept(r"mask: ['ACME-\d+']", "gen_ai.prompt", join(false)), join(true));
    let arguments = |masks| json!({"note": join(masks), "api_key": if masks { "[masked]" } else { "ZZ" }, "max_tokens": 5});
    assert_eq!(
        kept(r"mask: ['ACME-\d+']", "gen_ai.tool.call.arguments", arguments(false)),
        arguments(true).to_string()
    );
}
