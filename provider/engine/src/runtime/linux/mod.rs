//! The network on the real host: its descriptors, its kernel and its background thread.

mod backoff;
mod diversion;
#[allow(unsafe_code)]
mod epoll;
#[allow(unsafe_code)]
mod fanout;
mod kernel;
#[allow(unsafe_code)]
mod last_thread;
mod reservation;
mod resources;
mod retirement;
mod sockets;
#[allow(unsafe_code)]
mod spawn;
#[allow(unsafe_code)]
mod stream;
mod thread;
mod udp;
#[allow(unsafe_code)]
mod uring;
mod waiter;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use clock::Instant;
use control::{Fallback, Settings, Transport};
use descriptors::Tripwire;
use epoll::Epoll;
use kernel::LinuxKernel;
use neigh::Tracker;
pub(super) use resources::Resources;
use sockets::{HostSockets, Sets, Share};
use tcp_offload::{Secret, port};

use super::inventory::Inventory;
use super::network::{Network, Parts};
use crate::connection::Profile;
use crate::endpoint::{Endpoint, LINGER};
use crate::memory::Regions;
use crate::random::random;
use crate::sync::{Mutex, RwLock};
use crate::transport::{FrameReader, NoFrames, PacketPort};

/// Held while the device or its network is being made, and across a fork.
pub(crate) static STARTING: Mutex<()> = Mutex::new(());

/// Opens the sockets and starts the background thread. Both last until the program exits or closes
/// the sockets, which sets `disowned`.
pub(super) fn start(
    settings: &Settings,
    (regions, inventory): (&Arc<RwLock<Regions>>, &Arc<Inventory>),
    disowned: &Arc<AtomicBool>,
) -> io::Result<(Arc<Network>, Arc<Resources>)> {
    // Our own thread could read the environment just as the program changes it.
    LazyLock::force(&waiter::UNDER_VALGRIND);
    let tripwire = Tripwire::new()?;
    let thread = spawn::spawn(thread::run)?;
    let (share, frames) = choose_transport(settings.transport)?;
    let (port, reader) = frames.map(|(port, reader)| (Arc::new(port), reader)).unzip();
    let tracker = Tracker::new()?;
    let sets = Sets { data: Arc::new(Epoll::new()?), listeners: Arc::new(Epoll::new()?) };
    // The forwarder closes all descriptors but its own, which valgrind's would not survive.
    let may_share = port.is_some() && settings.fanout && !*waiter::UNDER_VALGRIND;
    let census = may_share.then(port::Census::open).and_then(Result::ok);
    let sources = (port.clone(), census, sets.clone());
    let resources = Resources::open(tripwire, sources, &tracker, Arc::clone(disowned))?;
    let resources = Arc::new(resources);

    let host_key = port::host_key().map_or_else(random, Ok)?;
    let secret = Secret::new(random()?, Instant::now()).with_host_key(host_key);
    let host = HostSockets::new(tracker, share, sets.clone(), settings.timeout);
    let kernel = Box::new(LinuxKernel::new(host, port.clone()));
    let parts = Parts {
        platform: resources.clone(),
        port: port.map_or_else(|| Arc::new(NoFrames) as _, |port| port as _),
        reader: reader.unwrap_or_else(|| Box::new(NoFrames)),
        sockets: Some(sets.data),
        endpoint: Endpoint::new(kernel, settings.clone(), u16::from_ne_bytes(random()?)),
        profile: Profile::new(settings, secret, LINGER),
    };
    let network = Arc::new(Network::new(parts, settings.clone(), Arc::clone(regions)));
    let _received = thread.send(thread::Job::new(&network, &resources, Arc::clone(inventory)));
    Ok((network, resources))
}

type Frames = (PacketPort, Box<dyn FrameReader>);

/// Says which connections go to kernel sockets, and opens the packet socket for any others.
fn choose_transport(wanted: Option<Transport>) -> io::Result<(Share, Option<Frames>)> {
    if wanted == Some(Transport::Own) {
        return Ok((Share::None, Some(PacketPort::open()?)));
    }
    let reason = match Fallback::of_process(wanted).map_or_else(|| Ok(PacketPort::open()), Err) {
        Ok(Ok(frames)) => return Ok((Share::AsNeeded, Some(frames))),
        Ok(Err(error)) => {
            log::warn!("cannot open a packet socket: {error}");
            Fallback::NoPacketSocket
        }
        Err(reason) => reason,
    };
    log::info!("all connections use kernel sockets, since {reason}");
    Ok((Share::All(reason), None))
}
