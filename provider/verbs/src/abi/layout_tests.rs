//! Has the C compiler check every layout and constant against rdma-core's own headers.
//!
//! It reads the system's headers, and those of a conda-forge release for each private layout.

use std::fmt::Write as _;
use std::io::Write as _;
use std::mem::offset_of;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use super::queues::{Atomic, BindMw, Rdma, Ud, ibv_send_wr};
use super::{Layout, consts, device, queues, ucma, version};

const VERBS: &[&str] = &["infiniband/verbs.h"];
const KERNEL: &[&str] = &["rdma/rdma_user_cm.h", "rdma/ib_user_verbs.h"];

/// A release for each of [`version::LAYOUTS`].
const RELEASES: [u32; version::LAYOUTS.len()] = [56, 57, 61, 63, 64, 65];
const NEWEST: u32 = RELEASES[RELEASES.len() - 1];

/// Where a release's headers are, which installs them if need be.
fn include_dir(release: u32) -> PathBuf {
    let install = concat!(env!("CARGO_MANIFEST_DIR"), "/../../tests/conda/install");
    let output = Command::new(install).arg(format!("rdma-core-{release}")).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let dir = PathBuf::from(String::from_utf8(output.stdout).unwrap().trim_end()).join("include");
    assert!(dir.join(VERBS[0]).exists(), "{dir:?}");
    dir
}

/// Returns the compiler's complaints about `claims`, each a C constant expression. Without a
/// release they are about the system's headers.
fn refuted(release: Option<u32>, headers: &[&str], claims: &[String]) -> String {
    let mut source = String::from("#include <stddef.h>\n");
    headers.iter().for_each(|header| writeln!(source, "#include <{header}>").unwrap());
    claims.iter().for_each(|claim| writeln!(source, "_Static_assert({claim}, \"\");").unwrap());
    let mut compiler = Command::new("sh")
        .args(["-c", "f=$(mktemp) && cat >$f && cc -fsyntax-only -xc $f; s=$?; rm $f; exit $s"])
        .envs(release.map(|release| ("CPATH", include_dir(release))))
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

fn assert_in(release: Option<u32>, headers: &[&str], claims: &[String]) {
    let complaints = refuted(release, headers, claims);
    assert!(complaints.is_empty(), "{complaints}");
}

fn assert_all(headers: &[&str], claims: &[String]) {
    assert_in(None, headers, claims);
    RELEASES.into_iter().for_each(|release| assert_in(Some(release), headers, claims));
}

fn equality((name, value): &(&str, u64)) -> String {
    format!("{name} == {value}")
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
    let claim = ["offsetof(struct ibv_pd, handle) == 4".into()];
    assert!(refuted(None, VERBS, &claim).contains("handle"));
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
        ("wr.ud.remote_qpn", remote + offset_of!(Ud, remote_qpn)),
        ("wr.ud.remote_qkey", remote + offset_of!(Ud, remote_qkey)),
        ("bind_mw.rkey", bind + offset_of!(BindMw, rkey)),
        ("bind_mw.bind_info", bind + offset_of!(BindMw, bind_info)),
    ];
    assert_all(
        VERBS,
        &members.map(|(member, at)| format!("offsetof(struct ibv_send_wr, {member}) == {at}")),
    );
}

#[test]
fn each_release_has_the_context_offset_of_its_layout() {
    for (release, layout) in RELEASES.into_iter().zip(version::LAYOUTS) {
        let claim = format!("offsetof(struct verbs_context, context) == {}", layout.context_offset);
        assert_in(Some(release), VERBS, &[claim]);
    }
}

#[test]
fn what_only_recent_releases_have_matches_their_headers() {
    macro_rules! offsets {
        ($($field:ident)*) => {
            &[$((stringify!($field), offset_of!(device::ibv_mr_init_attr, $field))),*]
        };
    }
    const FIELDS: &[(&str, usize)] = offsets!(length access comp_mask iova addr);
    let layout = ("ibv_mr_init_attr", size_of::<device::ibv_mr_init_attr>(), FIELDS);
    for release in RELEASES.into_iter().filter(|&release| release >= 59) {
        assert_in(Some(release), VERBS, &claims(&[layout], |_| true));
    }
    let values: Vec<_> = consts::RECENT_VALUES.iter().map(equality).collect();
    assert_in(Some(NEWEST), &["rdma/rdma_cma.h"], &values);
}

#[test]
fn connection_manager_structs_match_the_kernel_headers() {
    let is_command = |name: &str| name.starts_with("rdma_ucm") && !name.ends_with("_resp");
    assert_in(None, KERNEL, &claims(ucma::LAYOUTS, is_command));
}

#[test]
fn constants_match_the_headers() {
    let is_kernels = |(name, _): &&(&str, u64)| name.contains("_CMD_");
    let (kernel, user): (Vec<_>, Vec<_>) = consts::VALUES.iter().partition(is_kernels);
    assert_in(None, KERNEL, &kernel.into_iter().map(equality).collect::<Vec<_>>());
    assert_all(&["rdma/rdma_cma.h"], &user.into_iter().map(equality).collect::<Vec<_>>());
}
