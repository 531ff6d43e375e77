//! fi_pingpong over libfabric's verbs provider.

use uwarp_tests::*;

use crate::support::*;

const CONTROL_PORT: u16 = 47592;

/// Checks the bytes of an inline message, an eager one, and one that rxm fetches with a Read.
fn pingpong(options: &str) -> Result<()> {
    let net = Pair::new()?;
    for size in [61, 4099, 1 << 20] {
        let line = format!("fi_pingpong {options} -c -I 10 -S {size}");
        let mut server = serve_on_tcp(&uwarp(), &net.server, &line, CONTROL_PORT)?;
        let mut client = uwarp().spawn(&net.client, &format!("{line} {SERVER}"))?;
        for end in [&mut client, &mut server] {
            let Outcome { status, stdout, stderr } = end.finish()?;
            assert!(stdout.contains(" =10 "), "not every ping was answered: {end}");
            // rxm may act on the peer's disconnect before it polls its own farewell's completion.
            let lost_farewell = options.contains("rxm") && stderr.contains("Request Flushed");
            assert!(status.success() || lost_farewell, "{end}");
        }
    }
    Ok(())
}

#[test]
fn connected_endpoints_verify_their_messages() -> Result<()> {
    pingpong("-p verbs -e msg")
}

#[test]
fn reliable_datagram_endpoints_verify_their_messages() -> Result<()> {
    pingpong("-p 'verbs;ofi_rxm' -e rdm")
}

#[test]
fn a_roce_adapter_also_has_datagram_endpoints() -> Result<()> {
    for (options, size) in [("-p verbs -e dgram", 900), ("-p verbs -e msg", 4099)] {
        let line = format!("fi_pingpong {options} -c -I 200 -S {size}");
        let ends = [line.as_str(), &format!("{line} {SERVER}")];
        let output = meet(&roce(), ends, CONTROL_PORT, [200 * size; 2])?;
        assert!(output.contains(" =200 "), "{output}");
    }
    Ok(())
}
