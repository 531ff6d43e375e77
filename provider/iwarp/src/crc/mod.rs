//! CRC32C, alone or fused with a copy, on the fastest instructions that the processor has.

#[cfg(target_arch = "aarch64")]
#[allow(unsafe_code)]
mod arm;
mod portable;
#[cfg(target_arch = "x86_64")]
#[allow(unsafe_code)]
mod x86;

use std::sync::LazyLock;

use volatile::Volatile;

/// A CRC32C under way.
#[derive(Clone, Copy, Debug)]
pub struct Crc32c(u32);

impl Crc32c {
    /// The CRC of no bytes.
    pub const EMPTY: Self = Self(!0);

    /// Adds `bytes`.
    #[inline]
    #[must_use]
    pub fn update(self, bytes: &[u8]) -> Self {
        Self((FASTEST.update)(self.0, bytes))
    }

    /// Appends `source` to `sink` and adds it, in one pass.
    #[inline]
    #[must_use]
    pub fn copy(self, source: &[u8], sink: &mut Vec<u8>) -> Self {
        self.copy_view(source.into(), sink)
    }

    /// Like [`copy`](Self::copy). The sum is that of the bytes stored, even if `source` changes.
    #[inline]
    pub(crate) fn copy_view(self, source: Volatile, sink: &mut Vec<u8>) -> Self {
        let (state, fused) = (FASTEST.copy_prefix)(self.0, source, sink);
        let summed = sink.len();
        source.get(fused..source.len()).unwrap_or_default().append_to(sink);
        Self(state).update(&sink[summed..])
    }

    /// The sum, in the byte order of the wire.
    #[inline]
    pub fn finish(self) -> [u8; 4] {
        (!self.0).to_le_bytes()
    }
}

type CopyPrefix = fn(u32, Volatile, &mut Vec<u8>) -> (u32, usize);

/// One way to compute the sum.
#[derive(Clone, Copy)]
struct Kernel {
    update: fn(u32, &[u8]) -> u32,
    /// Copies and sums as long a prefix as suits it, and says how long that was.
    copy_prefix: CopyPrefix,
}

impl Kernel {
    const fn unfused(update: fn(u32, &[u8]) -> u32) -> Self {
        Self { update, copy_prefix: |state, _, _| (state, 0) }
    }
}

const PORTABLE: Kernel = Kernel::unfused(portable::update);

static FASTEST: LazyLock<Kernel> = LazyLock::new(|| accelerated().pop().unwrap_or(PORTABLE));

/// The kernels that this processor can run, slowest first.
fn accelerated() -> Vec<Kernel> {
    cfg_select! {
        target_arch = "x86_64" => x86::kernels(),
        target_arch = "aarch64" => arm::kernels(),
        _ => Vec::new(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn gives_the_standard_check_value() {
        let check = 0xe306_9283_u32;
        assert_eq!(!portable::update(!0, b"123456789"), check);
        assert_eq!(Crc32c::EMPTY.update(b"123456789").finish(), check.to_le_bytes());
    }

    #[test]
    fn every_kernel_agrees_with_the_portable_one_at_every_length() {
        let data: Vec<u8> = (0..70_000_u32).map(|i| (i.wrapping_mul(i) >> 7) as u8).collect();
        for kernel in accelerated() {
            for length in (0..1600).chain([3072, 4095, 4096, 9001, 65_535]) {
                let (source, seed) = (&data[length % 67..][..length], length as u32);
                assert_eq!((kernel.update)(seed, source), portable::update(seed, source));

                let mut sink = vec![7; length % 5];
                let (state, fused) = (kernel.copy_prefix)(seed, source.into(), &mut sink);
                assert_eq!(sink[length % 5..], source[..fused]);
                assert_eq!(state, portable::update(seed, &source[..fused]));
            }
        }
    }
}
