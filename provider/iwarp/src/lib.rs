//! MPA, DDP and RDMAP as state machines over a byte stream.
