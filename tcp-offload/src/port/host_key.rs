//! A key that all processes of a host share, and that other hosts cannot know.

/// The kernel's random boot id, for [`Secret::with_host_key`](crate::Secret::with_host_key).
/// There is none without `/proc`.
pub fn host_key() -> Option<[u8; 16]> {
    let id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok()?;
    u128::from_str_radix(&id.trim().replace('-', ""), 16).ok().map(u128::to_be_bytes)
}
