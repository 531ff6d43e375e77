//! tgt's iSER target under libiscsi.

use std::fs::{self, File};

use tempfile::TempDir;
use uwarp_tests::*;

use crate::support::*;

const TARGET: &str = "iqn.2001-04.com.example:disk";
/// As `blocks.c` has them.
const INITIATOR: &str = "iqn.2001-04.com.example:initiator";
const WRITTEN: u64 = 8 << 20;

#[test]
fn blocks_that_libiscsi_writes_to_tgt_are_read_back() -> Result<()> {
    let (net, dir) = (Pair::new()?, TempDir::new()?);
    let (disk, control) = (dir.path().join("disk"), dir.path().join("control"));
    File::create(&disk)?.set_len(WRITTEN)?;
    let daemon = "tgtd -f --iscsi portal=127.0.0.1:3261 --iser pool_sz_mb=128";
    let target = uwarp().with("TGT_IPC_SOCKET", &control).serve(&net.server, daemon)?;
    let tgtadm = |order: &str| {
        let socket = control.display();
        net.server.run(&format!("env TGT_IPC_SOCKET='{socket}' tgtadm --lld iser {order}"))
    };
    target.wait_for("its control socket", || Ok(tgtadm("--op show --mode target").is_ok()))?;
    tgtadm(&format!("--op new --mode target --tid 1 -T {TARGET}"))?;
    tgtadm(&format!("--op new --mode logicalunit --tid 1 --lun 1 -b '{}'", disk.display()))?;
    tgtadm("--op bind --mode target --tid 1 -I ALL")?;
    tgtadm(&format!("--op bind --mode target --tid 1 -Q {INITIATOR}"))?;

    let witnesses = [stock::Witness::of(&net.client)?, stock::Witness::of(&net.server)?];
    let initiator = compile("blocks.c", &["-liscsi".into()])?;
    let line = format!("{} iser://{SERVER}:3260/{TARGET}/1", initiator.line());
    assert_eq!(uwarp().spawn(&net.client, &line)?.succeed()?, "verified\n");
    assert!(fs::read(disk)?.chunks(512).all(|block| block != [0; 512]));
    witnesses.into_iter().try_for_each(|witness| witness.saw(WRITTEN))
}
