//! Which arriving packets go to the kernel's TCP and UDP, in a process that reads frames too.
//!
//! The same rules make a socket filter and tell the frame reader what to leave, so exactly one of
//! the two takes each packet.

use std::net::IpAddr;

use control::Fallback;
use libc::{BPF_ABS, BPF_ALU, BPF_AND, BPF_JEQ, BPF_JMP, BPF_LD, BPF_RET, BPF_W};
use neigh::kernel::IpNet;
use neigh::{IfIndex, Medium, Selector, Tracker};
use socket2::SockFilter;
use tcp_offload::Tuple;

/// A filter's size is limited. With more rules than this, everything is diverted.
const MOST_RULES: usize = 48;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Rule {
    Everything,
    Between(Selector),
    To(IpAddr),
    On(IfIndex),
}

/// A word of the packet or of its metadata that must have a value.
struct Test {
    offset: i32,
    mask: u32,
    value: u32,
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub(super) struct Diversion(Vec<(Rule, Fallback)>);

impl Diversion {
    pub(super) fn of_everything(reason: Fallback) -> Self {
        Self(vec![(Rule::Everything, reason)])
    }

    /// Takes in what IPsec covers, what comes through or to an interface that is not plain
    /// Ethernet, and what comes from `peers`.
    pub(super) fn of_host(tracker: &mut Tracker, peers: impl Iterator<Item = Selector>) -> Self {
        let policies = tracker.ipsec_selectors().unwrap_or_default().iter();
        let mut rules: Vec<_> = policies.map(|&it| (Rule::Between(it), Fallback::Ipsec)).collect();
        let others = || tracker.interfaces().filter(|it| it.medium == Medium::Other);
        // Our own TCP serves an address that is on an Ethernet interface too, or is link-local there.
        let is_foreign = |&ip: &IpAddr| {
            tracker.interfaces().all(|it| {
                it.medium == Medium::Other || tracker.addresses_on(it.index).all(|own| own != ip)
            })
        };
        let addresses = others().flat_map(|it| tracker.addresses_on(it.index)).filter(is_foreign);
        let interfaces = others().filter(|it| it.up).map(|it| Rule::On(it.index));
        let paths = peers.map(Rule::Between).chain(addresses.map(Rule::To)).chain(interfaces);
        rules.extend(paths.map(|rule| (rule, Fallback::Path)));
        match rules.get(MOST_RULES) {
            Some(&(_, reason)) => Self::of_everything(reason),
            None => Self(rules),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Why such a packet is diverted, if it is.
    pub(super) fn reason(&self, tuple: Tuple, interface: Option<IfIndex>) -> Option<Fallback> {
        let (local, remote) = (tuple.local.ip(), tuple.remote.ip());
        let found = self.0.iter().find(|(rule, _)| match *rule {
            Rule::Everything => true,
            Rule::Between(selector) => selector.covers(local, remote),
            Rule::To(address) => address == local,
            Rule::On(index) => Some(index) == interface,
        });
        found.map(|&(_, reason)| reason)
    }

    /// The classic BPF program that passes the diverted packets.
    pub(super) fn filter(&self) -> Vec<SockFilter> {
        const PER_TEST: usize = 3;
        let statement = |code: u32, value| SockFilter::new(code as u16, 0, 0, value);
        let mut program = Vec::new();
        for tests in self.0.iter().map(|(rule, _)| rule.tests()) {
            for (done, test) in tests.iter().enumerate() {
                let to_next_rule = ((tests.len() - done - 1) * PER_TEST + 1) as u8;
                program.extend([
                    statement(BPF_LD | BPF_W | BPF_ABS, test.offset.cast_unsigned()),
                    statement(BPF_ALU | BPF_AND, test.mask),
                    SockFilter::new((BPF_JMP | BPF_JEQ) as u16, 0, to_next_rule, test.value),
                ]);
            }
            program.push(statement(BPF_RET, u32::MAX));
        }
        program.push(statement(BPF_RET, 0));
        program
    }
}

impl Rule {
    fn tests(self) -> Vec<Test> {
        let (local, remote) = match self {
            Self::Everything => return Vec::new(),
            Self::On(IfIndex(value)) => {
                let offset = libc::SKF_AD_OFF + libc::SKF_AD_IFINDEX;
                return vec![Test { offset, mask: u32::MAX, value }];
            }
            Self::To(address) => (IpNet::from(address), None),
            Self::Between(Selector { local, remote }) => (local, Some(remote)),
        };
        // The IP header's version, and the places of its two addresses.
        let (version, source, destination) =
            if local.addr().is_ipv4() { (4, 12, 16) } else { (6, 8, 24) };
        let mut tests =
            vec![Test { offset: libc::SKF_NET_OFF, mask: 0xf << 28, value: version << 28 }];
        tests.extend(prefix_tests(local, destination));
        tests.extend(remote.into_iter().flat_map(|remote| prefix_tests(remote, source)));
        tests
    }
}

fn prefix_tests(net: IpNet, place: i32) -> impl Iterator<Item = Test> {
    let words = |address| match address {
        IpAddr::V4(v4) => vec![v4.to_bits()],
        IpAddr::V6(v6) => [96, 64, 32, 0].map(|shift| (v6.to_bits() >> shift) as u32).into(),
    };
    let offsets = (libc::SKF_NET_OFF + place..).step_by(4);
    (offsets.zip(words(net.netmask())).zip(words(net.network())))
        .map(|((offset, mask), value)| Test { offset, mask, value })
        .filter(|test| test.mask != 0)
}
