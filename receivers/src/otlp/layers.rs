//! The tower stack in front of a port's handler.

use std::convert::Infallible;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use http::header::{AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE};
use http::{HeaderName, Method, Request};
use tower::ServiceBuilder;
use tower::util::BoxCloneSyncService;
use tower_http::cors::{AllowHeaders, AllowOrigin, CorsLayer};
use tower_http::validate_request::ValidateRequestHeaderLayer;

use super::answer::{Failure, Protocol, Response};
use super::body::Lingering;
use super::config::{Cors, Port};
use super::handler::Handler;

pub type Stack = BoxCloneSyncService<Request<Lingering>, Response, Infallible>;

pub fn stack(handler: Handler, port: &Port) -> anyhow::Result<Stack> {
    let auth = port.auth.clone().map(|auth| {
        let credential = Arc::new(auth.credential);
        ValidateRequestHeaderLayer::custom(move |request: &mut Request<Lingering>| {
            let mut offered = request.headers().get_all(&credential.header).iter();
            let is_admitted = offered.any(|value| credential.admits(value.as_bytes()));
            if is_admitted {
                Ok(())
            } else {
                Err(Failure::Unauthenticated.respond(Protocol::of(request.headers())))
            }
        })
    });
    let handler = Arc::new(handler);
    let stack = ServiceBuilder::new()
        .option_layer(port.cors.as_ref().map(cors).transpose()?) // outside auth: preflights carry no token
        .option_layer(auth) // outside the handler, so a stranger's body is never kept
        .service_fn(move |request| {
            let handler = handler.clone();
            async move { Ok(handler.handle(request).await) }
        });
    Ok(Stack::new(stack))
}

fn cors(config: &Cors) -> anyhow::Result<CorsLayer> {
    let names = |names: &[String]| {
        let parse =
            |name: &String| name.parse().with_context(|| format!("cors: {name:?} is not a header name"));
        names.iter().filter(|name| *name != "*").map(parse).collect::<anyhow::Result<Vec<HeaderName>>>()
    };
    let headers = match config.allowed_headers.iter().any(|name| name == "*") {
        true => AllowHeaders::mirror_request(),
        false => [names(&config.allowed_headers)?, vec![AUTHORIZATION, CONTENT_ENCODING, CONTENT_TYPE]]
            .concat()
            .into(),
    };
    let origins = config.allowed_origins.clone();
    Ok(CorsLayer::new()
        .allow_origin(AllowOrigin::predicate(move |origin, _| {
            origin.to_str().is_ok_and(|origin| origins.matches(origin))
        }))
        .allow_methods([Method::POST])
        .allow_headers(headers)
        .allow_credentials(true)
        .expose_headers(names(&config.exposed_headers)?)
        .max_age(Duration::from_secs(config.max_age)))
}
