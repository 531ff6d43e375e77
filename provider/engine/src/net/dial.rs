//! Starts a connection from this end.

use std::net::SocketAddr;
use std::sync::Arc;

use clock::Instant;
use iwarp::{Offer, Revision};
use neigh::{Dst, Flow, Path, Reason};
use tcp_offload::{Config, Connection, Tuple};

use super::control::{Locked, refusal};
use super::link::{Holdings, Stage, Start};
use super::ports::PortId;
use super::{Link, Network};
use crate::queues::Queues;
use crate::session::Session;
use crate::{CmObserver, Endpoints, Error, Parameters, Result};

impl Network {
    /// Sends the SYN of `flow`, whose local address and `port` are bound.
    pub(crate) fn connect(
        &'static self,
        flow: Flow,
        port: PortId,
        parameters: &Parameters,
        queues: Arc<Queues>,
        observer: Arc<dyn CmObserver>,
    ) -> Result<Arc<Link>> {
        let source = flow.local.ok_or(Error::Invalid("the id has no source address"))?;
        let local = SocketAddr::new(source, flow.local_port);
        let tuple = Tuple::new(local, flow.remote);
        let offer = Offer {
            revision: Revision::Two,
            policy: self.policy(),
            ird: parameters.responder_resources.into(),
            ord: parameters.initiator_depth.into(),
            private_data: parameters.private_data.clone(),
        };

        let now = Instant::now();
        let mut control = self.control();
        if tuple.local == tuple.remote {
            // The port that we picked is the one asked for, so nobody listens on it.
            return Err(Error::os(libc::ECONNREFUSED));
        }
        if self.links.find(&tuple).is_some_and(|old| !old.link.gives_way(None)) {
            return Err(Error::os(libc::EADDRNOTAVAIL));
        }
        let (tracked, path) = control.track(flow, now);
        let start = first_dst(&control, path, flow).and_then(|dst| {
            let session = Session::initiate(self.dial(tuple, &dst, flow.tos, now), offer, now);
            Ok(Start {
                session: session.map_err(|_| Error::Invalid("too much private data"))?,
                stage: Stage::Dialing { tos: flow.tos },
                endpoints: Endpoints { local: Some(local), remote: Some(flow.remote) },
                holdings: Holdings { flow: tracked, port },
                dst,
                owner: Some((queues, observer)),
            })
        });
        let start = start.inspect_err(|_| control.untrack(tracked))?;
        Ok(self.launch(control, start, now))
    }

    pub(super) fn dial(&self, tuple: Tuple, dst: &Dst, tos: u8, now: Instant) -> Connection {
        Connection::connect(tuple, dst, &Config { tos, ..self.tcp.clone() }, &self.secret, now)
    }

    /// Makes a link known to segments and path changes, and sends its first frame.
    pub(super) fn launch(
        &'static self,
        mut control: Locked,
        start: Start,
        now: Instant,
    ) -> Arc<Link> {
        let Holdings { flow, port } = start.holdings;
        let link = Link::new(self, start);
        control.ports.add_link(port);
        control.follow(flow, Arc::<Link>::downgrade(&link));
        self.links.insert(&link);
        drop(control);
        link.flush(now);
        link
    }
}

/// The dst to start with. While the next hop has yet to answer it has no MAC, so the first frame
/// goes nowhere, and is sent again when the answer comes.
pub(super) fn first_dst(control: &Locked, path: Path, flow: Flow) -> Result<Dst> {
    match path {
        Path::Ready(dst) => Ok(dst),
        Path::Resolving { interface, source, next_hop } => {
            let known = control.tracker.interface(interface);
            let known = known.ok_or_else(|| refusal(flow.remote, Reason::LinkDown))?;
            let (source_mac, next_hop_mac) = (known.mac, neigh::Mac::default());
            Ok(Dst {
                interface,
                source,
                next_hop,
                source_mac,
                next_hop_mac,
                mtu: known.mtu,
                local: false,
            })
        }
        Path::Broken(reason) => Err(refusal(flow.remote, reason)),
    }
}
