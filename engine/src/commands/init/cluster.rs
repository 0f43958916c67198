//! The cluster file that `init` writes: one control plane, with all that it needs to grow.

use std::net::{Ipv4Addr, Ipv6Addr};

use ipnet::{IpNet, Ipv4Net, Ipv6Net};
use poolwright_model::site::Policy;
use poolwright_model::units::AddressRange;
use poolwright_model::{Problem, Result};
use poolwright_provider_kit::init::{Dialogue, GROWING_ADDRESSES, Place, Question, quoted};
use poolwright_runner::{Document, Library, is_dns_label, problems_of};

use super::{Args, ssh_key};
use crate::cli::DEFAULT_SOURCE;
use crate::environment;

const KUBERNETES: &str = "v1.34.3";

#[derive(Clone)]
pub struct Draft {
    name: String,
    version: String,
    ssh_keys: Vec<String>,
    workers: u16,
    place: Place,
}

/// Asks the questions that are the same for every provider.
pub fn ask(
    args: &Args,
    place: Place,
    validator: &Validator,
    dialogue: &mut Dialogue,
) -> Result<Draft> {
    let (name, version) = ("demo".to_owned(), KUBERNETES.to_owned());
    let usual = Draft { name, version, ssh_keys: Vec::new(), workers: args.place.workers, place };

    let with_v = |version: &str| format!("v{}", version.trim_start_matches('v'));
    let is_known = |version: &String| {
        let draft = Draft { version: with_v(version), ..usual.clone() };
        validator.problem_at("/flavour/version", &draft).map_or(Ok(()), Err)
    };
    let question =
        Question::new("--kubernetes-version", "Kubernetes version", &args.kubernetes_version);
    let version = dialogue.ask(question.suggest(Some(usual.version.clone())).check(is_known))?;
    let ssh_keys = ssh_key::ask(&args.ssh_key, dialogue)?;

    let is_name = |name: &String| match is_dns_label(name) {
        true => Ok(()),
        false => {
            Err("use lower-case letters, digits and hyphens, with no hyphen at either end".into())
        }
    };
    let question = Question::new("--name", "Name of the cluster", &args.name);
    let name = dialogue.ask(question.suggest(Some(usual.name.clone())).check(is_name))?;
    Ok(Draft { name, version: with_v(&version), ssh_keys, ..usual })
}

impl Draft {
    /// How many addresses the VIP and the control planes get.
    fn room(&self) -> u128 {
        self.place.addresses.count().saturating_sub(self.workers.into()).min(GROWING_ADDRESSES)
    }

    /// What a small range of addresses costs the cluster.
    pub fn lack_of_room(&self) -> Option<String> {
        let cost = match self.room() {
            GROWING_ADDRESSES => return None,
            1 => {
                "the cluster has no `endpoint`, and so can never get a second control plane or replace its only one"
            }
            _ => {
                "the pool `control` needs more `addresses` before it can grow to three and replace them"
            }
        };
        let wanted = u128::from(self.workers) + GROWING_ADDRESSES;
        Some(format!("with fewer than {wanted} addresses, {cost}"))
    }

    pub fn text(&self) -> String {
        let Self { workers, place: Place { keys, cidr, addresses, public }, .. } = self;
        let span = |first, last| {
            let range = addresses.nth(first).zip(addresses.nth(last));
            range
                .and_then(|(first, last)| AddressRange::new(first, last))
                .map(quoted)
                .unwrap_or_default()
        };
        let (name, version, room) = (quoted(&self.name), quoted(&self.version), self.room());
        let endpoint = match room {
            1 => "# Add an `endpoint` before the first run, or there can only ever be this one control plane.\n".into(),
            _ => format!(
                "# The API's address, which moves between the control planes. It cannot change later.\n\
                 endpoint: {{ vip: {}{} }}\n",
                span(0, 0),
                public.iter().map(|network| format!(", public: {}", quoted(network))).collect::<String>()
            ),
        };
        let surge = match room {
            1 | 2 => "",
            _ => "    max-surge: 1  # a stand-in joins while a control plane is replaced\n",
        };
        let (control, rest) =
            (span(u128::from(room > 1), room - 1), span(room, addresses.count() - 1));
        let (ranges, ssh) = (ranges(*cidr), self.ssh());
        format!(
            "# Edit this file and run `engine run`. It shows what would change, and asks first.
name: {name}
# To upgrade, raise the version by at most one minor version at a time.
flavour: {{ use: kubeadm, version: {version} }}
{endpoint}{ranges}{ssh}{keys}pools:
  control:
    role: control-plane
    size: 1  # with 3, the cluster survives the loss of one
{surge}    addresses: {control}
  workers:
    size: {workers}  # raise or lower it at any time
    addresses: {rest}
"
        )
    }

    fn ssh(&self) -> String {
        let keys = Vec::from_iter(self.ssh_keys.iter().map(quoted)).join(", ");
        format!(
            "# Public keys that may log in as `poolwright`. `engine ssh MACHINE` needs none.\n\
             ssh:\n  authorized-keys: [{keys}]\n"
        )
    }
}

/// Other ranges for pods and Services, if the default ones do not go with the machines' network.
fn ranges(cidr: IpNet) -> String {
    let v4 = |a, b, length| IpNet::V4(Ipv4Net::new_assert(Ipv4Addr::new(a, b, 0, 0), length));
    let v6 = |n, length| {
        IpNet::V6(Ipv6Net::new_assert(Ipv6Addr::new(0xfd00, 0x10, n, 0, 0, 0, 0, 0), length))
    };
    let overlaps = |range: IpNet| AddressRange::from(range).overlaps(&cidr.into());
    let (pods, services) = match cidr {
        IpNet::V6(_) => (v6(0x244, 56), v6(0x96, 112)),
        _ if overlaps(v4(10, 244, 16)) || overlaps(v4(10, 96, 12)) => {
            (v4(172, 20, 16), v4(172, 21, 16))
        }
        _ => return String::new(),
    };
    format!(
        "# Addresses inside the cluster, which nothing else may use. They cannot change later.\n\
         pod-ranges: [{}]\nservice-ranges: [{}]\n",
        quoted(pods),
        quoted(services)
    )
}

/// Holds a draft to what `engine validate` would.
pub struct Validator(Library);

impl Validator {
    pub fn new() -> Result<Self> {
        environment::library(&Policy::default()).map(Self)
    }

    pub fn check(&self, draft: &Draft) -> Result<()> {
        let (document, problems) = self.problems(draft)?;
        if problems.is_empty() { Ok(()) } else { Err(document.explain(problems).into()) }
    }

    /// Any other trouble is left for [`Self::check`] to find.
    fn problem_at(&self, path: &str, draft: &Draft) -> Option<String> {
        let problem = self.problems(draft).ok()?.1.into_iter().find(|p| p.path == path)?;
        Some(Vec::from_iter([problem.message].into_iter().chain(problem.help)).join("; "))
    }

    fn problems(&self, draft: &Draft) -> Result<(Document, Vec<Problem>)> {
        let document = Document::parse(DEFAULT_SOURCE, &draft.text())?;
        problems_of(&document, &self.0).map(|problems| (document, problems))
    }
}
