//! The network on the real host: its descriptors, its kernel and its background thread.

mod kernel;
#[allow(unsafe_code)]
mod last_thread;
mod resources;
mod retirement;
#[allow(unsafe_code)]
mod spawn;
mod thread;
mod udp;
#[allow(unsafe_code)]
mod uring;
mod waiter;

use std::io;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock};

use clock::Instant;
use control::Settings;
use descriptors::Tripwire;
use kernel::LinuxKernel;
use neigh::Tracker;
pub(super) use resources::Resources;
use tcp_offload::{Secret, port};

use super::network::{Network, Parts};
use crate::connection::Profile;
use crate::endpoint::{Endpoint, LINGER};
use crate::memory::Regions;
use crate::random::random;
use crate::sync::{Mutex, RwLock};
use crate::transport::PacketPort;

/// Held while the device or its network is being made, and across a fork.
pub(crate) static STARTING: Mutex<()> = Mutex::new(());

/// Opens the sockets and starts the background thread. Both last until the program exits or closes
/// the sockets, which sets `disowned`.
pub(super) fn start(
    settings: &Settings,
    regions: &Arc<RwLock<Regions>>,
    disowned: &Arc<AtomicBool>,
) -> io::Result<(Arc<Network>, Arc<Resources>)> {
    // Our own thread could read the environment just as the program changes it.
    LazyLock::force(&waiter::UNDER_VALGRIND);
    let tripwire = Tripwire::new()?;
    let thread = spawn::spawn(thread::run)?;
    let (port, reader) = PacketPort::open()?;
    let (port, tracker) = (Arc::new(port), Tracker::new()?);
    let resources = Resources::open(tripwire, Arc::clone(&port), &tracker, Arc::clone(disowned))?;
    let resources = Arc::new(resources);

    let host_key = port::host_key().map_or_else(random, Ok)?;
    let secret = Secret::new(random()?, Instant::now()).with_host_key(host_key);
    let kernel = Box::new(LinuxKernel::new(tracker, Arc::clone(&port)));
    let parts = Parts {
        platform: resources.clone(),
        port,
        reader,
        endpoint: Endpoint::new(kernel, settings.clone(), u16::from_ne_bytes(random()?)),
        profile: Profile::new(settings, secret, LINGER),
    };
    let network = Arc::new(Network::new(parts, settings.clone(), Arc::clone(regions)));
    let _received = thread.send(thread::Job::new(&network, &resources));
    Ok((network, resources))
}
