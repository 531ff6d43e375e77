//! Segments that match no connection: a SYN for a listener starts one, and those that were meant
//! for a uwarp are refused. The rest may belong to the kernel, or to a flow that it translates.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Weak};

use clock::Instant;
use neigh::{Flow, IfIndex, Mac};
use tcp_offload::port::Via;
use tcp_offload::{Config, Connection, Segment, reset_for};

use super::control::{Locked, scoped};
use super::dial::first_dst;
use super::link::{Holdings, Stage, Start};
use super::ports::{Lease, PortId, Reached};
use super::{Link, Network};
use crate::cm::Listener;
use crate::session::Session;
use crate::sync::Mutex;
use crate::{Endpoints, Result};

/// Connections that have not finished their TCP and MPA handshakes. Beyond this the oldest goes,
/// so a flood can displace a real client only by outrunning its round trip this many times over.
/// It leaves room for 10,000 real ones that connect at once and are slow to answer.
const MOST_STRANGERS: usize = 16384;

/// The unfinished handshakes, oldest first.
#[derive(Default)]
pub(super) struct Strangers {
    links: Mutex<BTreeMap<u64, Weak<Link>>>,
    issued: AtomicU64,
}

/// A place among the strangers, given up on drop.
pub(super) struct Ticket(&'static Strangers, u64);

impl Drop for Ticket {
    fn drop(&mut self) {
        self.0.links.lock().remove(&self.1);
    }
}

impl Network {
    /// Has `listener` take the connections to its lease, those that came early first.
    pub(crate) fn listen(&'static self, lease: &Lease, listener: Arc<Listener>) -> Result<()> {
        let _no_newer_frames = self.inlet.lock();
        let mut control = self.control();
        control.ports.listen(lease, listener)?;
        let early = std::mem::take(control.ports.early_syns(lease.port));
        drop(control);
        let now = Instant::now();
        for (syn, interface) in early.into_fresh(now) {
            if self.links.find(&syn.tuple).is_none_or(|old| old.link.gives_way(Some(&syn))) {
                self.handle_stray(&syn, interface, now);
            }
        }
        Ok(())
    }

    #[cold]
    pub(super) fn handle_stray(&'static self, segment: &Segment, interface: IfIndex, now: Instant) {
        if !segment.is_syn() && !self.secret.recognises(segment, now) {
            return;
        }
        let local = scoped(segment.tuple.local, interface);
        let mut control = self.control();
        let reached = control.ports.reached(local);
        // A host that routes sees frames to its own MAC for other hosts' addresses.
        if matches!(reached, Reached::NotOurs) || control.tracker.serves(local).is_err() {
            return;
        }
        // The kernel's rule too: only the loopback interface carries loopback addresses.
        let on_loopback = is_loopback(&control, interface);
        if !on_loopback && (local.ip().is_loopback() || segment.tuple.remote.ip().is_loopback()) {
            return;
        }
        if !self.device.settings.allows(segment.tuple.remote.ip()) {
            if segment.is_syn() {
                log::warn!("ignoring {}, which UWARP_ALLOW leaves out", segment.tuple.remote);
            }
            return;
        }
        match reached {
            Reached::Listener(listener, port) if segment.is_syn() => {
                self.admit(control, segment, interface, (listener, port), now);
            }
            Reached::Quiet(port)
                if segment.is_syn()
                    && control.ports.early_syns(port).keeps(segment, interface, now) => {}
            // On the loopback interface NAT has had its turn already.
            Reached::Closed
                if segment.is_syn() && !on_loopback && !control.unanswered.is_repeat(segment) => {}
            _ => {
                drop(control);
                self.refuse(segment, interface, on_loopback);
            }
        }
    }

    fn admit(
        &'static self,
        mut control: Locked,
        syn: &Segment,
        interface: IfIndex,
        (listener, port): (Arc<Listener>, PortId),
        now: Instant,
    ) {
        let (local, mut remote) =
            (scoped(syn.tuple.local, interface), scoped(syn.tuple.remote, interface));
        if let (std::net::SocketAddr::V6(local), std::net::SocketAddr::V6(remote)) =
            (local, &mut remote)
            && local.scope_id() != 0
        {
            remote.set_scope_id(local.scope_id());
        }
        let tos = listener.tos;
        let flow = Flow { remote, local: Some(local.ip()), local_port: local.port(), tos };
        let (tracked, path) = control.track(flow, now);
        let Ok(mut dst) = first_dst(&control, path, flow) else { return control.untrack(tracked) };
        if dst.next_hop_mac == Mac::default() && dst.interface == interface {
            // Whoever brought the SYN can most likely take the answer, until we know better.
            dst.next_hop_mac = syn.source_mac;
        }
        let tcp =
            Connection::accept(syn, &dst, &Config { tos, ..self.tcp.clone() }, &self.secret, now);
        let serial = self.strangers.issued.fetch_add(1, Ordering::Relaxed);
        let start = Start {
            session: Session::respond(tcp, now),
            endpoints: Endpoints { local: Some(local), remote: Some(remote) },
            stage: Stage::Stranger { listener, _ticket: Ticket(&self.strangers, serial) },
            holdings: Holdings { flow: tracked, port },
            dst,
            owner: None,
        };
        // Only the thread that reads frames can finish a handshake, and that is this one.
        let link = self.launch(control, start, now);
        let mut strangers = self.strangers.links.lock();
        strangers.insert(serial, Arc::downgrade(&link));
        let oldest = (strangers.len() > MOST_STRANGERS).then(|| strangers.pop_first()).flatten();
        drop(strangers);
        if let Some(oldest) = oldest.and_then(|(_, link)| link.upgrade()) {
            oldest.evict(now);
        }
    }

    fn refuse(&self, segment: &Segment, interface: IfIndex, on_loopback: bool) {
        let Some(reset) = reset_for(segment, interface) else { return };
        let _ = self.sender.send(&reset, &[], if on_loopback { Via::HostStack } else { Via::Link });
    }
}

fn is_loopback(control: &Locked, interface: IfIndex) -> bool {
    control
        .tracker
        .interface(interface)
        .is_some_and(|known| known.medium == neigh::Medium::Loopback)
}
