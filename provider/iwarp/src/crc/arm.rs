//! CRC32C with the CRC extension of AArch64.

use std::arch::aarch64::{__crc32cb, __crc32cd};

use super::Kernel;

pub(super) fn kernels() -> Vec<Kernel> {
    // SAFETY: the kernel is handed out only if the processor has the extension.
    let kernel = Kernel::unfused(|state, bytes| unsafe { update(state, bytes) });
    Vec::from_iter(std::arch::is_aarch64_feature_detected!("crc").then_some(kernel))
}

#[target_feature(enable = "crc")]
fn update(state: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let state = words.iter().fold(state, |state, word| __crc32cd(state, u64::from_le_bytes(*word)));
    rest.iter().fold(state, |state, &byte| __crc32cb(state, byte))
}
