//! Has the C compiler check every layout and constant against rdma-core's own headers.
//!
//! The system's headers are used, unless `CPATH` names those of another release.

use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::queues::{Atomic, BindMw, Rdma, ibv_send_wr};
use super::{Layout, consts, device, queues, ucma, version};

const VERBS: &[&str] = &["infiniband/verbs.h"];
const KERNEL: &[&str] = &["rdma/rdma_user_cm.h", "rdma/ib_user_verbs.h"];

/// Returns the compiler's complaints about `claims`, each a C constant expression.
fn refuted(headers: &[&str], claims: &[String]) -> String {
    let mut source = String::from("#include <stddef.h>\n");
    headers.iter().for_each(|header| writeln!(source, "#include <{header}>").unwrap());
    claims.iter().for_each(|claim| writeln!(source, "_Static_assert({claim}, \"\");").unwrap());
    let mut compiler = Command::new("sh")
        .args(["-c", "f=$(mktemp) && cat >$f && cc -fsyntax-only -xc $f; s=$?; rm $f; exit $s"])
        .stdin(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    let output = compiler.wait_with_output().unwrap();
    if output.status.success() {
        String::new()
    } else {
        String::from_utf8_lossy(&output.stderr).into()
    }
}

fn assert_all(headers: &[&str], claims: &[String]) {
    let complaints = refuted(headers, claims);
    assert!(complaints.is_empty(), "{complaints}");
}

/// Claims each field's offset, and the size; `may_be_longer` picks structs that we only begin.
fn claims(layouts: &[Layout], may_be_longer: impl Fn(&str) -> bool) -> Vec<String> {
    let mut claims = Vec::new();
    for &(name, size, fields) in layouts {
        let relation = if may_be_longer(name) { ">=" } else { "==" };
        claims.push(format!("sizeof(struct {name}) {relation} {size}"));
        // An underscore marks a run of fields that we skip. The others nest what C repeats.
        for (field, offset) in
            fields.iter().filter(|(field, _)| !field.starts_with('_') && *field != "cq")
        {
            let field = field.trim_start_matches("r#");
            claims.push(format!("offsetof(struct {name}, {field}) == {offset}"));
        }
    }
    claims
}

#[test]
fn a_wrong_offset_is_noticed() {
    assert!(refuted(VERBS, &["offsetof(struct ibv_pd, handle) == 4".into()]).contains("handle"));
}

#[test]
fn verbs_structs_match_the_headers() {
    let grows = |name: &str| ["ibv_port_attr", "ibv_qp_ex", "ibv_device_attr_ex"].contains(&name);
    assert_all(VERBS, &claims(&[device::LAYOUTS, queues::LAYOUTS].concat(), grows));
}

#[test]
fn the_unions_of_a_work_request_match_the_headers() {
    let (remote, bind) = (offset_of!(ibv_send_wr, wr), offset_of!(ibv_send_wr, bind_mw));
    let members = [
        ("wr.rdma.rkey", remote + offset_of!(Rdma, rkey)),
        ("wr.atomic.compare_add", remote + offset_of!(Atomic, compare_add)),
        ("wr.atomic.swap", remote + offset_of!(Atomic, swap)),
        ("wr.atomic.rkey", remote + offset_of!(Atomic, rkey)),
        ("bind_mw.rkey", bind + offset_of!(BindMw, rkey)),
        ("bind_mw.bind_info", bind + offset_of!(BindMw, bind_info)),
    ];
    assert_all(
        VERBS,
        &members.map(|(member, at)| format!("offsetof(struct ibv_send_wr, {member}) == {at}")),
    );
}

#[test]
fn the_context_offset_is_one_that_we_know() {
    let known = version::LAYOUTS.iter().map(|layout| {
        format!("offsetof(struct verbs_context, context) == {}", layout.context_offset)
    });
    assert_all(VERBS, &[known.collect::<Vec<_>>().join(" || ")]);
}

#[test]
fn connection_manager_structs_match_the_kernel_headers() {
    let is_command = |name: &str| name.starts_with("rdma_ucm") && !name.ends_with("_resp");
    assert_all(KERNEL, &claims(ucma::LAYOUTS, is_command));
}

#[test]
fn constants_match_the_headers() {
    let is_kernels = |(name, _): &&(&str, u64)| name.contains("_CMD_");
    let claim = |(name, value): &(&str, u64)| format!("{name} == {value}");
    let (kernel, user): (Vec<_>, Vec<_>) = consts::VALUES.iter().partition(is_kernels);
    assert_all(KERNEL, &kernel.into_iter().map(claim).collect::<Vec<_>>());
    assert_all(&["rdma/rdma_cma.h"], &user.into_iter().map(claim).collect::<Vec<_>>());
}
