//! The manual page, from the same tables as `--help`.

use std::io;

use clap::Command;
use clap_mangen::Man;
use clap_mangen::roff::{Roff, bold, roman};
use control::{SETTINGS, Setting};

use crate::help::EXAMPLES;

const DESCRIPTION: &str = "uwarp gives a program the iWARP device uwarp0, with no RDMA NIC, kernel \
    module or daemon. With CAP_NET_RAW it runs its own TCP, which the host's firewall does not \
    filter. Without that capability, and through tunnels, it uses kernel sockets.";

const EXIT_STATUS: &str = "uwarp run becomes the program, so the status is the program's own, or \
    127 if there is no such program and 126 if it cannot be run. Otherwise 0 is success, 1 is \
    failure and 2 is a wrong command line.";

pub(super) fn render(command: &Command) -> io::Result<Vec<u8>> {
    let mut page = Vec::new();
    let man = Man::new(command.clone());
    man.render_title(&mut page)?;
    man.render_name_section(&mut page)?;
    man.render_synopsis_section(&mut page)?;

    let mut roff = Roff::new();
    roff.control("SH", ["DESCRIPTION"]).text([roman(DESCRIPTION)]);
    roff.control("SH", ["COMMANDS"]);
    command.get_subcommands().for_each(|subcommand| describe(&mut roff, subcommand));
    roff.control("SH", ["ENVIRONMENT"]);
    for Setting { name, values, default, help, .. } in SETTINGS {
        item(&mut roff, name, &format!("{help}. Takes {values}. The default is {default}."));
    }
    roff.control("SH", ["EXIT STATUS"]).text([roman(EXIT_STATUS)]);
    roff.control("SH", ["EXAMPLES"]);
    EXAMPLES.iter().for_each(|(line, purpose)| item(&mut roff, line, purpose));
    roff.control("SH", ["SEE ALSO"]).text([roman("rping(1), ibv_devinfo(1), rdma_cm(7)")]);
    roff.to_writer(&mut page)?;
    Ok(page)
}

fn describe(roff: &mut Roff, command: &Command) {
    let name = format!("uwarp {}", command.get_name());
    let usage = command.clone().bin_name(name).render_usage().to_string();
    let about = command.get_about().map(ToString::to_string).unwrap_or_default();
    item(roff, usage.trim_start_matches("Usage: "), &about);
    roff.control("RS", []);
    for argument in command.get_arguments() {
        if let (Some(long), Some(help)) = (argument.get_long(), argument.get_help()) {
            item(roff, &format!("--{long}"), &help.to_string());
        }
    }
    roff.control("RE", []);
}

fn item(roff: &mut Roff, term: &str, meaning: &str) {
    roff.control("TP", []).text([bold(term)]).text([roman(meaning)]);
}
