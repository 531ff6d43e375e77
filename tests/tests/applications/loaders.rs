//! Programs that load rdma-core only after they have started.

use uwarp_tests::*;

use crate::support::*;

#[test]
fn a_pyverbs_program_sends_writes_and_reads() -> Result<()> {
    // Debian's modules are for Debian's interpreter, whichever comes first on PATH.
    let line = |side| format!("/usr/bin/python3 '{}' {side} {SERVER}", source("swap.py").display());
    assert_eq!(exchange(&line("server"), &line("client"))?, "verified\n");
    Ok(())
}

#[test]
fn a_program_that_uses_dlopen_echoes_before_and_after_dlclose() -> Result<()> {
    let program = compile("late_echo.c", &["-ldl".to_owned()])?;
    let line = |side| format!("{} {side} {SERVER}", program.line());
    assert_eq!(exchange(&line("server"), &line("client"))?, "uwarp0: first\nuwarp0: second\n");
    Ok(())
}
