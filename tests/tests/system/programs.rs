//! Debian's rping, perftest and ibv_devinfo.

use uwarp_tests::*;

use crate::support::*;

#[test]
fn ibv_devinfo_shows_an_active_iwarp_device() -> Result<()> {
    let shown = output(&uwarp(), "run -- ibv_devinfo -v")?;
    let shown = shown.split_whitespace().collect::<Vec<_>>().join(" ");
    let facts =
        ["hca_id: uwarp0", "transport: iWARP", "state: PORT_ACTIVE", "link_layer: Ethernet"];
    assert_mentions(&shown, &facts);
    Ok(())
}

#[test]
fn rping_verifies_small_and_large_pings_in_both_families() -> Result<()> {
    let net = Pair::new()?;
    for family in Family::BOTH {
        for size in [26, 1449, 65_535] {
            let pings = Pings { size, ..Pings::to(Pair::SERVER.address(family)) };
            pings.run(&uwarp(), &net.client, &net.server)?;
        }
    }
    Ok(())
}

#[test]
fn perftest_sends_writes_and_reads() -> Result<()> {
    let net = Pair::new()?;
    for verb in ["send", "write", "read"] {
        let rows =
            perftest::bandwidths(&stock::perftest(&uwarp(), &net, &format!("ib_{verb}_bw"))?)?;
        assert!(matches!(rows[..], [row] if row.bytes == 65_536 && row.average > 0.0), "{rows:?}");

        // Few round trips, since each takes a time slice when the spinning ends share a core.
        let output = stock::perftest(&uwarp(), &net, &format!("ib_{verb}_lat -n 200"))?;
        let row = perftest::latencies(&output)?[0];
        assert!(row.bytes == 2 && row.median_us > 0.0, "{output}");
    }
    Ok(())
}

#[test]
fn ib_write_bw_passes_every_size() -> Result<()> {
    let output = stock::perftest(&uwarp(), &Pair::new()?, "ib_write_bw -a -n 10")?;
    let sizes: Vec<_> = perftest::bandwidths(&output)?.iter().map(|row| row.bytes).collect();
    assert_eq!(sizes, (1..=23).map(|power| 1 << power).collect::<Vec<_>>());
    Ok(())
}
