//! Which frames the fanout group steers to a port whose hook is suspended.

use std::os::fd::AsFd;
use std::thread;

use clock::Instant;
use rustix::event::{EventfdFlags, eventfd};
use uwarp_tcp_offload::Tuple;
use uwarp_tcp_offload::port::{self, Census, Forwarder, Receiver, Sender};

use super::network::{PATIENCE, isolated};
use super::port::{Bench, to_port};
use crate::common::{ms, v4, v6};
use crate::forge;
use crate::frames::icmp;

const MAPPER: u16 = 3935;

fn suspended() -> usize {
    std::fs::read_to_string("/proc/net/packet").unwrap().matches(" 88b5 ").count()
}

fn await_suspended(count: usize) {
    let start = Instant::now();
    while suspended() != count {
        assert!(start.elapsed() < PATIENCE, "{count} rings were not suspended");
        thread::sleep(ms(10));
    }
}

/// A port mapper's message of this kind, about a listener on `port`.
fn mapper_message(mut tuple: Tuple, kind: u8, port: u16) -> Vec<u8> {
    tuple.local.set_port(MAPPER);
    forge::udp(tuple, &[[kind << 4, 0], [0, 0], port.to_be_bytes(), [0, 0]].concat())
}

#[test]
fn a_member_gets_each_kind_of_frame_that_names_its_port() {
    isolated(|| {
        let crowd: Vec<_> = (0..8).map(|_| port::open(1).unwrap()).collect();
        let (census, wake) = (Census::open().unwrap(), eventfd(0, EventfdFlags::empty()).unwrap());
        let (end, _stop) = std::io::pipe().unwrap();
        let forward = |receiver: &Receiver, sender: &Sender| {
            let ring = receiver.lookout();
            let forwarder = Forwarder::new((sender, &ring), &census, wake.as_fd(), end.as_fd());
            // SAFETY: the thread does nothing else.
            thread::spawn(|| unsafe { forwarder.unwrap().run() })
        };
        // The first member gets what is steered to nobody, so ours must be the second.
        forward(&crowd[0].0, &crowd[0].1);
        await_suspended(1);
        let mut bench = Bench::new();
        bench.host.sender.admit_udp(MAPPER).unwrap();
        bench.allow([4000]);
        forward(&bench.host.receiver, &bench.host.sender);
        await_suspended(2);

        let about = |mut tuple: Tuple, port| {
            tuple.local.set_port(port);
            tuple
        };
        let kinds: [&dyn Fn(u16) -> Vec<u8>; 7] = [
            &|port| to_port(v4(), port),
            &|port| to_port(v6(), port),
            &|port| forge::with_hop_by_hop(&to_port(v6(), port), &[0; 22]),
            &|port| icmp(about(v4(), port), "192.0.2.2", &[3, 0, 0, 0, 0, 0, 0, 0]),
            &|port| icmp(about(v6(), port), "2001:db8::2", &[2, 0, 0, 0, 0, 0, 0, 0]),
            &|port| mapper_message(v4(), 0, port),
            &|port| mapper_message(v6(), 0, port),
        ];
        for (index, frame) in kinds.iter().enumerate() {
            assert_eq!(
                [4000, 4001].map(|port| bench.passes(&frame(port))),
                [true, false],
                "{index}"
            );
        }
        // The ring would have taken it, so its hook has been suspended all along.
        assert!(!bench.passes(&mapper_message(v4(), 1, 4000)));

        bench.allow([4000, 4001]);
        assert_eq!(suspended(), 1, "a port that is not steered needs the hook at once");
    });
}
