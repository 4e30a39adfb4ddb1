//! The engine with no I/O, under generated traffic and on what earlier releases stored.
#![cfg(test)]

mod forest;
mod linking;
mod stored;
mod support;
mod totals;
