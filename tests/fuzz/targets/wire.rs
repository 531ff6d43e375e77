//! The headers that name queue pairs: whatever parses is written back as it came.

#![no_main]

// The engine keeps them private, so their source is compiled here.
#[path = "../../../provider/engine/src/wire.rs"]
mod wire;
mod ids {
    pub(crate) use engine::QpNumber;
}

use wire::Greeting;

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    if let Some(greeting) = Greeting::parse(bytes) {
        assert!(bytes.starts_with(&greeting.to_bytes()));
        assert!(greeting.to.0 | greeting.from.0 < 1 << 24);
        assert_eq!(Greeting::parse(&greeting.reply().to_bytes()), Some(greeting.reply()));
    }
});
