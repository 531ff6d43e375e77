//! CRC32C by table, for any processor and as the reference for the others.

/// In the reflected order that CRC32C uses, where the top bit stands for x^0.
const POLYNOMIAL: u32 = 0x82f6_3b78;

/// `value` times x^`power`, modulo the polynomial.
const fn shift(mut value: u32, mut power: usize) -> u32 {
    while power > 0 {
        value = (value >> 1) ^ ((value & 1) * POLYNOMIAL);
        power -= 1;
    }
    value
}

/// x^`power`, modulo the polynomial.
#[cfg_attr(not(target_arch = "x86_64"), expect(dead_code))]
pub(super) const fn x_to_the(power: usize) -> u32 {
    shift(1 << 31, power)
}

static TABLE: [u32; 256] = {
    let mut table = [0; 256];
    let mut byte = 0;
    while byte < table.len() {
        table[byte] = shift(byte as u32, 8);
        byte += 1;
    }
    table
};

pub(super) fn update(state: u32, bytes: &[u8]) -> u32 {
    bytes.iter().fold(state, |state, &byte| (state >> 8) ^ TABLE[usize::from(state as u8 ^ byte)])
}
