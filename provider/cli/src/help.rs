//! The examples and settings that follow the list of commands in `--help`.

use control::{SETTINGS, Setting};

use crate::style::{HEADING, STRONG};

pub(crate) const EXAMPLES: &[(&str, &str)] = &[
    ("uwarp demo", "See it work, with no set-up"),
    ("uwarp run -- rping -s", "Serve on one host..."),
    ("uwarp run -- rping -c -a HOST -V -C 10", "...and ping it from another"),
    ("uwarp run -- ib_write_bw HOST", "Measure with perftest"),
    ("uwarp run --as roce -- ucx_perftest", "For programs that take no iWARP device"),
    ("eval \"$(uwarp env)\"", "Give uwarp0 to all that this shell starts"),
    ("uwarp status --watch", "Follow the live connections"),
];

pub(crate) fn overview() -> String {
    let mut text = format!("{HEADING}Examples:{HEADING:#}\n");
    for (command, purpose) in EXAMPLES {
        text += &format!("  {STRONG}{command:40}{STRONG:#}{purpose}\n");
    }
    text + "\n" + &settings()
}

pub(crate) fn settings() -> String {
    let mut text = format!("{HEADING}Environment:{HEADING:#}\n");
    for Setting { name, values, default, help, .. } in SETTINGS {
        text += &format!("  {STRONG}{name:19}{STRONG:#}{help}\n");
        text += &format!("  {:19}[{values}; default: {default}]\n", "");
    }
    text
}
