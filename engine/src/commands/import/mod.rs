//! `engine import`: a cluster file for machines that exist. It only reads from the site.

mod file;
mod pools;
mod removed;
mod state;
mod talos;
mod witness;

use std::fs::OpenOptions;
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use poolwright_model::adoption::Selection;
use poolwright_model::failure::Doing;
use poolwright_model::text::count;
use poolwright_model::{Failure, Result};
use poolwright_runner::{Document, problems_of};

use self::file::Draft;
use self::witness::Witness;
use crate::cli::{DEFAULT_SOURCE, Shared};
use crate::environment::{Access, Environment};
use crate::ui;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  engine import terraform.tfstate --name prod --flavour k3s --flavour-version v1.34.1+k3s1 > cluster.yaml
  engine import --ids 310,311,312 --name prod --flavour kubeadm --flavour-version v1.34.3 > cluster.yaml")]
pub struct Args {
    /// The state of Terraform or OpenTofu, or what `show -json` prints
    #[arg(required_unless_present_any = ["ids", "tag"])]
    state_file: Option<PathBuf>,
    /// Only the machines with these VMIDs or server IDs
    #[arg(
        long,
        visible_alias = "vmids",
        value_name = "ID,...",
        value_delimiter = ',',
        conflicts_with = "tag"
    )]
    ids: Vec<String>,
    /// Only the machines with this tag
    #[arg(long)]
    tag: Option<String>,
    /// The cluster's name
    #[arg(long)]
    name: String,
    /// What the cluster runs: kubeadm, k3s or talos
    #[arg(long)]
    flavour: String,
    /// The exact version of that, as it runs now
    #[arg(long, value_name = "VERSION")]
    flavour_version: String,
    /// Talos: the version of Kubernetes [default: the one in the state]
    #[arg(long, value_name = "VERSION")]
    kubernetes_version: Option<String>,
    /// Talos: where the cluster's secrets go, if the state has them
    #[arg(long, value_name = "FILE", default_value = "talos-secrets.yaml")]
    secrets_file: PathBuf,
    /// Write the blocks that make Terraform let go to this file as well
    #[arg(long, value_name = "FILE")]
    removed: Option<PathBuf>,
    #[command(flatten)]
    shared: Shared,
}

pub async fn run(args: Args) -> Result<()> {
    let state = args.state_file.as_deref().map(state::read).transpose()?.unwrap_or_default();
    let witness = Witness::new(&state);
    let selection = match (&args.tag, &args.ids[..]) {
        (Some(tag), _) => Selection::Tag(tag.clone()),
        (None, []) => Selection::Ids(witness.ids()),
        (None, ids) => Selection::Ids(ids.iter().map(|id| id.trim().to_lowercase()).collect()),
    };
    if selection == Selection::Ids(Vec::new()) {
        return Err(Failure::invalid("the state has no machine of Proxmox VE or OpenStack")
            .help("use the state of the folder that makes them; `terraform state pull` prints a remote one"));
    }
    let environment = Environment::open(&args.shared, Access::Read).await?;
    let runner = &environment.runner;
    let (found, inventory) =
        tokio::try_join!(runner.on_site(&selection), runner.site.provider.inventory())?;
    let machines = witness.complete(&selection, found)?;

    let (nodes, others) = pools::sort(machines);
    let resources = Vec::from_iter(nodes.iter().filter_map(|node| node.machine.resource));
    let secrets = talos::secrets(&state, &resources).filter(|_| args.flavour == "talos");
    let (bundle, blocks) = (secrets.map(talos::bundle), removed::blocks(&state, &nodes, secrets));
    if args.flavour == "talos" && secrets.is_none() {
        ui::note("No secrets were saved, so `engine adopt` will need --talosconfig.");
    }
    let draft = Draft {
        args: &args,
        inventory: &inventory,
        state: &state,
        has_bundle: bundle.is_some(),
        others: &others,
    };
    let text = draft.text(&pools::group(&args.name, &nodes), &blocks);
    let document = Document::parse(DEFAULT_SOURCE, &text)?;
    let problems = tokio::task::block_in_place(|| problems_of(&document, &*runner.loader))?;

    ui::out(&text)?;
    if let Some(bundle) = bundle {
        create(&args.secrets_file, &bundle, 0o600)?;
        ui::note(&format!(
            "The cluster's secrets are in {}. Keep that file out of version control.",
            args.secrets_file.display()
        ));
    }
    args.removed.iter().try_for_each(|path| create(path, &blocks, 0o644))?;
    if !problems.is_empty() {
        ui::failure(&document.explain(problems).into());
        return Err(Failure::invalid("the file was printed, and needs these corrections by hand"));
    }
    ui::note(&format!(
        "Found {}. Check each line marked `guess`; then `engine plan` shows the adoption, and `engine adopt` does it.",
        count(nodes.len(), "node")
    ));
    Ok(())
}

/// It never replaces a file that says something else.
fn create(path: &Path, text: &str, mode: u32) -> Result<()> {
    if std::fs::read(path).is_ok_and(|present| present == text.as_bytes()) {
        return Ok(());
    }
    let file = OpenOptions::new().write(true).create_new(true).mode(mode).open(path);
    file.and_then(|mut file| file.write_all(text.as_bytes()))
        .doing(format!("cannot write {}", path.display()))
        .map_err(|failure| {
            failure.help("no file is overwritten; move it aside, or choose another name")
        })
}
