//! Redirects and too-big messages that must change nothing, beside true ones that must.

use std::net::IpAddr;

use anyhow::{Context, bail, ensure};
use pnet::datalink::{self, Channel, DataLinkReceiver, DataLinkSender};
use pnet::packet::ethernet::{EtherTypes, EthernetPacket, MutableEthernetPacket};
use pnet::packet::ip::IpNextHeaderProtocols::{Icmp, Icmpv6, Tcp};
use pnet::packet::ipv4::{self, Ipv4Packet, MutableIpv4Packet};
use pnet::packet::ipv6::{Ipv6Packet, MutableIpv6Packet};
use pnet::packet::{Packet, icmp, icmpv6};
use uwarp_tests::changes::table::{HEED_REDIRECTS, NOTHING};
use uwarp_tests::changes::{Change, Programs, Scene, Trial};
use uwarp_tests::*;

/// An IP header, and the ports and sequence number after it.
#[derive(Clone)]
struct Quote(Vec<u8>);

impl Quote {
    /// The quote with one of the source, destination, ports and sequence number wrong, in turn.
    fn spoilt(&self) -> [Self; 5] {
        let tcp = self.0.len() - 8;
        let source_end = if tcp == 20 { 15 } else { 23 };
        [source_end, tcp - 1, tcp + 1, tcp + 3, tcp + 4].map(|at| {
            let mut quote = self.clone();
            quote.0[at] ^= 0x40;
            quote
        })
    }
}

/// Sits on the old router's link to the subject.
struct Forger {
    sender: Box<dyn DataLinkSender>,
    receiver: Box<dyn DataLinkReceiver>,
    gateway: IpAddr,
    other: IpAddr,
}

impl Forger {
    fn new(scene: &Scene) -> Result<Self> {
        let channel = scene.net.routers[0].enter(|| {
            let link = datalink::interfaces().into_iter().find(|link| link.name == "eth0");
            let config =
                datalink::Config { read_timeout: Some(client::A_WHILE), ..Default::default() };
            Ok(datalink::channel(&link.context("no eth0")?, config)?)
        })?;
        let Channel::Ethernet(sender, receiver) = channel else { bail!("not Ethernet") };
        let gateway = scene.expand("$OLD_ON_LINK").parse()?;
        Ok(Self { sender, receiver, gateway, other: scene.expand("$NEW_ON_LINK").parse()? })
    }

    /// Waits for a segment from the subject, but not for long: a redirect may have led it away.
    fn overhear(&mut self) -> Result<Option<Quote>> {
        loop {
            let frame = match self.receiver.next() {
                Err(error) if error.kind() == std::io::ErrorKind::TimedOut => return Ok(None),
                frame => EthernetPacket::new(frame?).context("a runt")?,
            };
            let ip = frame.payload();
            let header = match frame.get_ethertype() {
                EtherTypes::Ipv4 => {
                    Ipv4Packet::new(ip).map(|ip| (ip.get_next_level_protocol(), 20))
                }
                EtherTypes::Ipv6 => Ipv6Packet::new(ip).map(|ip| (ip.get_next_header(), 40)),
                _ => None,
            };
            if let Some((_, length)) = header.filter(|(protocol, _)| *protocol == Tcp) {
                return Ok(Some(Quote(ip[..length + 8].to_vec())));
            }
        }
    }

    fn too_big(&mut self, mtu: u32, quote: &Quote) -> Result<()> {
        let kind = if self.gateway.is_ipv4() { [3, 4, 0, 0] } else { [2, 0, 0, 0] };
        self.send(self.gateway, [&kind[..], &mtu.to_be_bytes(), &quote.0].concat())
    }

    /// Says, in the name of `from`, that the other router is the better one.
    fn redirect(&mut self, from: IpAddr, quote: &Quote) -> Result<()> {
        let head = match self.other {
            IpAddr::V4(better) => [[5, 1, 0, 0], better.octets()].concat(),
            IpAddr::V6(better) => {
                let (kind, option) = ([137, 0, 0, 0, 0, 0, 0, 0], [4, 7, 0, 0, 0, 0, 0, 0]);
                [&kind[..], &better.octets(), &Routed::SERVER.v6.octets(), &option].concat()
            }
        };
        self.send(from, [&head[..], &quote.0].concat())
    }

    fn send(&mut self, from: IpAddr, message: Vec<u8>) -> Result<()> {
        let mut frame = vec![0; 14];
        let mut ethernet = MutableEthernetPacket::new(&mut frame).context("room")?;
        ethernet.set_destination(Routed::CLIENT.mac.0.into());
        ethernet.set_source(Routed::CLIENT_GATEWAYS[0].mac.0.into());
        ethernet.set_ethertype(if from.is_ipv4() { EtherTypes::Ipv4 } else { EtherTypes::Ipv6 });
        frame.extend(packet(from, message).context("room")?);
        Ok(self.sender.send_to(&frame, None).context("room")??)
    }
}

fn packet(from: IpAddr, mut message: Vec<u8>) -> Option<Vec<u8>> {
    let mut header = vec![0; if from.is_ipv4() { 20 } else { 40 }];
    let checksum = match from {
        IpAddr::V4(from) => {
            let mut ip = MutableIpv4Packet::new(&mut header)?;
            ip.set_version(4);
            ip.set_header_length(5);
            ip.set_total_length(20 + message.len() as u16);
            ip.set_ttl(64);
            ip.set_next_level_protocol(Icmp);
            ip.set_source(from);
            ip.set_destination(Routed::CLIENT.v4);
            ip.set_checksum(ipv4::checksum(&ip.to_immutable()));
            icmp::checksum(&icmp::IcmpPacket::new(&message)?)
        }
        IpAddr::V6(from) => {
            let mut ip = MutableIpv6Packet::new(&mut header)?;
            ip.set_version(6);
            ip.set_payload_length(message.len() as u16);
            ip.set_hop_limit(255);
            ip.set_next_header(Icmpv6);
            ip.set_source(from);
            ip.set_destination(Routed::CLIENT.v6);
            icmpv6::checksum(&icmpv6::Icmpv6Packet::new(&message)?, &from, &Routed::CLIENT.v6)
        }
    };
    message[2..4].copy_from_slice(&checksum.to_be_bytes());
    Some([header, message].concat())
}

#[test]
fn only_messages_that_match_the_flow_and_the_gateway_change_the_path() -> Result<()> {
    let programs = Programs::of_this_test()?;
    let change = Change { set_up: &[HEED_REDIRECTS], ..NOTHING };
    for (family, side) in change.variants() {
        let Trial { traffic, mut scene, .. } = Trial::start(&change, &programs, family, side)?;
        let path = |scene: &Scene| scene.connection()?.path.context("no path");
        // With no replies the window stands still, so that a quote stays true.
        scene.play(&["new route add blackhole $OWN"])?;
        let mut forger = Forger::new(&scene)?;
        let (gateway, other) = (forger.gateway, forger.other);

        // The true message comes last, so its effect shows that the others have been read.
        wait_until("the true too-big message to count", || {
            let Some(quote) = forger.overhear()? else { return Ok(false) };
            for wrong in quote.spoilt() {
                forger.too_big(1300, &wrong)?;
                forger.redirect(gateway, &wrong)?;
            }
            forger.redirect(scene.expand("$SPARE_GATEWAY").parse()?, &quote)?;
            forger.redirect(other, &quote)?;
            forger.too_big(1400, &quote)?;
            Ok(path(&scene)?.mtu < 1500)
        })?;
        scene.play(&["new route del blackhole $OWN"])?;
        traffic.flows()?;
        let kept = path(&scene)?;
        ensure!((kept.next_hop, kept.mtu) == (gateway, 1400), "{family:?}, {side:?}: {kept:?}");

        scene.play(&["new route add blackhole $OWN"])?;
        let mut forger = Forger::new(&scene)?;
        wait_until("the true redirect to count", || {
            if let Some(quote) = forger.overhear()? {
                forger.redirect(gateway, &quote)?;
            }
            Ok(scene.connection()?.path.is_some_and(|path| path.next_hop == other))
        })?;
    }
    Ok(())
}
