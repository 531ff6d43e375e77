//! The headers that name queue pairs: whatever parses is written back as it came.

#![no_main]

// The engine keeps them private, so their source is compiled here.
#[path = "../../../provider/engine/src/wire.rs"]
mod wire;
mod ids {
    pub(crate) use engine::QpNumber;
}

use wire::{DatagramHeader, Greeting, Receipt};

/// The fuzzer does not find these by itself, and nothing is parsed without one.
const OPENINGS: [&[u8]; 4] = [b"", b"uwC\x01", b"uwD\x01", b"uwR\x01"];

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    OPENINGS.iter().for_each(|opening| check(&[opening, bytes].concat()));
});

fn check(bytes: &[u8]) {
    if let Some(greeting) = Greeting::parse(bytes) {
        assert!(bytes.starts_with(&greeting.to_bytes()));
        assert!(greeting.to.0 | greeting.from.0 < 1 << 24);
        assert_eq!(Greeting::parse(&greeting.reply().to_bytes()), Some(greeting.reply()));
    }
    if let Some((header, payload)) = DatagramHeader::parse(bytes) {
        let again = [&header.to_bytes(), payload].concat();
        assert_eq!(DatagramHeader::parse(&again), Some((header, payload)));
        assert_eq!((again.len(), &again[..16]), (bytes.len(), &bytes[..16]));
        assert!(header.receipt().is_none_or(|receipt| receipt.to_bytes().len() < bytes.len()));
    }
    if let Some(receipt) = Receipt::parse(bytes) {
        assert!(bytes.starts_with(&receipt.to_bytes()));
    }
}
