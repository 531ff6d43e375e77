//! fio's rdma engine, which runs each job in a forked child.

use serde_json::Value;
use uwarp_tests::*;

use crate::support::*;

const BYTES: u64 = 16 << 20;

fn transfer(verb: &str) -> Result<()> {
    let job = format!("fio --name=job --ioengine=rdma --port=8998 --bs=64k --size={BYTES}");
    let output = exchange(
        &format!("{job} --rw=read --iodepth=16"),
        &format!("{job} --rw=write --hostname={SERVER} --verb={verb} --output-format=json"),
    )?;
    let report: Value = serde_json::from_str(&output[output.find('{').unwrap_or(0)..])?;
    assert_eq!(report["jobs"][0]["error"], 0, "{output}");
    assert_eq!(report["jobs"][0]["write"]["io_bytes"], BYTES, "{output}");
    Ok(())
}

#[test]
fn a_job_writes() -> Result<()> {
    transfer("write")
}

#[test]
fn a_job_reads() -> Result<()> {
    transfer("read")
}

#[test]
fn a_job_sends() -> Result<()> {
    transfer("send")
}
