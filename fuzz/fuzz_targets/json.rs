//! Any bytes give an error, or protobuf that survives a round trip through JSON.
#![no_main]

use spanway_model::json::{from_protobuf, to_protobuf};
use spanway_model::{MaxDepth, Signal};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    for signal in Signal::ALL {
        let Ok(protobuf) = to_protobuf(signal, bytes, MaxDepth::HIGHEST) else { continue };
        let mut json = Vec::new();
        from_protobuf(signal, &protobuf, &mut json).unwrap();
        to_protobuf(signal, &json, MaxDepth::HIGHEST).unwrap();
    }
});
