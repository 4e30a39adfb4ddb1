//! Behaviour of the real binary, through its ports, its files and its command line.
#![cfg(test)]

mod configuration;
mod console;
mod content;
mod corpus;
mod delivery;
mod durability;
mod error_type;
mod front_door;
mod hold;
mod host;
mod laminar;
mod leaks;
mod link;
mod offline;
mod operating;
mod prices;
mod rejections;
mod sdk;
mod security;
mod signals;
mod strip;
mod support;
mod usage;
