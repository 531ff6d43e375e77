//! No frame and no series of segments makes the TCP panic, spin or outgrow its budget.

use std::time::Duration;

use clock::Instant;
use neigh::{Dst, Mtu};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::{Index, select};
use uwarp_tcp_offload::{Budget, Checksum, Config, Flags, SackBlock, SeqNumber, Timestamps, parse};

use crate::common::{dst, pattern, segment, v4, v6};
use crate::forge::Tcp;
use crate::frames::{accepted, icmp, redirect_v6};

#[derive(Clone, Debug)]
enum Step {
    /// Numbers are relative to what the connection expects.
    Segment {
        seq: i32,
        ack: i32,
        len: u64,
        flags: u8,
        window: u16,
        sack: Vec<(i32, i32)>,
        echo: Option<i32>,
    },
    Write(u64),
    Read(u64),
    Wait(Duration),
    Reroute(u32),
    Close,
}

fn step() -> impl Strategy<Value = Step> {
    let near = || prop_oneof![4 => Just(0), 2 => -3..4, 4 => -2000..16_000, 1 => any::<i32>()];
    let flags = prop_oneof![30 => Just(0x10), 2 => Just(0x50), 1 => Just(0x11), 1 => any::<u8>()];
    let window = prop_oneof![Just(60_000), 0..4u16, any::<u16>()];
    let len = prop_oneof![Just(0), 0..5u64, 0..9000u64];
    let fields =
        (near(), near(), len, flags, window, vec((near(), near()), 0..4), prop::option::of(near()));
    prop_oneof![
        20 => fields.prop_map(|(seq, ack, len, flags, window, sack, echo)| Step::Segment { seq, ack, len, flags, window, sack, echo }),
        6 => (0..30_000u64).prop_map(Step::Write),
        3 => (0..9000u64).prop_map(Step::Read),
        8 => select(vec![0, 1, 30, 200, 4000]).prop_map(|millis| Step::Wait(Duration::from_millis(millis))),
        1 => (0..10_000u32).prop_map(Step::Reroute),
        1 => Just(Step::Close),
    ]
}

fn samples() -> Vec<Vec<u8>> {
    let options = vec![1, 1, 8, 10, 0, 0, 0, 1, 0, 0, 0, 2, 5, 10, 0, 0, 0, 1, 0, 0, 0, 2];
    let tcp = Tcp { options, payload: b"data", ..Tcp::default() };
    vec![
        tcp.frame(v4()),
        tcp.frame(v6()),
        icmp(v4(), "192.0.2.9", &[3, 4, 0, 0, 0, 0, 5, 0]),
        icmp(v6(), "2001:db8::9", &[2, 0, 0, 0, 0, 0, 5, 0]),
        redirect_v6("fe80::1", "fe80::2", "2001:db8::2"),
    ]
}

proptest! {
    #[test]
    fn a_damaged_frame_never_panics(
        mut frame in select(samples()),
        damage in vec((any::<Index>(), any::<u8>()), 0..6),
    ) {
        for (index, byte) in damage {
            *index.get_mut(&mut frame) = byte;
        }
        for len in 0..=frame.len() {
            let verified = parse(&frame[..len], Checksum::Verify).is_ok();
            prop_assert!(parse(&frame[..len], Checksum::Trusted).is_ok() || !verified);
        }
    }

    #[test]
    fn a_senseless_peer_breaks_nothing(steps in vec(step(), 0..150), budget in 0..40_000usize) {
        let config = Config { receive_window: 20_000, budget: Budget::new(budget), ..Config::default() };
        run(&steps, &config, budget);
        prop_assert_eq!(config.budget.available(), budget);
    }
}

fn run(steps: &[Step], config: &Config, budget: usize) {
    let mut now = Instant::now();
    let (mut end, first) = accepted(v4(), config, now);
    let blank = Tcp::default().frame(v4());
    let (mut closed, mut clock) = (false, 0u32);
    end.sink.limit = 5000;
    for step in steps {
        let info = end.tcp.info();
        match *step {
            Step::Segment { seq, ack, len, flags, window, ref sack, echo } => {
                let ours = |at| {
                    SeqNumber(
                        first.wrapping_add(info.bytes_acknowledged as u32).wrapping_add_signed(at),
                    )
                };
                let start = info.bytes_received.saturating_add_signed(seq.into());
                let mut segment = segment(&blank, Checksum::Verify);
                (segment.seq, segment.ack) = (SeqNumber(start as u32 + 1), ours(ack));
                (segment.flags, segment.window) = (Flags::from_bits_retain(flags), window);
                segment.payload = pattern(start..start + len);
                for (slot, &(start, end)) in segment.options.sack.iter_mut().zip(sack) {
                    *slot = Some(SackBlock { start: ours(start), end: ours(end) });
                }
                segment.options.timestamps =
                    echo.map(|age| Timestamps { value: 1, echo: clock.wrapping_sub(age as u32) });
                end.receive(&segment, now);
            }
            Step::Write(len) if !closed => end.source.end += len,
            Step::Write(_) => {}
            Step::Read(len) => {
                end.sink.limit += len;
                end.tcp.resume(&mut end.sink);
            }
            Step::Wait(time) => now += time,
            Step::Reroute(mtu) => end.tcp.set_dst(&Dst { mtu: Mtu(mtu), ..dst(v4()) }, now),
            Step::Close => {
                closed = true;
                end.tcp.close();
            }
        }
        for transmit in end.poll(now) {
            let live = end.tcp.acknowledged()..=end.tcp.sent();
            assert!(transmit.payload.is_empty() || live.contains(&transmit.payload.start));
            assert!(transmit.payload.end <= end.tcp.sent());
            let frame = [transmit.header(), crate::common::payload(&transmit)].concat();
            clock = segment(&frame, Checksum::Trusted)
                .options
                .timestamps
                .map_or(clock, |stamps| stamps.value);
        }
        assert_eq!(end.tcp.info().bytes_held + config.budget.available(), budget);
    }
}
