//! `engine secret`: the secrets that a server keeps for a tenant.

use std::io::{IsTerminal, Read};

use poolwright_model::Result;
use poolwright_model::failure::Doing;

use super::login::{Server, connect};
use crate::ui;

/// More than any server takes.
const MOST_READ: u64 = 1 << 20;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Store standard input, byte for byte, or what you type. Nothing can read it back
    Set {
        name: String,
        /// Let only this cluster name it; repeat it for more [default: all]
        #[arg(long = "cluster", value_name = "NAME")]
        clusters: Option<Vec<String>>,
        #[command(flatten)]
        server: Server,
    },
    /// List the names, and who set each
    List(Server),
    /// Delete one. A cluster that has its value keeps that
    Delete {
        name: String,
        #[command(flatten)]
        server: Server,
    },
}

pub async fn run(command: Command) -> Result<()> {
    match command {
        Command::Set { name, clusters, server } => {
            let client = connect(&server.server)?;
            client.put_secret(&name, &value().doing("reading the secret")?, clusters).await?;
            ui::note(&format!("Stored. A cluster file names it as `{{ stored: {name} }}`."));
            Ok(())
        }
        Command::List(server) => {
            let rows = connect(&server.server)?.secrets().await?.into_iter().map(|it| {
                let clusters = it.clusters.map_or("all".to_owned(), ui::list);
                vec![it.name, clusters, format!("{:.0}", it.set), it.set_by.to_string()]
            });
            ui::out(ui::table(&["NAME", "CLUSTERS", "SET", "BY"], rows))
        }
        Command::Delete { name, server } => connect(&server.server)?.delete_secret(&name).await,
    }
}

fn value() -> std::io::Result<Vec<u8>> {
    if std::io::stdin().is_terminal() {
        let terminal = console::Term::stderr();
        terminal.write_str("The secret: ")?;
        return terminal.read_secure_line().map(String::into_bytes);
    }
    let mut bytes = Vec::new();
    std::io::stdin().take(MOST_READ).read_to_end(&mut bytes).map(|_| bytes)
}
