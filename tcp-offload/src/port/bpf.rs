//! The instructions of classic BPF.

use libc::{BPF_ABS, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use socket2::SockFilter;

/// A filter returns how many bytes to keep.
pub(super) const WHOLE_FRAME: u32 = u32::MAX;
pub(super) const DROP: SockFilter = statement(BPF_RET, 0);
pub(super) const ACCEPT: SockFilter = statement(BPF_RET, WHOLE_FRAME);

pub(super) const fn statement(code: u32, operand: u32) -> SockFilter {
    SockFilter::new(code as u16, 0, 0, operand)
}

/// Loads one of the `SKF_AD_*` facts about a frame.
pub(super) const fn metadata(field: i32) -> SockFilter {
    statement(BPF_LD | BPF_W | BPF_ABS, (libc::SKF_AD_OFF + field) as u32)
}

pub(super) const fn skip(instructions: usize) -> SockFilter {
    statement(BPF_JMP | libc::BPF_JA, instructions as u32)
}

/// Skips `then` instructions if the test holds, and `otherwise` if not.
pub(super) const fn jump(test: u32, operand: u32, then: u8, otherwise: u8) -> SockFilter {
    SockFilter::new((BPF_JMP | test) as u16, then, otherwise, operand)
}
