//! One end of an iWARP connection, with the fuzzer as its peer: an MPA request or reply, and then
//! FPDUs. Most get their right markers and CRC, so that they reach DDP and RDMAP.

#![no_main]

use std::ops::Range;

use arbitrary::Arbitrary;
use clock::Instant;
use iwarp::crc::Crc32c;
use iwarp::*;

const REGION: usize = 8192;
/// Only the first grants the peer any access. Both start at address 0.
const OPEN: Stag = Stag(2);
const PRIVATE: Stag = Stag(3);

#[derive(Arbitrary, Debug)]
struct Script<'a> {
    initiator: bool,
    policy: [bool; 3],
    depth: u8,
    /// The peer's bytes arrive in pieces of this size.
    cut: u8,
    keyed: bool,
    extended: bool,
    rnr_retries: Option<u8>,
    handshake: &'a [u8],
    steps: Vec<Step<'a>>,
}

#[derive(Arbitrary, Debug)]
enum Step<'a> {
    Raw(&'a [u8]),
    Segment(&'a [u8]),
    Tagged { last: bool, opcode: u8, stag: u32, offset: u16, length: u16 },
    Untagged { last: bool, opcode: u8, words: [u8; 4], payload: Vec<Word> },
    Post { kind: u8, key: u8, lengths: [u16; 2], fence: bool },
    PostReceive(u16),
    Frame(u16),
    Acknowledge,
    Timer,
}

/// Most fields of a valid request are small.
#[derive(Arbitrary, Debug)]
enum Word {
    Zero,
    Small(u8),
    Any(u32),
}

#[derive(Default)]
struct Memory {
    bytes: Vec<u8>,
    receives: Vec<Receive>,
    receives_open: usize,
    completed: u64,
    flushed: bool,
    rnr_retries: Option<u8>,
}

impl Memory {
    fn find(&self, stag: Stag, at: u64, length: usize, peer: bool) -> Result<Range<usize>, Fault> {
        assert!(length > 0 && !self.flushed, "an access that the host is promised not to see");
        match (stag, (at as usize).checked_add(length)) {
            (PRIVATE, _) if peer => Err(Fault::Rights),
            (OPEN | PRIVATE, Some(end @ ..=REGION)) => Ok(at as usize..end),
            (OPEN | PRIVATE, _) => Err(Fault::Bounds),
            _ => Err(Fault::InvalidStag),
        }
    }
}

impl Host for Memory {
    fn readable(&self, stag: Stag, at: u64, length: usize, by: Reader) -> Result<&[u8], Fault> {
        Ok(&self.bytes[self.find(stag, at, length, by == Reader::Remote)?])
    }

    fn place(&mut self, stag: Stag, at: u64, bytes: &[u8], by: Writer) -> Result<(), Fault> {
        self.find(stag, at, bytes.len(), by == Writer::Remote).map(drop)
    }

    fn atomic(&mut self, stag: Stag, at: u64, update: impl Fn(u64) -> u64) -> Result<u64, Fault> {
        assert!(at.is_multiple_of(8), "a misaligned atomic");
        self.find(stag, at, 8, true).map(|_| update(u64::MAX - at))
    }

    fn invalidate(&mut self, stag: Stag) -> Result<(), Fault> {
        self.find(stag, 0, 1, true).map(drop)
    }

    fn execute(&mut self, token: u64) -> Result<(), Status> {
        if token == OPEN.0.into() { Ok(()) } else { Err(Status::WindowBind) }
    }

    fn next_receive(&mut self) -> Option<Receive> {
        self.receives.pop().inspect(|_| self.receives_open += 1)
    }

    fn complete_receive(&mut self, _: ReceiveCompletion) {
        self.receives_open = self.receives_open.checked_sub(1).expect("a receive was taken");
    }

    fn rnr_retries(&self) -> Option<u8> {
        self.rnr_retries
    }

    fn complete_send(&mut self, completion: SendCompletion) {
        assert_eq!(completion.id, self.completed, "a completion out of order");
        self.completed += 1;
    }
}

fn shake_hands(script: &Script, cut: usize) -> Option<Agreement> {
    let [crc, markers, large_fpdus] = script.policy;
    let (policy, depth) = (Policy { crc, markers, large_fpdus }, script.depth.into());
    let key: &[u8] = match (script.keyed, script.initiator) {
        (false, _) => &[],
        (_, true) => b"MPA ID Rep Frame",
        (_, false) => b"MPA ID Req Frame",
    };
    let bytes = [key, script.handshake].concat();
    if script.initiator {
        let (revision, private_data) = (Revision::Two, Vec::new());
        let offer = Offer { revision, policy, ird: depth, ord: depth, private_data };
        let mut parser = ReplyParser::default();
        let fed = bytes.chunks(cut).map_while(|piece| parser.feed(&offer, piece).ok());
        fed.filter_map(|(_, reply)| reply).next()?.agreement
    } else {
        let mut parser = RequestParser::default();
        let fed = bytes.chunks(cut).map_while(|piece| parser.feed(piece).ok());
        let request = fed.filter_map(|(_, request)| request).next()?;
        request.reject(&[]).expect("any request can be rejected");
        Some(request.accept(policy, depth, depth, &[]).expect("and accepted").1)
    }
}

/// The peer's side of MPA.
struct Peer {
    markers: bool,
    sent: usize,
    unread: Vec<u8>,
}

impl Peer {
    fn send(&mut self, bytes: &[u8]) {
        self.sent += bytes.len();
        self.unread.extend(bytes);
    }

    fn send_segment(&mut self, segment: &[u8]) {
        let mut plain = [&(segment.len() as u16).to_be_bytes(), segment].concat();
        plain.resize(plain.len().next_multiple_of(4) + 4, 0);
        let (mut fpdu, mut start) = (Vec::new(), 0);
        for word in plain.chunks(4) {
            // RFC 5044 §4.3: a marker points back at the length field, or is zero just before it.
            if self.markers && (self.sent + fpdu.len()).is_multiple_of(512) {
                let pointer = (fpdu.len() - start) as u32;
                start = if fpdu.is_empty() { 4 } else { start };
                fpdu.extend(pointer.to_be_bytes());
            }
            fpdu.extend(word);
        }
        let (covered, crc) = fpdu.split_last_chunk_mut().unwrap();
        *crc = Crc32c::EMPTY.update(covered).finish();
        self.send(&fpdu);
    }
}

fn control(tagged: bool, last: bool, opcode: u8) -> Vec<u8> {
    // The opcode's spare bits go to DDP's reserved ones, which count RNR retries.
    vec![u8::from(tagged) << 7 | u8::from(last) << 6 | opcode >> 4 << 2 | 1, 0x40 | opcode & 0x0f]
}

fn request(id: u64, kind: u8, key: u8, lengths: [u16; 2], fence: bool) -> WorkRequest {
    let stag = if key < 250 { PRIVATE } else { Stag(key.into()) };
    let sges = lengths.map(|length| Sge { stag, address: 0, length: length.into() });
    let remote = Remote { stag: OPEN, address: key.into() };
    let operation = match kind % 7 {
        0 => Operation::Send { solicited: fence, invalidate: None },
        1 => Operation::Write(remote),
        2 => Operation::WriteImmediate { remote, immediate: 1, solicited: fence },
        3 => Operation::Read(remote),
        4 => Operation::Atomic(remote, Atomic::FetchAdd { add: 1, mask: 0 }),
        5 => Operation::SendImmediate { immediate: 1, solicited: fence },
        _ => Operation::Local(key.into()),
    };
    WorkRequest { id, operation, payload: Payload::Sges(sges.into()), signalled: true, fence }
}

libfuzzer_sys::fuzz_target!(|script: Script| {
    let cut = if script.cut == 0 { usize::MAX } else { script.cut.into() };
    let Some(agreement) = shake_hands(&script, cut) else { return };
    let mut peer = Peer { markers: agreement.markers_in, sent: 0, unread: Vec::new() };
    let (mut stream, mut outbox) = (Stream::new(&agreement, Instant::now()), Outbox::new());
    if script.extended {
        stream.extend();
    }
    let mut host =
        Memory { bytes: vec![0; REGION], rnr_retries: script.rnr_retries, ..Memory::default() };
    let mut posted = 0;
    for step in &script.steps {
        match *step {
            Step::Raw(bytes) => peer.send(bytes),
            Step::Segment(segment) => peer.send_segment(segment),
            Step::Tagged { last, opcode, stag, offset, length } => {
                let mut segment = control(true, last, opcode);
                segment.extend(stag.to_be_bytes());
                segment.extend(u64::from(offset).to_be_bytes());
                segment.resize(segment.len() + usize::from(length % 2048), 0);
                peer.send_segment(&segment);
            }
            Step::Untagged { last, opcode, words, ref payload } => {
                let payload = payload.iter().map(|word| match *word {
                    Word::Zero => 0,
                    Word::Small(value) => value.into(),
                    Word::Any(value) => value,
                });
                let mut segment = control(false, last, opcode);
                let words = words.map(u32::from).into_iter().chain(payload);
                segment.extend(words.flat_map(u32::to_be_bytes));
                peer.send_segment(&segment);
            }
            Step::Post { kind, key, lengths, fence } => {
                stream.post(request(posted, kind, key, lengths, fence));
                posted += 1;
            }
            Step::PostReceive(length) => {
                let sges = [Sge { stag: PRIVATE, address: 0, length: length.into() }];
                host.receives.push(Receive { id: 0, sges: sges[..].into() });
            }
            Step::Frame(room) => {
                let up_to = outbox.end() + usize::from(room);
                stream.frame(
                    &mut outbox,
                    &mut host,
                    Limits { up_to, segment: 524, max_frame: 8384 },
                );
            }
            Step::Acknowledge => {
                stream.acknowledged(outbox.end(), &mut host);
                outbox.release(outbox.end());
                stream.trim();
            }
            Step::Timer => {
                stream.poll_timeout().into_iter().for_each(|at| stream.handle_timeout(at));
                stream.refuse_stalled();
            }
        }
        let mut rest = &peer.unread[..];
        loop {
            let taken = stream.receive(&rest[..cut.min(rest.len())], &mut host);
            rest = &rest[taken..];
            if rest.is_empty() || stream.is_stalled() {
                break;
            }
            assert!(taken > 0, "input is declined without a stall");
        }
        peer.unread = rest.to_vec();
    }
    stream.flush(&mut host);
    assert_eq!((host.completed, host.receives_open), (posted, 0), "something never completed");
    host.flushed = true;
    assert_eq!(stream.receive(&peer.unread, &mut host), peer.unread.len());
    stream.frame(&mut outbox, &mut host, Limits { up_to: Offset(0), segment: 524, max_frame: 524 });
});
