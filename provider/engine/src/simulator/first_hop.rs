//! A host's kernel and its two links, each with a gateway.

use std::collections::VecDeque;
use std::io;
use std::net::IpAddr;
use std::time::Duration;

use clock::Instant;
use fastrand::Rng;
use neigh::kernel::{Address, Alternative, Entry, Hop, IpNet, Kernel, Notice, Probe, Trust};
use neigh::{Flow, IfIndex, Interface, Mac, Mtu, Reason, Route};
use tcp_offload::Transmit;

/// How long a notice or a gateway's answer takes to reach the cache.
const LATENCY: Duration = Duration::from_micros(60);
/// How long a gateway sends to our old MAC, if nobody tells it, before it asks our kernel again.
const STALE_FOR: Duration = Duration::from_secs(1);

/// How a gateway fails.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Failure {
    Silent,
    /// It answers probes, but forwards nothing.
    Dropping,
}

/// Something that makes the Ethernet header or the MTU in use wrong.
#[derive(Clone, Copy, Debug)]
pub(super) enum Change {
    /// The route moves to the other link.
    Route,
    /// The gateway takes a new MAC, and tells the link.
    AnnouncedMac,
    /// It takes one, and our kernel learns of it.
    LearntMac,
    /// It takes one, and tells nobody.
    SilentMac,
    OwnMac,
    Mtu(Mtu),
    /// The table offers both gateways, and one fails: the routed one, or the other if the routed
    /// one has failed before. That one then recovers.
    GatewayFails(Failure),
    GatewayRecovers,
}

struct Link {
    interface: Interface,
    gateway: Hop,
    gateway_mac: Mac,
    /// The kernel's entry for the gateway, which nothing keeps fresh.
    entry: Option<Entry>,
    /// Where the gateway sends our frames.
    known_as: Mac,
    mac_changed_at: Instant,
}

pub(super) struct FirstHop {
    address: IpAddr,
    links: [Link; 2],
    routed: usize,
    /// The table offers the other gateway too. If not, that one carries no frames.
    standby: bool,
    /// The link whose gateway has failed.
    failed: Option<(IfIndex, Failure)>,
    /// The gateways neither forward nor answer.
    pub(super) dead: bool,
    /// The chance that a probe or its answer is lost.
    loss: f32,
    notices: VecDeque<(Instant, Notice)>,
    rng: Rng,
    pub(super) now: Instant,
}

impl FirstHop {
    pub(super) fn new(address: IpAddr, mtu: Mtu, loss: f32, mut rng: Rng, now: Instant) -> Self {
        let links = [1, 2].map(|number| {
            let (index, mac, gateway_mac) = (IfIndex(number), new_mac(&mut rng), new_mac(&mut rng));
            let gateway = match address {
                IpAddr::V4(_) => format!("203.0.113.{number}"),
                IpAddr::V6(_) => format!("fe80::{number}"),
            };
            Link {
                interface: Interface::ethernet(index, &format!("eth{number}"), mac, mtu),
                gateway: Hop { interface: index, address: gateway.parse().unwrap() },
                gateway_mac,
                entry: rng.bool().then_some(Entry { mac: gateway_mac, trust: Trust::Stale }),
                known_as: mac,
                mac_changed_at: now,
            }
        });
        let (standby, notices) = (rng.bool(), VecDeque::new());
        Self {
            address,
            links,
            routed: 0,
            standby,
            failed: None,
            dead: false,
            loss,
            notices,
            rng,
            now,
        }
    }

    pub(super) fn change(&mut self, change: Change) {
        let (mac, link) = (new_mac(&mut self.rng), &mut self.links[self.routed]);
        let notice = match change {
            Change::Route => {
                self.routed = 1 - self.routed;
                Notice::Route(IpNet::new(self.address, 0).unwrap().trunc())
            }
            Change::AnnouncedMac => {
                link.gateway_mac = mac;
                Notice::Announcement(link.gateway, mac)
            }
            Change::LearntMac => {
                (link.gateway_mac, link.entry) = (mac, Some(Entry { mac, trust: Trust::Stale }));
                Notice::Neighbour(link.gateway, link.entry)
            }
            Change::SilentMac => return link.gateway_mac = mac,
            Change::OwnMac => {
                (link.interface.mac, link.mac_changed_at) = (mac, self.now);
                Notice::Interface(link.interface.clone())
            }
            Change::Mtu(mtu) => {
                link.interface.mtu = mtu;
                Notice::Interface(link.interface.clone())
            }
            Change::GatewayFails(failure) => {
                let again = self.failed.is_some_and(|(index, _)| index == link.interface.index);
                let victim = &self.links[self.routed ^ usize::from(again)];
                self.failed = Some((victim.interface.index, failure));
                if std::mem::replace(&mut self.standby, true) {
                    return;
                }
                Notice::RoutesUnknown
            }
            Change::GatewayRecovers => return self.failed = None,
        };
        self.tell(notice);
    }

    pub(super) fn set_carrier(&mut self, up: bool) {
        for index in 0..self.links.len() {
            let interface = &mut self.links[index].interface;
            (interface.up, interface.carrier_ups) = (up, interface.carrier_ups + u32::from(up));
            let notice = Notice::Interface(interface.clone());
            self.tell(notice);
        }
    }

    fn tell(&mut self, notice: Notice) {
        self.notices.push_back((self.now + LATENCY, notice));
    }

    pub(super) fn next_notice(&self) -> Option<Instant> {
        self.notices.front().map(|&(at, _)| at)
    }

    pub(super) fn poll_notice(&mut self) -> Option<Notice> {
        self.notices.pop_front_if(|(at, _)| *at <= self.now).map(|(_, notice)| notice)
    }

    /// The links whose gateways carry frames, the routed one first.
    fn working(&self) -> impl Iterator<Item = &Link> {
        let offered =
            [self.routed, 1 - self.routed].into_iter().take(1 + usize::from(self.standby));
        let has_failed = |link: &Link| self.failed.is_some_and(|it| it.0 == link.interface.index);
        let links = offered.map(|index| &self.links[index]);
        links.filter(move |link| link.interface.up && !self.dead && !has_failed(link))
    }

    /// Whether a gateway passes on these frames, whose largest IP packet has this size.
    pub(super) fn forwards(&self, transmit: &Transmit, packet: Mtu) -> bool {
        self.working().any(|Link { interface, gateway_mac, .. }| {
            let addressed =
                transmit.header().starts_with([gateway_mac.0, interface.mac.0].as_flattened());
            addressed && transmit.interface == interface.index && packet <= interface.mtu
        })
    }

    /// The interface that a frame for us comes in on and the MAC that it comes from, if it comes.
    pub(super) fn delivers(&self) -> Option<(IfIndex, Mac)> {
        let Link { interface, gateway_mac, known_as, mac_changed_at, .. } =
            self.working().next()?;
        let is_known = *known_as == interface.mac || *mac_changed_at + STALE_FOR <= self.now;
        is_known.then_some((interface.index, *gateway_mac))
    }

    /// The link of `from`, if its gateway hears what we send there now. It learns our MAC by that.
    fn reach(&mut self, from: &Interface) -> Option<&Link> {
        let link = self.links.iter_mut().find(|link| link.interface.index == from.index)?;
        let silent = self.dead || self.failed == Some((from.index, Failure::Silent));
        (link.interface.up && !silent && self.rng.f32() >= self.loss).then(|| {
            link.known_as = from.mac;
            &*link
        })
    }
}

fn new_mac(rng: &mut Rng) -> Mac {
    let [a, b, c, d] = rng.u32(..).to_be_bytes();
    Mac([2, 0, a, b, c, d])
}

impl Kernel for FirstHop {
    fn interfaces(&mut self) -> io::Result<(Vec<Interface>, Vec<Address>)> {
        let interfaces = self.links.each_ref().map(|link| link.interface.clone());
        let on = |it: &Interface| Address { interface: it.index, net: self.address.into() };
        let addresses = interfaces.iter().map(on).collect();
        Ok((interfaces.into(), addresses))
    }

    fn route(&mut self, _: &Flow) -> Result<Route, Reason> {
        let Hop { interface, address } = self.links[self.routed].gateway;
        let (source, gateway) = (self.address, Some(address));
        Ok(Route { interface, source, gateway, mtu: None, local: false })
    }

    fn alternatives(&mut self, _: &Flow, routed: &Route) -> Vec<Alternative> {
        let Hop { interface, address } = self.links[1 - self.routed].gateway;
        let route = Route { interface, gateway: Some(address), ..*routed };
        self.standby.then_some(Alternative { route, metric: 0 }).into_iter().collect()
    }

    fn ports_matter(&mut self, _: &Flow) -> bool {
        false
    }

    fn neighbour(&mut self, hop: Hop) -> Option<Entry> {
        self.links.iter().find(|link| link.gateway == hop)?.entry
    }

    fn probe(&mut self, from: &Interface, _: IpAddr, target: IpAddr, at: Option<Mac>) -> Probe {
        if let Some(&Link { gateway, gateway_mac, .. }) = self.reach(from)
            && gateway.address == target
            && at.is_none_or(|at| at == gateway_mac)
        {
            self.tell(Notice::Answer(gateway, Some(gateway_mac)));
        }
        Probe::Own
    }

    fn announce(&mut self, from: &Interface, _: IpAddr) {
        self.reach(from);
    }

    fn accepts_redirects(&mut self, _: &Interface, _: IpAddr) -> bool {
        false
    }
}
