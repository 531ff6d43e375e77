//! DDP segments with their RDMAP headers (RFC 5040, 5041 and 7306). Each ends its message.

use uwarp_tests::client::Remote;

pub(crate) const WRITE: u8 = 0;
pub(crate) const READ_REQUEST: u8 = 1;
pub(crate) const READ_RESPONSE: u8 = 2;
pub(crate) const SEND: u8 = 3;
pub(crate) const SEND_INVALIDATE: u8 = 4;
pub(crate) const SEND_SOLICITED: u8 = 5;
pub(crate) const SEND_SOLICITED_INVALIDATE: u8 = 6;
const TERMINATE: u8 = 7;
pub(crate) const IMMEDIATE: u8 = 8;
pub(crate) const IMMEDIATE_SOLICITED: u8 = 9;
const ATOMIC_REQUEST: u8 = 10;
const ATOMIC_RESPONSE: u8 = 11;

const TAGGED: u8 = 0x80;
const LAST: u8 = 0x40;
const DDP_VERSION: u8 = 1;
const RDMAP_VERSION: u8 = 1 << 6;

const TAGGED_HEADER: usize = 14;
pub(crate) const UNTAGGED_HEADER: usize = 18;

pub(crate) const NOWHERE: Remote = Remote { address: 0, key: 0 };

fn place(remote: Remote) -> Vec<u8> {
    [&remote.key.to_be_bytes()[..], &remote.address.to_be_bytes()].concat()
}

/// The big-endian number in some bytes.
pub(crate) fn number(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

pub(crate) fn tagged(opcode: u8, to: Remote, payload: &[u8]) -> Vec<u8> {
    [&[TAGGED | LAST | DDP_VERSION, RDMAP_VERSION | opcode][..], &place(to), payload].concat()
}

/// The fields of an untagged header.
#[derive(Clone, Copy, Default)]
pub(crate) struct Untagged {
    pub(crate) opcode: u8,
    pub(crate) invalidate: u32,
    pub(crate) queue: u32,
    pub(crate) msn: u32,
    pub(crate) offset: u32,
}

impl Untagged {
    /// A message on the queue of Sends.
    pub(crate) fn new(opcode: u8, msn: u32) -> Self {
        Self { opcode, msn, ..Self::default() }
    }

    pub(crate) fn at(self, offset: usize) -> Self {
        Self { offset: offset as u32, ..self }
    }

    pub(crate) fn with(self, payload: &[u8]) -> Vec<u8> {
        let words = [self.invalidate, self.queue, self.msn, self.offset].map(u32::to_be_bytes);
        [&[LAST | DDP_VERSION, RDMAP_VERSION | self.opcode], words.as_flattened(), payload].concat()
    }
}

/// The same segment, with more of its message to come.
pub(crate) fn unfinished(mut segment: Vec<u8>) -> Vec<u8> {
    segment[0] &= !LAST;
    segment
}

pub(crate) fn ddp_header(segment: &[u8]) -> &[u8] {
    &segment[..if segment[0] & TAGGED != 0 { TAGGED_HEADER } else { UNTAGGED_HEADER }]
}

pub(crate) fn is_empty_write(segment: &[u8]) -> bool {
    segment.len() == TAGGED_HEADER && segment[..2] == tagged(WRITE, NOWHERE, &[])[..2]
}

pub(crate) fn send(msn: u32, payload: &[u8]) -> Vec<u8> {
    Untagged::new(SEND, msn).with(payload)
}

pub(crate) fn read(msn: u32, sink: Remote, length: u32, source: Remote) -> Vec<u8> {
    let request = [place(sink), length.to_be_bytes().to_vec(), place(source)].concat();
    Untagged { queue: 1, ..Untagged::new(READ_REQUEST, msn) }.with(&request)
}

/// The sink and the source that a Read Request names.
pub(crate) fn ends_of(request: &[u8]) -> [Remote; 2] {
    [0, 16]
        .map(|at| &request[UNTAGGED_HEADER + at..])
        .map(|field| Remote { key: number(&field[..4]) as u32, address: number(&field[4..12]) })
}

/// An atomic's code, then its data, data mask, comparand and comparand mask.
pub(crate) type Atomic = (u32, [u64; 4]);

pub(crate) fn fetch_add(add: u64, mask: u64) -> Atomic {
    (0, [add, mask, 0, u64::MAX])
}

pub(crate) fn compare_swap(compare: [u64; 2], swap: [u64; 2]) -> Atomic {
    (2, [swap[0], swap[1], compare[0], compare[1]])
}

pub(crate) fn atomic(msn: u32, id: u32, word: Remote, (code, operands): Atomic) -> Vec<u8> {
    let (head, tail) = ([code, id].map(u32::to_be_bytes), operands.map(u64::to_be_bytes));
    let request = [head.as_flattened(), &place(word), tail.as_flattened()].concat();
    Untagged { queue: 1, ..Untagged::new(ATOMIC_REQUEST, msn) }.with(&request)
}

pub(crate) fn atomic_response(msn: u32, id: u32, original: u64) -> Vec<u8> {
    let response = [&id.to_be_bytes()[..], &original.to_be_bytes()].concat();
    Untagged { queue: 3, ..Untagged::new(ATOMIC_RESPONSE, msn) }.with(&response)
}

/// A Terminate's layer, error type and error code.
pub(crate) type Cause = (u8, u8, u8);

/// How much of the segment at fault a Terminate repeats.
#[derive(Clone, Copy)]
pub(crate) enum Echo<'a> {
    Nothing,
    /// Its length and DDP header.
    Header(&'a [u8]),
    /// Those, and the Read Request that follows them.
    Read(&'a [u8]),
}

pub(crate) fn terminate((layer, kind, code): Cause, echo: Echo) -> Vec<u8> {
    let length = |segment: &[u8]| (segment.len() as u16).to_be_bytes();
    let (present, echoed) = match echo {
        Echo::Nothing => (0, Vec::new()),
        Echo::Header(segment) => (0xc0, [&length(segment), ddp_header(segment)].concat()),
        Echo::Read(segment) => (0xe0, [&length(segment), segment].concat()),
    };
    let payload = [&[layer << 4 | kind, code, present, 0], &echoed[..]].concat();
    Untagged { queue: 2, ..Untagged::new(TERMINATE, 1) }.with(&payload)
}
