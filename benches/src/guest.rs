//! uwarp against kernel siw, under emulation.

use std::cell::Cell;

use anyhow::{Context, Result};
use uwarp_tests::Guest;

use crate::report::Goal::Times;
use crate::report::{Row, Table, Unit};
use crate::samples::{Samples, interleave};
use crate::tools::Throughput;
use crate::tools::perftest::{FLAGS, calibrated, latency, throughput};

const ROUNDS: usize = 7;

struct Rig {
    guest: Guest,
    /// Each run has its own, since siw leaves the last one in TIME-WAIT.
    port: Cell<u16>,
}

pub(crate) fn measure() -> Result<Vec<Table>> {
    let rig = Rig { guest: Guest::take()?, port: Cell::new(20_000) };
    rig.guest.run("ip link set lo mtu 1500")?;
    // The guest reads each file from the host once, slowly.
    let under_uwarp = format!("env UWARP_CRC=off {}", Guest::under_uwarp("")?);
    rig.guest.run(&format!("ibv_devinfo; {under_uwarp} ibv_devinfo"))?;
    Ok(vec![rig.inside(&under_uwarp), rig.outside()?])
}

impl Rig {
    fn inside(&self, under_uwarp: &str) -> Table {
        let row = |work, line, unit, figure: fn(&str) -> Result<f64>| {
            let run = |launcher| figure(&calibrated(|| self.exchange(launcher, line))?);
            let [ours, siw] = interleave(ROUNDS, [&|| run(under_uwarp), &|| run("")]);
            Row::new(work, unit, ours).beside("siw", siw).must(Times(1.0)).aim(Times(2.0))
        };
        let rows = vec![
            row("`ib_send_lat`, 64 B", "ib_send_lat -s 64 -n 1000", Unit::MICROSECONDS, |output| {
                Ok(latency(output)?.median)
            }),
            row(
                "`ib_write_bw`, 64 B",
                "ib_write_bw -N -s 64 -n 10000",
                Unit::MoreIsBetter("k/s"),
                |output| Ok(throughput(output)?.thousand_messages()),
            ),
            row(
                "`ib_write_bw`, 1 MiB",
                "ib_write_bw -N -s 1048576 -n 50",
                Unit::MEGABYTES_A_SECOND,
                |output| Ok(throughput(output)?.megabytes()),
            ),
        ];
        let method = format!(
            "Both ends are in one QEMU guest, a core each, over its loopback at MTU 1500, for \
             {ROUNDS} interleaved rounds. CRC is off for both, as it is in siw by default. The \
             guest's CPU is emulated, so only the ratios mean anything."
        );
        Table { title: "Against kernel siw", method, rows }
    }

    fn outside(&self) -> Result<Table> {
        // perftest's server listens anew during set-up, and the host gets there before the guest.
        // Without siw's refusal, the client's TCP tries again.
        self.guest.lan().discard(&["tcp flags rst tcp sequence 0"])?;
        let run = || {
            let line = self.line("ib_write_bw -s 64 -t 1 -Q 1 -N -n 500").0;
            let server = self.guest.serve(&line)?;
            let client = format!("{line} {}", Guest::SIW.v4);
            let mut client = uwarp_tests::own_tcp().spawn(&self.guest.host, &client)?;
            throughput(&client.succeed().with_context(|| server.to_string())?)
        };
        let runs: Samples<_> = (0..3).map(|_| run()).collect();
        let work = "One-way Writes at depth 1, post to completion";
        let rows =
            vec![Row::new(work, Unit::MICROSECONDS, runs.map(Throughput::microseconds_each))];
        let method = "64 B, from uwarp on the host to siw in the guest. A Write completes when it \
            is acknowledged, and Linux would delay a lone ACK by 40,000 µs.";
        Ok(Table { title: "To kernel siw", method: method.to_owned(), rows })
    }

    fn line(&self, tool: &str) -> (String, u16) {
        let port = self.port.replace(self.port.get() + 1);
        (format!("{tool} {FLAGS} -p {port}"), port)
    }

    /// Runs both ends with one command, since each command costs the guest a shell.
    fn exchange(&self, launcher: &str, tool: &str) -> Result<String> {
        let (line, port) = self.line(tool);
        let on = |core| format!("timeout --verbose 60 taskset -c {core} {launcher} {line}");
        self.guest.run(&format!(
            "{} > /tmp/server 2>&1 & \
             while kill -0 $! && ! grep -qs ':{port:04X} 0*:0000 0A' /proc/net/tcp{{,6}}; \
             do sleep 0.1; done; \
             sleep 0.2; {} {} && wait $! || {{ kill $!; cat /tmp/server; exit 1; }}",
            on(1),
            on(0),
            Guest::SIW.v4
        ))
    }
}
