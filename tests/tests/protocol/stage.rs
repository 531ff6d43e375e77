//! Runs a script, which is both a verbs program on one host and its peer on another.
//!
//! One process plays both, so that a test reads from top to bottom. The peer's sockets are the
//! kernel's, and are made inside the other host.

use std::fs::File;
use std::net::{IpAddr, SocketAddr, TcpListener, TcpStream};
use std::os::fd::AsRawFd;
use std::{env, thread};

use anyhow::Context;
use uwarp_tests::{Process, Roles, Uwarp, uwarp};

use crate::prelude::*;

/// Names the namespace of the peer's host.
const PEER_HOST: &str = "TEST_PEER_HOST";

pub(crate) struct Stage {
    roles: Roles,
    uwarp: Uwarp,
    /// The program is on the client, and the peer on the server.
    pub(crate) net: Pair,
    /// Gives the server's namespace a path.
    _resident: Process,
}

impl Stage {
    /// Call it first, like [`Roles::new`].
    pub(crate) fn new(script: impl Fn() -> Result<()>) -> Result<Self> {
        let roles = Roles::new(&[("script", &script)]);
        let net = Pair::new()?;
        let resident = net.server.spawn("sleep infinity")?;
        let uwarp = uwarp().with(PEER_HOST, format!("/proc/{}/ns/net", resident.id()));
        Ok(Self { roles, uwarp: uwarp.with("UWARP_LOG", "warn"), net, _resident: resident })
    }

    pub(crate) fn with(self, setting: &str, value: &str) -> Self {
        Self { uwarp: self.uwarp.with(setting, value), ..self }
    }

    /// Returns uwarp's log.
    pub(crate) fn play(&self) -> Result<String> {
        let mut script = self.roles.spawn(&self.uwarp, &self.net.client, "script")?;
        script.succeed().map(|_| script.stderr())
    }
}

/// Plays a script with the default settings.
pub(crate) fn scripted(script: impl Fn() -> Result<()>) -> Result<()> {
    Stage::new(script)?.play().map(drop)
}

/// The addresses of a connection.
#[derive(Clone, Copy)]
pub(crate) struct Route {
    pub(crate) program: IpAddr,
    pub(crate) peer: IpAddr,
}

/// Between the two hosts.
pub(crate) const LAN: Route =
    Route { program: IpAddr::V4(Pair::CLIENT.v4), peer: IpAddr::V4(Pair::SERVER.v4) };

/// An established connection, before any FPDU.
pub(crate) struct Opened {
    pub(crate) end: End,
    pub(crate) peer: Peer,
    /// The request or reply that uwarp sent.
    pub(crate) hello: Hello,
    /// How the program heard of the peer's.
    pub(crate) event: Event,
}

impl Route {
    pub(crate) fn on_the_peers_host<T: Send>(
        self,
        work: impl FnOnce() -> Result<T> + Send,
    ) -> Result<T> {
        let enter = || {
            if self.peer != self.program {
                let host = File::open(env::var(PEER_HOST)?)?;
                check(ffi!(libc::setns(host.as_raw_fd(), libc::CLONE_NEWNET)))?;
            }
            work()
        };
        thread::scope(|scope| scope.spawn(enter).join()).expect("the thread does not panic")
    }

    /// Has the program listen, and the peer open a TCP connection to it.
    pub(crate) fn knock(self) -> Result<(Channel, Peer)> {
        let listening = Channel::new()?;
        let address = listening.listen((self.program, 0).into())?.local().context("no address")?;
        let connect = || Ok(TcpStream::connect_timeout(&address, PATIENCE)?);
        Ok((listening, Peer::new(self.on_the_peers_host(connect)?)?))
    }

    /// Has the peer listen, and the program start to connect to it.
    pub(crate) fn dial(self, private_data: &[u8]) -> Result<(End, Door)> {
        let (mut end, door) = (End::new(Setup::default())?, self.door()?);
        end.dial(door.0.local_addr()?, private_data)?;
        Ok((end, door))
    }

    /// Has the peer listen on any port.
    pub(crate) fn door(self) -> Result<Door> {
        self.on_the_peers_host(|| Ok(Door(TcpListener::bind(SocketAddr::new(self.peer, 0))?)))
    }

    /// The peer sends `request`, and the program accepts with `private_data`.
    pub(crate) fn accept(self, request: &Hello, private_data: &[u8]) -> Result<Opened> {
        let (mut end, (listening, mut peer)) = (End::new(Setup::default())?, self.knock()?);
        peer.put(&request.bytes(REQUEST))?;
        let event = end.answer(&listening, private_data)?;
        let hello = peer.hello(REPLY)?;
        peer.agree(request, &hello);
        Ok(Opened { end, peer, hello, event })
    }

    /// The program connects with `private_data`, and the peer sends `reply`.
    pub(crate) fn connect(self, reply: &Hello, private_data: &[u8]) -> Result<Opened> {
        let (end, door) = self.dial(private_data)?;
        let (peer, hello) = door.answer(reply)?;
        let event = end.events.expect(RDMA_CM_EVENT_ESTABLISHED)?;
        Ok(Opened { end, peer, hello, event })
    }
}

/// The peer's listener.
pub(crate) struct Door(pub(crate) TcpListener);

impl Door {
    /// Takes a connection and its request.
    pub(crate) fn open(&self) -> Result<(Peer, Hello)> {
        anyhow::ensure!(is_readable(self.0.as_raw_fd(), PATIENCE), "nobody connected");
        let mut peer = Peer::new(self.0.accept()?.0)?;
        let request = peer.hello(REQUEST)?;
        Ok((peer, request))
    }

    /// The same, and replies.
    pub(crate) fn answer(&self, reply: &Hello) -> Result<(Peer, Hello)> {
        let (mut peer, request) = self.open()?;
        peer.put(&reply.bytes(REPLY))?;
        peer.agree(reply, &request);
        Ok((peer, request))
    }
}

/// A connection on which the peer has sent `request`, and then a Write as its RTR.
pub(crate) fn running_with(request: &Hello) -> Result<(End, Peer)> {
    let Opened { end, mut peer, .. } = LAN.accept(request, &[])?;
    peer.send(&tagged(WRITE, NOWHERE, &[]))?;
    Ok((end, peer))
}

pub(crate) fn running() -> Result<(End, Peer)> {
    running_with(&Hello::usual())
}

/// Passes `length` bytes from the peer to the program, in Send number `msn`.
pub(crate) fn send_inward(end: &End, peer: &mut Peer, msn: u32, length: usize) -> Result<()> {
    let message = pattern(msn.into(), length);
    end.qp.receive(0, &[end.memory.sge(0..length)])?;
    peer.send(&send(msn, &message))?;
    assert_eq!(end.received.success()?.byte_len as usize, length);
    assert!(end.memory.read(0..length) == message);
    Ok(())
}

/// Passes `length` bytes from the program to the peer, in Send number `msn`.
pub(crate) fn send_outward(end: &End, peer: &mut Peer, msn: u32, length: usize) -> Result<()> {
    let message = pattern((!msn).into(), length);
    end.memory.write(0, &message);
    end.qp.post(Work::send(&[end.memory.sge(0..length)]))?;
    assert!(peer.collect(|offset| Untagged::new(SEND, msn).at(offset).with(&[]))? == message);
    end.sent.success().map(drop)
}

/// Passes the first Send each way, the peer's first.
pub(crate) fn converse(end: &End, peer: &mut Peer) -> Result<()> {
    send_inward(end, peer, 1, 1001)?;
    send_outward(end, peer, 1, 5001)
}
