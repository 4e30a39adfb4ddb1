//! What each emitter calls things. A dialect is data; `docs/dialects.md` tells how to add one.

mod anthropic;
mod crewai;
mod genai;
mod laminar;
mod laminar_pi;
mod langfuse;
mod langsmith;
mod logfire;
mod openinference;
mod openllmetry;
mod others;
mod pi_durable;
mod pydantic_ai;
mod rivet;
mod services;
mod spanway;
mod vercel;

use crate::dialect::Dialect;

/// Where two spell the same field, or give one span a role, the earlier wins.
pub const DIALECTS: &[&Dialect] = &[
    &spanway::DIALECT,
    &pi_durable::DIALECT,
    &rivet::DIALECT,
    &laminar_pi::DIALECT,
    &langsmith::DIALECT,
    &genai::DIALECT,
    &services::DIALECT,
    &anthropic::DIALECT,
    &vercel::DIALECT,
    &openinference::DIALECT,
    &openllmetry::DIALECT,
    &langfuse::DIALECT,
    &laminar::DIALECT,
    &pydantic_ai::DIALECT,
    &crewai::DIALECT,
    &logfire::DIALECT,
    &others::DIALECT,
];
