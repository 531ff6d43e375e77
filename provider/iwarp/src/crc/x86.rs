//! CRC32C on x86-64: carry-less multiplication folds the bulk, and `crc32` does the rest.
//!
//! Multiplying 16 bytes by x^n modulo the polynomial gives 16 bytes that have the same effect on
//! the sum when added n bits further on. Four vectors are folded forward in this way, side by side
//! to hide the multiplier's latency, and at the end into each other.

use std::arch::asm;
use std::arch::x86_64::*;
use std::mem::transmute;

use volatile::Volatile;

use super::Kernel;
use super::portable::x_to_the;

pub(super) fn kernels() -> Vec<Kernel> {
    [xmm::kernel(), ymm::kernel(), zmm::kernel()].into_iter().flatten().collect()
}

#[inline]
#[target_feature(enable = "sse4.2")]
fn serial(state: u32, bytes: &[u8]) -> u32 {
    let (words, rest) = bytes.as_chunks();
    let add = |state, word: &[u8; 8]| _mm_crc32_u64(state, u64::from_le_bytes(*word));
    let mut state = words.iter().fold(state.into(), add) as u32;
    let (halves, rest) = rest.as_chunks();
    if let Some(half) = halves.first() {
        state = _mm_crc32_u32(state, u32::from_le_bytes(*half));
    }
    rest.iter().fold(state, |state, &byte| _mm_crc32_u8(state, byte))
}

/// The multipliers that move the two halves of a 16-byte lane forward by `bytes`.
const fn multipliers(bytes: usize) -> [u64; 2] {
    [x_to_the(8 * bytes + 31) as u64, x_to_the(8 * bytes - 33) as u64]
}

/// Folds adjacent lanes into the last, and that into 32 bits.
#[inline]
#[target_feature(enable = "sse4.2,pclmulqdq")]
fn reduce<const LANES: usize>(lanes: [__m128i; LANES]) -> u32 {
    const AHEAD: [[u64; 2]; 3] = [multipliers(16), multipliers(32), multipliers(48)];
    let mut sum = lanes[LANES - 1];
    for (&lane, [low, high]) in lanes.iter().rev().skip(1).zip(AHEAD) {
        sum = xmm::fold(lane, _mm_set_epi64x(high as i64, low as i64), sum);
    }
    let state = _mm_crc32_u64(0, _mm_cvtsi128_si64(sum) as u64);
    _mm_crc32_u64(state, _mm_extract_epi64(sum, 1) as u64) as u32
}

/// `crc32` has an execution unit of its own, so it sums `STRANDS` stretches of a block while the
/// multiplier folds the rest in `ROWS` steps. That needs `STEP` bytes of each stretch a step.
const STRANDS: usize = 4;
const ROWS: usize = 16;
const STEP: usize = 32;

/// The state after some bytes of zeros, given `x_to_the(8 * bytes - 33)`.
#[inline]
#[target_feature(enable = "sse4.2,pclmulqdq")]
fn skip_zeros(state: u32, multiplier: u32) -> u32 {
    let [state, multiplier] = [state, multiplier].map(|word| _mm_cvtsi32_si128(word as i32));
    _mm_crc32_u64(0, _mm_cvtsi128_si64(_mm_clmulepi64_si128(state, multiplier, 0)) as u64) as u32
}

/// Defines the kernel for one width of vector.
macro_rules! kernel {
    ($name:ident, $vector:ty, $class:ident, $load:literal, $multiply:ident, $xor:ident,
     $($feature:tt),+) => {
        mod $name {
            use super::*;

            const WIDTH: usize = size_of::<$vector>();
            const LANES: usize = WIDTH / 16;
            const BLOCK: usize = STRANDS * ROWS * (STEP + WIDTH);
            /// Below this, `crc32` alone is quicker.
            const SHORTEST: usize = 256;

            pub(super) fn kernel() -> Option<Kernel> {
                ($(is_x86_feature_detected!($feature))&&+).then_some(Kernel {
                    // SAFETY: the kernel is handed out only if the processor has the features.
                    update: |state, bytes| unsafe { update(state, bytes) },
                    // SAFETY: as above.
                    copy_prefix: |state, from, to| unsafe { copy_prefix(state, from, to) },
                })
            }

            $(#[target_feature(enable = $feature)])+
            fn update(mut state: u32, mut bytes: &[u8]) -> u32 {
                // The widest vectors keep up with the cache unaided.
                while WIDTH < 64 && let Some((block, rest)) = bytes.split_first_chunk() {
                    (state, bytes) = (sum_block(state, block), rest);
                }
                if bytes.len() < SHORTEST {
                    return serial(state, bytes);
                }
                let (_, rest) = bytes.as_chunks::<WIDTH>();
                serial(sum(state, bytes.into(), |_, _| ()), rest)
            }

            $(#[target_feature(enable = $feature)])+
            fn copy_prefix(state: u32, source: Volatile, sink: &mut Vec<u8>) -> (u32, usize) {
                if source.len() < SHORTEST {
                    return (state, 0);
                }
                let length = source.len() / WIDTH * WIDTH;
                sink.reserve(length);
                let spare = sink.spare_capacity_mut().as_mut_ptr().cast::<$vector>();
                // SAFETY: `index` is that of a vector, and there is spare room for them all.
                let store = |index, vector| unsafe { spare.add(index).write_unaligned(vector) };
                let state = sum(state, source, store);
                // SAFETY: `sum` visited every vector, so `length` more bytes are initialised.
                unsafe { sink.set_len(sink.len() + length) };
                (state, length)
            }

            #[inline]
            $(#[target_feature(enable = $feature)])+
            fn sum_block(state: u32, block: &[u8; BLOCK]) -> u32 {
                const fn to_end(strand: usize) -> u32 {
                    x_to_the(8 * (BLOCK - (strand + 1) * ROWS * STEP) - 33)
                }
                const TO_END: [u32; STRANDS] = [to_end(0), to_end(1), to_end(2), to_end(3)];
                let (stretches, vectors) = block.split_at(STRANDS * ROWS * STEP);
                let (steps, _) = stretches.as_chunks::<STEP>();
                let mut strands = [state, 0, 0, 0];
                let folded = sum(0, vectors.into(), |index, _| {
                    let (row, strand) = (index / STRANDS % ROWS, index % STRANDS);
                    strands[strand] = serial(strands[strand], &steps[strand * ROWS + row]);
                });
                (0..STRANDS).fold(folded, |sum, i| sum ^ skip_zeros(strands[i], TO_END[i]))
            }

            /// Sums the four or more whole vectors of `bytes`, showing each to `visit` by index.
            #[inline]
            $(#[target_feature(enable = $feature)])+
            fn sum(state: u32, bytes: Volatile, mut visit: impl FnMut(usize, $vector)) -> u32 {
                let count = bytes.len() / WIDTH;
                assert!(count >= 4);
                let mut take = |index: usize| {
                    let at = bytes.as_ptr().wrapping_add(index * WIDTH);
                    let vector;
                    // SAFETY: `index` is below `count`. It is assembly because the compiler may
                    // repeat a plain load, and so sum one value and store another.
                    unsafe {
                        asm!(
                            concat!($load, " {}, [{}]"), out($class) vector, in(reg) at,
                            options(readonly, nostack, preserves_flags),
                        );
                    }
                    visit(index, vector);
                    vector
                };
                let by_one = from_lanes([const { multipliers(WIDTH) }; LANES]);
                let by_two = from_lanes([const { multipliers(2 * WIDTH) }; LANES]);
                let by_four = from_lanes([const { multipliers(4 * WIDTH) }; LANES]);
                let mut seed = [[0; 2]; LANES];
                seed[0][0] = state.into();

                let mut a = $xor(take(0), from_lanes(seed));
                let mut b = take(1);
                let mut c = take(2);
                let mut d = take(3);
                let mut index = 4;
                while index + 4 <= count {
                    a = fold(a, by_four, take(index));
                    b = fold(b, by_four, take(index + 1));
                    c = fold(c, by_four, take(index + 2));
                    d = fold(d, by_four, take(index + 3));
                    index += 4;
                }
                let mut sum = fold(fold(a, by_two, c), by_one, fold(b, by_two, d));
                for index in index..count {
                    sum = fold(sum, by_one, take(index));
                }
                // SAFETY: both types are plain bits of one size.
                reduce(unsafe { transmute::<$vector, [__m128i; LANES]>(sum) })
            }

            #[inline]
            $(#[target_feature(enable = $feature)])+
            pub(super) fn fold(vector: $vector, by: $vector, onto: $vector) -> $vector {
                $xor($xor($multiply(vector, by, 0x00), onto), $multiply(vector, by, 0x11))
            }

            #[inline]
            $(#[target_feature(enable = $feature)])+
            fn from_lanes(lanes: [[u64; 2]; LANES]) -> $vector {
                // SAFETY: both types are plain bits of one size.
                unsafe { transmute(lanes) }
            }
        }
    };
}

kernel! {
    xmm, __m128i, xmm_reg, "movdqu", _mm_clmulepi64_si128, _mm_xor_si128,
    "sse4.2", "pclmulqdq"
}
kernel! {
    ymm, __m256i, ymm_reg, "vmovdqu", _mm256_clmulepi64_epi128, _mm256_xor_si256,
    "sse4.2", "pclmulqdq", "avx2", "vpclmulqdq"
}
kernel! {
    zmm, __m512i, zmm_reg, "vmovdqu64", _mm512_clmulepi64_epi128, _mm512_xor_si512,
    "sse4.2", "pclmulqdq", "avx512f", "vpclmulqdq"
}
