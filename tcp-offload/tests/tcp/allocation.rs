//! A connection that loses nothing allocates nothing.

use clock::Instant;
use uwarp_tcp_offload::{Checksum, Config, Flags, SeqNumber};

use crate::common::{pattern, segment, v4};
use crate::forge::Tcp;
use crate::frames::accepted;

#[test]
fn steady_traffic_allocates_nothing() {
    let now = Instant::now();
    let (mut end, first) = accepted(v4(), &Config::default(), now);
    let frame = Tcp { flags: Flags::ACK, window: 60_000, ..Tcp::default() }.frame(v4());
    let mut exchange = |len: u64| {
        end.source.end += len;
        while end.tcp.poll_transmit(now, &end.source).is_some() {}
        let mut reply = segment(&frame, Checksum::Verify);
        reply.seq = SeqNumber(end.sink.read as u32 + 1);
        reply.ack = SeqNumber(first.wrapping_add(end.source.end as u32));
        reply.payload = pattern(end.sink.read..end.source.end);
        end.receive(&reply, now);
        assert_eq!((end.tcp.acknowledged().0, end.sink.read), (end.source.end, end.source.end));
    };
    exchange(1);
    let usage = allocation_counter::measure(|| (1..1000).for_each(|round| exchange(round * 10)));
    assert_eq!(usage.count_total, 0);
}
