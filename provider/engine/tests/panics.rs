//! A panic in the middle of a connection's work fails that connection, and no other.
//!
//! An observer is called with the connection locked, so one that panics stands in for a bug.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use lab::{Host, PATIENCE, wait_until};
use uwarp_engine::*;

/// Passes on what a CM id hears.
#[derive(Clone)]
struct Relay {
    events: Sender<CmEvent>,
    requests: Sender<(CmId, Receiver<CmEvent>)>,
}

impl CmObserver for Relay {
    fn notify(&self, event: CmEvent) {
        let _ = self.events.send(event);
    }

    fn request(&self, id: CmId, _: Parameters) -> Option<Arc<dyn CmObserver>> {
        let (events, heard) = channel();
        self.requests.send((id, heard)).ok()?;
        Some(Arc::new(Self { events, ..self.clone() }))
    }
}

/// Panics when an armed completion queue gets an entry, and passes on the other events.
struct Faulty(Sender<Event>);

impl Observer for Faulty {
    fn notify(&self, event: Event) {
        assert_ne!(event, Event::Completion, "this panic is the one under test");
        let _ = self.0.send(event);
    }
}

struct End {
    qp: Qp,
    cq: Cq,
    qp_events: Receiver<Event>,
    cm_events: Receiver<CmEvent>,
}

impl End {
    fn new(device: &Device, cm_events: Receiver<CmEvent>) -> Result<Self> {
        let (tell, qp_events) = channel();
        let observer = Arc::new(Faulty(tell));
        let cq = Cq::new(device, 16, observer.clone())?;
        let capacity = Capacity { sends: 4, receives: 4, send_sges: 1, receive_sges: 1, inline: 0 };
        let (send_cq, receive_cq) = (cq.clone(), cq.clone());
        let init = QpInit { send_cq, receive_cq, srq: None, capacity, signal_all: true, observer };
        Ok(Self { qp: Qp::new(&Pd::new(device), init)?, cq, qp_events, cm_events })
    }

    fn await_event(&self, wanted: fn(&CmEvent) -> bool) -> Result<()> {
        match self.cm_events.recv_timeout(PATIENCE)? {
            event if wanted(&event) => Ok(()),
            event => bail!("{event:?} came instead"),
        }
    }

    fn send(&self) -> Result<()> {
        let (operation, payload) = (Operation::Send { invalidate: None }, Payload::Inline(&[]));
        let request = SendRequest { id: WorkId(0), operation, payload, flags: SendFlags::empty() };
        Ok(self.qp.post_send(|queue| queue.push(&request))??)
    }

    fn await_completion(&self, wanted: impl Fn(&Completion) -> bool) -> Result<()> {
        let mut came = false;
        wait_until("a completion", || Ok(self.cq.poll(1, |it| came = wanted(it))? > 0 && came))
    }
}

fn connected(device: &Device) -> Result<(End, End)> {
    let ((events, heard), (requests, requested)) = (channel(), channel());
    let relay = Arc::new(Relay { events, requests });
    let [listener, id] = [(); 2].map(|()| CmId::new(device, relay.clone()));
    listener.bind(SocketAddr::from(([127, 0, 0, 1], 0)))?;
    listener.listen(0)?;
    let address = listener.endpoints().local.context("the listener has no address")?;

    let active = End::new(device, heard)?;
    id.resolve_address(None, address, Duration::from_secs(10))?;
    active.await_event(|event| *event == CmEvent::AddressResolved)?;
    id.connect(active.qp.number(), &Parameters::default())?;
    let (request, heard) = requested.recv_timeout(PATIENCE)?;
    let passive = End::new(device, heard)?;
    request.accept(passive.qp.number(), &Parameters::default())?;
    for end in [&active, &passive] {
        end.await_event(|event| matches!(event, CmEvent::Established(_)))?;
    }
    Ok((active, passive))
}

#[test]
fn a_panic_on_the_background_thread_fails_its_connection_and_spares_the_others() -> Result<()> {
    Host::new("host")?.enter(|| {
        let device = Device::current()?;
        let ((sender, victim), (a, b)) = (connected(device)?, connected(device)?);
        (1..=2).try_for_each(|id| victim.qp.post_receive(WorkId(id), &[]))?;
        victim.cq.arm(Arm::Any)?;
        sender.send()?;

        assert_eq!(victim.qp_events.recv_timeout(PATIENCE)?, Event::QpFatal);
        for end in [&victim, &sender] {
            end.await_event(|event| *event == CmEvent::Disconnected)?;
            assert_eq!(end.qp.state(), QpState::Error);
        }
        victim.await_completion(|it| it.id == WorkId(2) && it.status == Status::Flushed)?;

        b.qp.post_receive(WorkId(3), &[])?;
        a.send()?;
        [a, b].iter().try_for_each(|end| end.await_completion(|it| it.status == Status::Success))
    })
}
