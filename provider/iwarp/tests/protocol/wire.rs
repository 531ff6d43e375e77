//! Builds and reads FPDUs by hand, sharing no code with the crate.

pub(crate) fn hex(text: &str) -> Vec<u8> {
    let digits: Vec<u8> = text.chars().filter_map(|c| Some(c.to_digit(16)? as u8)).collect();
    digits.chunks(2).map(|pair| pair[0] << 4 | pair[1]).collect()
}

fn crc32c(bytes: &[u8]) -> [u8; 4] {
    let step = |crc: u32, _| (crc >> 1) ^ if crc & 1 == 1 { 0x82f6_3b78 } else { 0 };
    (!bytes.iter().fold(!0, |crc, &byte| (0..8).fold(crc ^ u32::from(byte), step))).to_le_bytes()
}

/// Appends the CRC.
pub(crate) fn sealed(mut fpdu: Vec<u8>) -> Vec<u8> {
    fpdu.extend(crc32c(&fpdu));
    fpdu
}

pub(crate) fn fpdu(segment: &[u8]) -> Vec<u8> {
    let mut bytes = [&(segment.len() as u16).to_be_bytes(), segment].concat();
    bytes.resize(bytes.len().next_multiple_of(4), 0);
    sealed(bytes)
}

/// The DDP segments in a stream with CRCs and no markers.
pub(crate) fn segments(mut stream: &[u8]) -> Vec<Vec<u8>> {
    let mut found = Vec::new();
    while let [high, low, rest @ ..] = stream {
        let segment = &rest[..u16::from_be_bytes([*high, *low]).into()];
        stream = stream.strip_prefix(&fpdu(segment)[..]).expect("zero pad and a good CRC");
        found.push(segment.to_vec());
    }
    found
}

pub(crate) fn opcodes(stream: &[u8]) -> Vec<u8> {
    segments(stream).iter().map(|segment| segment[1] & 0x0f).collect()
}

pub(crate) const WRITE: u8 = 0;
pub(crate) const READ: u8 = 1;
pub(crate) const READ_RESPONSE: u8 = 2;
pub(crate) const SEND: u8 = 3;
pub(crate) const SEND_INVALIDATE: u8 = 4;
pub(crate) const TERMINATE: u8 = 7;
pub(crate) const IMMEDIATE: u8 = 8;
pub(crate) const ATOMIC: u8 = 10;
pub(crate) const ATOMIC_RESPONSE: u8 = 11;

pub(crate) fn tagged(opcode: u8, stag: u32, offset: u64, payload: &[u8]) -> Vec<u8> {
    [&[0xc1, 0x40 | opcode][..], &stag.to_be_bytes(), &offset.to_be_bytes(), payload].concat()
}

pub(crate) fn untagged(opcode: u8, queue: u32, msn: u32, payload: &[u8]) -> Vec<u8> {
    let words = [0, queue, msn, 0].map(u32::to_be_bytes);
    [&[0x41, 0x40 | opcode], words.as_flattened(), payload].concat()
}

pub(crate) fn read(msn: u32, stag: u32, offset: u64, length: u32) -> Vec<u8> {
    let fields = format!("00000077 {:016x} {length:08x} {stag:08x} {offset:016x}", 0);
    untagged(READ, 1, msn, &hex(&fields))
}

pub(crate) fn fetch_add(msn: u32, stag: u32, offset: u64, add: u64) -> Vec<u8> {
    let fields = format!("00000000 {msn:08x} {stag:08x} {offset:016x} {add:016x}");
    untagged(ATOMIC, 1, msn, &[hex(&fields), vec![0; 16], vec![0xff; 8]].concat())
}

/// `segment` with the byte at `index` replaced.
pub(crate) fn patched(mut segment: Vec<u8>, index: usize, byte: u8) -> Vec<u8> {
    segment[index] = byte;
    segment
}
