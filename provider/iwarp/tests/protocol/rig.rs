//! A host with plain memory, and stream ends joined by a perfect TCP.

use std::collections::{HashMap, VecDeque};
use std::ops::Range;

use clock::Instant;
use uwarp_iwarp::*;

use crate::wire;

/// Regions that start at address 0. The first has every right, the second only local ones.
pub(crate) const OPEN: Stag = Stag(0x100);
pub(crate) const PRIVATE: Stag = Stag(0x200);
/// A key of another protection domain, and one that does not exist.
pub(crate) const FOREIGN: Stag = Stag(0x300);
pub(crate) const UNKNOWN: Stag = Stag(0x400);
pub(crate) const REGION: usize = 200_000;

pub(crate) static PATTERN: [u8; REGION] = {
    let mut bytes = [0; REGION];
    let mut index = 0;
    while index < REGION {
        bytes[index] = (index % 251) as u8 + 1;
        index += 1;
    }
    bytes
};

#[derive(Default)]
pub(crate) struct Memory {
    /// Each region's first address and bytes.
    pub(crate) regions: HashMap<Stag, (u64, Vec<u8>)>,
    /// Stands in for every region when memory is read.
    pub(crate) shared: Option<&'static [u8]>,
    pub(crate) lends: bool,
    pub(crate) receives: VecDeque<Receive>,
    pub(crate) received: Vec<ReceiveCompletion>,
    pub(crate) sent: Vec<SendCompletion>,
}

impl Memory {
    pub(crate) fn bytes(&mut self, stag: Stag) -> &mut [u8] {
        &mut self.regions.get_mut(&stag).unwrap().1
    }

    fn find(&self, stag: Stag, at: u64, length: usize, peer: bool) -> Result<Range<usize>, Fault> {
        assert_ne!(length, 0);
        let missing = if stag == FOREIGN { Fault::NotAssociated } else { Fault::InvalidStag };
        let (base, bytes) = self.regions.get(&stag).ok_or(missing)?;
        if peer && stag == PRIVATE {
            return Err(Fault::Rights);
        }
        let start = at.checked_sub(*base).ok_or(Fault::Bounds)? as usize;
        let end = start.checked_add(length).filter(|&end| end <= bytes.len());
        Ok(start..end.ok_or(Fault::Bounds)?)
    }
}

impl Host for Memory {
    fn readable(&self, stag: Stag, at: u64, length: usize, by: Reader) -> Result<&[u8], Fault> {
        let range = self.find(stag, at, length, by == Reader::Remote)?;
        Ok(&self.shared.unwrap_or(&self.regions[&stag].1)[range])
    }

    fn lend(&self, _: Stag) -> bool {
        self.lends
    }

    fn place(&mut self, stag: Stag, at: u64, bytes: &[u8], by: Writer) -> Result<(), Fault> {
        let range = self.find(stag, at, bytes.len(), by == Writer::Remote)?;
        self.bytes(stag)[range].copy_from_slice(bytes);
        Ok(())
    }

    fn atomic(&mut self, stag: Stag, at: u64, update: impl Fn(u64) -> u64) -> Result<u64, Fault> {
        let old = self.readable(stag, at, 8, Reader::Remote)?;
        let old = u64::from_ne_bytes(old.try_into().unwrap());
        self.place(stag, at, &update(old).to_ne_bytes(), Writer::Remote).map(|()| old)
    }

    fn invalidate(&mut self, stag: Stag) -> Result<(), Fault> {
        self.regions.remove(&stag).map(drop).ok_or(Fault::InvalidStag)
    }

    /// The token is a key to invalidate.
    fn execute(&mut self, token: u64) -> Result<(), Status> {
        self.invalidate(Stag(token as u32)).map_err(|_| Status::WindowBind)
    }

    fn next_receive(&mut self) -> Option<Receive> {
        self.receives.pop_front()
    }

    fn complete_receive(&mut self, completion: ReceiveCompletion) {
        self.received.push(completion);
    }

    fn complete_send(&mut self, completion: SendCompletion) {
        self.sent.push(completion);
    }
}

/// Terms on which an end may send at once, and sends no RTR.
pub(crate) const TERMS: Agreement = Agreement {
    role: Role::Initiator,
    revision: Revision::Two,
    crc: true,
    markers_out: false,
    markers_in: false,
    rtr: None,
    ird: 4,
    ord: 4,
    large_fpdus: false,
};

pub(crate) const PLAIN_SEND: Operation = Operation::Send { solicited: false, invalidate: None };

pub(crate) fn sge(stag: Stag, address: u64, length: u32) -> Sge {
    Sge { stag, address, length }
}

pub(crate) fn at(stag: Stag, address: u64) -> Remote {
    Remote { stag, address }
}

pub(crate) struct End {
    pub(crate) stream: Stream,
    pub(crate) outbox: Outbox,
    pub(crate) host: Memory,
    pub(crate) segment: usize,
    pub(crate) born: Instant,
    taken: Offset,
    posted: u64,
}

impl End {
    /// An end whose `PRIVATE` region holds the pattern, and whose `OPEN` one is zero.
    pub(crate) fn new(terms: Agreement) -> Self {
        let regions = [(OPEN, (0, vec![0; REGION])), (PRIVATE, (0, PATTERN.to_vec()))].into();
        let (host, born) = (Memory { regions, ..Memory::default() }, Instant::now());
        let (stream, outbox) = (Stream::new(&terms, born), Outbox::new());
        Self { stream, outbox, host, segment: 1448, born, taken: Offset(0), posted: 0 }
    }

    pub(crate) fn pair(terms: Agreement) -> (Self, Self) {
        (Self::new(terms), Self::new(terms))
    }

    pub(crate) fn post_with(&mut self, operation: Operation, payload: Payload, fence: bool) {
        self.stream.post(WorkRequest {
            id: self.posted,
            operation,
            payload,
            signalled: true,
            fence,
        });
        self.posted += 1;
    }

    pub(crate) fn post(&mut self, operation: Operation, sges: &[Sge]) {
        self.post_with(operation, Payload::Sges(sges.into()), false);
    }

    pub(crate) fn post_receive(&mut self, sges: &[Sge]) {
        let id = (self.host.received.len() + self.host.receives.len()) as u64;
        self.host.receives.push_back(Receive { id, sges: sges.into() });
    }

    /// Frames about `room` more bytes, and returns them.
    pub(crate) fn take(&mut self, room: usize) -> Vec<u8> {
        let up_to = self.outbox.end() + room;
        let limits = Limits { up_to, segment: self.segment, max_frame: 65_160 };
        self.stream.frame(&mut self.outbox, &mut self.host, limits);
        let range = std::mem::replace(&mut self.taken, self.outbox.end())..self.outbox.end();
        self.bytes(range)
    }

    /// What TCP would now send of `range`.
    pub(crate) fn bytes(&self, range: Range<Offset>) -> Vec<u8> {
        self.outbox.slices(range, &self.host).collect::<Vec<_>>().concat()
    }

    pub(crate) fn output(&mut self) -> Vec<u8> {
        self.take(1 << 30)
    }

    pub(crate) fn input(&mut self, bytes: &[u8]) {
        assert_eq!(self.stream.receive(bytes, &mut self.host), bytes.len());
    }

    pub(crate) fn input_segment(&mut self, segment: &[u8]) {
        self.input(&wire::fpdu(segment));
    }

    /// Acknowledges all that was taken.
    pub(crate) fn ack(&mut self) {
        self.stream.acknowledged(self.taken, &mut self.host);
        self.outbox.release(self.taken);
    }

    /// The statuses of the completed requests, which must be in posting order.
    pub(crate) fn statuses(&self) -> Vec<Status> {
        assert!(self.host.sent.iter().map(|done| done.id).eq(0..self.host.sent.len() as u64));
        self.host.sent.iter().map(|done| done.status).collect()
    }

    pub(crate) fn flush(&mut self) -> Vec<Status> {
        self.stream.flush(&mut self.host);
        assert_eq!((self.stream.outstanding(), self.host.sent.len() as u64), (0, self.posted));
        self.statuses()
    }

    pub(crate) fn cause(&self) -> Option<(u8, u8, u8)> {
        self.stream
            .failure()
            .map(|Failure { cause, .. }| (cause.layer, cause.error_type, cause.code))
    }
}

/// Exchanges bytes until both ends are quiet. An answer travels with the acknowledgement.
pub(crate) fn settle(a: &mut End, b: &mut End) {
    while a.stream.has_work() || b.stream.has_work() {
        b.input(&a.output());
        a.input(&b.output());
        a.ack();
        b.ack();
    }
}
