//! Behaviour of the real binary, through its ports, its files and its command line.
#![cfg(test)]

mod configuration;
mod corpus;
mod delivery;
mod durability;
mod error_type;
mod front_door;
mod link;
mod prices;
mod sdk;
mod security;
mod strip;
mod support;
mod usage;
