//! TLS, tokens, CORS and proxies, and keys that must stay out of sight.

use std::sync::Arc;

use prost::Message;
use rcgen::{BasicConstraints, CertificateParams, CertifiedIssuer, IsCa, KeyPair};
use rustls::pki_types::PrivateKeyDer;

use crate::support::*;

/// Writes `ca.pem`, and `cert.pem` and `key.pem` for 127.0.0.1, and gives a server that uses them.
fn certify(homes: &[&Home]) -> tokio_rustls::TlsAcceptor {
    let mut authority = CertificateParams::default();
    authority.is_ca = IsCa::Ca(BasicConstraints::Unconstrained);
    authority.distinguished_name.push(rcgen::DnType::CommonName, "test authority");
    let (authority, key) = (
        CertifiedIssuer::self_signed(authority, KeyPair::generate().unwrap()).unwrap(),
        KeyPair::generate().unwrap(),
    );
    let certificate =
        CertificateParams::new(["127.0.0.1".to_owned()]).unwrap().signed_by(&key, &authority).unwrap();
    for home in homes {
        home.write("ca.pem", authority.pem());
        home.write("cert.pem", certificate.pem());
        home.write("key.pem", key.serialize_pem());
    }
    let server =
        rustls::ServerConfig::builder_with_provider(rustls::crypto::aws_lc_rs::default_provider().into());
    let server = server.with_safe_default_protocol_versions().unwrap().with_no_client_auth();
    Arc::new(server.with_single_cert(vec![certificate.der().clone()], PrivateKeyDer::from(key)).unwrap())
        .into()
}

#[test]
fn one_spanway_feeds_another_over_mutual_tls_with_a_token() {
    let (backend, extensions) = (Backend::start(), "bearertokenauth: {token: s3cret}".to_owned());
    let port = "tls: {cert_file: cert.pem, key_file: key.pem, client_ca_file: ca.pem}, auth: {authenticator: bearertokenauth}".into();
    let (inner, outer) =
        (Home::with(Yaml { port, extensions: extensions.clone(), ..Yaml::to(&backend) }), Home::with(""));
    certify(&[&inner, &outer]);
    let inner = inner.start();
    let to = |tls: &str, auth: &str| {
        format!("endpoint: 'https://127.0.0.1:{}', tls: {{ca_file: ca.pem, {tls}}}, {auth}", inner.port)
    };
    let (identity, token) =
        ("cert_file: cert.pem, key_file: key.pem", "auth: {authenticator: bearertokenauth}");
    let exporters = [
        ("otlp_grpc", to(identity, &format!("{token}, compression: zstd"))),
        ("otlp_http", to(identity, &format!("{token}, encoding: json, compression: snappy"))),
        ("otlp_http/stranger", to("", token)),
        ("otlp_grpc/tokenless", to(identity, "")),
    ];
    outer.write(
        "pipeline.yaml",
        Yaml {
            exporters: exporters.map(|(id, body)| (id.into(), body)).into(),
            extensions,
            ..Yaml::default()
        }
        .to_string(),
    );
    let outer = outer.start();
    outer.send(&bulk(1..2, 10));
    backend.await_spans(1);
    outer.await_log("exporter otlp_http/stranger: cannot reach");
    outer.await_log("exporter otlp_grpc/tokenless: the backend answered Unauthenticated");
    eventually("both good exporters deliver", || outer.metric(&["otelcol_exporter_sent_spans"]) == 2.0);
}

#[test]
fn a_certificate_is_checked_against_the_systems_roots_and_the_data_kept_meanwhile() {
    let (home, other) = (Home::with(""), Home::with(""));
    let backend = Backend::serve(Some(certify(&[&home])));
    certify(&[&other]);
    home.write("pipeline.yaml", Yaml::to(&backend).to_string());
    let mut spanway = home.set("SSL_CERT_FILE", other.path("ca.pem").display()).start();
    spanway.send(&bulk(1..2, 10));
    spanway.await_log("check tls.ca_file");
    spanway.kill();
    spanway.home.variables = vec![("SSL_CERT_FILE".into(), "ca.pem".into())];
    spanway.restart();
    assert_eq!(backend.await_spans(1).ids(), [1]);
}

#[test]
fn keys_stay_out_of_logs_and_a_senders_own_is_not_passed_on() {
    let backend = Backend::answering(|_| reply(503).saying("the key hunter2 is not ready"));
    let yaml = Yaml::default().and("otlp_http", &backend, "headers: [{name: x-key, value: hunter2}]").and(
        "laminar",
        &backend,
        "api_key: hunter2",
    );
    let spanway = Spanway::start(Yaml { service: "telemetry: {logs: {level: debug}}".into(), ..yaml });
    spanway
        .request("/", "x-protobuf", bulk(1..2, 10).encode_to_vec())
        .header("authorization", "Bearer theirs")
        .send()
        .unwrap();
    spanway.await_log("the key [secret] is not ready");
    backend.answer(|_| reply(200));
    backend.await_spans(2);
    let seen =
        [spanway.written(), spanway.admin("/metrics").send().unwrap().bytes().unwrap().into()].concat();
    assert!(!contains(&seen, b"hunter2") && !contains(&seen, b"theirs"));
    assert!(
        backend.accepted().iter().all(|received| received
            .headers
            .get("authorization")
            .is_none_or(|value| value == "Bearer hunter2"))
    );
    assert!(
        !Home::with(Yaml::default().and("otlp_http", &backend, "tls: hunter2"))
            .error(&["validate"])
            .contains("hunter2")
    );
}

#[test]
fn a_redirect_is_followed_only_within_its_origin() {
    let elsewhere = Backend::start();
    let away = reply(307).header("location", format!("{}/v1/traces", elsewhere.url));
    let backend = Backend::answering(move |_| away.clone());
    let spanway = Spanway::start(Yaml::default().and("otlp_http", &backend, "headers: {x-key: k}"));
    spanway.send(&bulk(1..2, 10));
    spanway.await_log("set endpoint to where it redirects");
    backend.answer(|received| {
        if received.target.starts_with("/new") {
            reply(200)
        } else {
            reply(308).header("location", "/new/traces")
        }
    });
    backend.await_spans(1);
    assert_eq!(elsewhere.attempts(), 0);
}

#[test]
fn proxies_come_from_the_variables_or_the_yaml() {
    for (own, variables, is_proxied) in
        [(false, &["HTTP_PROXY"][..], true), (false, &["HTTP_PROXY", "NO_PROXY"], false), (true, &[], true)]
    {
        let (proxy, backend) = (Backend::start(), Backend::start());
        let more = if own { format!("proxy_url: '{}'", proxy.url) } else { String::new() };
        let home = Home::with(Yaml::default().and("otlp_http", &backend, &more));
        let home = variables.iter().fold(home, |home, name| {
            home.set(name, if *name == "NO_PROXY" { "127.0.0.1" } else { &proxy.url })
        });
        let mut spanway = home.start();
        spanway.send(&bulk(1..2, 10));
        spanway.stop();
        assert_eq!([proxy.attempts(), backend.attempts()], [is_proxied, !is_proxied].map(usize::from));
    }
}

#[test]
fn cors_admits_the_listed_origins() {
    let spanway = Spanway::start(Yaml {
        port: "cors: {allowed_origins: ['https://*.example.com']}".into(),
        ..Yaml::to(&Backend::start())
    });
    for (origin, is_allowed) in [("https://app.example.com", true), ("https://example.org", false)] {
        let preflight =
            CLIENT.request(http::Method::OPTIONS, spanway.url("/v1/traces")).header("origin", origin);
        let response = preflight.header("access-control-request-method", "POST").send().unwrap();
        assert_eq!(response.headers().contains_key("access-control-allow-origin"), is_allowed);
    }
}
