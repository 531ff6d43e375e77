//! Addressed queue pairs that take their receives from one queue.

use std::thread;
use std::time::Duration;

use crate::prelude::*;

#[test]
fn a_receive_whose_message_is_cut_short_goes_to_a_queue_pair_that_waits() -> Result<()> {
    /// With the delay, it is many seconds on its way.
    const LONG: usize = 512 << 20;
    alone_under(&uwarp().with("UWARP_FAULTS", "delay=100ms"), || {
        let pd = Pd::new()?;
        let srq = Srq::new(&pd, 4)?;
        let pair = || -> Result<_> {
            let setup = Setup { addressed: Some(ibv_qp_type::IBV_QPT_RC), ..Setup::default() };
            let (from, to) =
                (End::new(setup)?, End::new(Setup { srq: Some((&pd, &srq)), ..setup })?);
            from.qp.connect(to.qp.name()?, Settings::default())?;
            to.qp.connect(from.qp.name()?, Settings::default())?;
            Ok((from, to))
        };
        let ((first, cut), (second, waiting)) = (pair()?, pair()?);
        let (source, sink) = (first.pd.register(LONG, ALL_ACCESS)?, pd.register(LONG, ALL_ACCESS)?);
        source.write(0, b"long");
        srq.receive(7, &[sink.sge(0..LONG)])?;
        first.qp.post(Work::send(&[source.sge(0..LONG)]))?;
        eventually("the long message's start", || Ok((sink.read(0..4) == b"long").then_some(())))?;

        second.memory.write(0, b"next");
        second.qp.post(Work::send(&[second.memory.sge(0..4)]))?;
        thread::sleep(Duration::from_millis(500));
        assert!(waiting.received.poll()?.is_none());
        cut.qp.destroy()?;
        assert_eq!(outcome(&waiting.received)?, (7, IBV_WC_SUCCESS));
        assert_eq!(sink.read(0..4), b"next");
        Ok(())
    })
}
