//! The lines about a process's verbs objects and counters.

use control::status::{CompletionQueue, Counters, Domain, Objects, QueuePair, SharedReceiveQueue};

use super::{plain, seconds};
use crate::style::{BAD, CAUTION};

pub(super) fn describe(objects: &Objects) -> String {
    let Objects { cm_ids, domains, completion_queues, shared_receive_queues, queue_pairs } =
        objects;
    let summary = format!(
        "objects  cm ids {cm_ids}, pds {}, cqs {}, srqs {}, qps {}",
        domains.len(),
        completion_queues.len(),
        shared_receive_queues.len(),
        queue_pairs.len()
    );
    let lines = (domains.iter().map(domain))
        .chain(completion_queues.iter().map(completions))
        .chain(shared_receive_queues.iter().map(shared_receives))
        .chain(queue_pairs.iter().map(queue_pair));
    lines.fold(format!("  {summary}\n"), |text, line| text + "    " + &line + "\n")
}

fn domain(Domain { id, regions, region_bytes, windows, address_handles }: &Domain) -> String {
    format!(
        "pd {id}  regions {regions} ({region_bytes} bytes), windows {windows}, \
         address handles {address_handles}"
    )
}

fn completions(
    &CompletionQueue { id, entries, depth, armed, overrun }: &CompletionQueue,
) -> String {
    let armed = if armed { "armed" } else { "not armed" };
    let overrun = if overrun { format!(", {BAD}overrun{BAD:#}") } else { String::new() };
    format!("cq {id}  entries {entries}/{depth}, {armed}{overrun}")
}

fn shared_receives(queue: &SharedReceiveQueue) -> String {
    let SharedReceiveQueue { id, pd, receives, max_receives } = queue;
    format!("srq {id}  receives {receives}/{max_receives}, pd {pd}")
}

fn queue_pair(qp: &QueuePair) -> String {
    let QueuePair { qp_num, pd, send_cq, recv_cq, sends, max_sends, .. } = qp;
    let receives = match qp.srq {
        Some(srq) => format!("from srq {srq}"),
        None => format!("{}/{}", qp.receives, qp.max_receives),
    };
    let mut text = format!(
        "qp {qp_num:#08x} {} {}  sends {sends}/{max_sends} (cq {send_cq}), \
         receives {receives} (cq {recv_cq}), pd {pd}, {} sent, {} received",
        plain(&qp.qp_type),
        plain(&qp.state),
        qp.messages_sent,
        qp.messages_received
    );
    for (label, words) in [("not connected to", &qp.missing_peer), ("failed:", &qp.failure)] {
        text.extend(
            words.iter().map(|it| format!("\n      {CAUTION}{label} {}{CAUTION:#}", plain(it))),
        );
    }
    text
}

pub(super) fn totals(counters: &Counters) -> String {
    let Counters { messages_sent, messages_received, errors, stalled_ms, ring_drops } = counters;
    let mut text = format!(
        "  totals   {messages_sent} sent, {messages_received} received, \
         {} stalled for a receive, {ring_drops} ring drops\n",
        seconds(*stalled_ms)
    );
    let errors: Vec<_> =
        errors.iter().map(|(name, count)| format!("{count} {}", plain(name))).collect();
    if !errors.is_empty() {
        text += &format!("  errors   {}\n", errors.join(", "));
    }
    text
}
