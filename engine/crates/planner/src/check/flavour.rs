//! Checks a flavour's declarations and steps.

use std::collections::HashSet;

use poolwright_model::blueprint::{captured, declaration, role, texts};
use poolwright_model::grants::Grants;
use poolwright_model::version::Version;
use poolwright_model::wit::bootstrap::{
    Access, Blueprint, Cluster, Machine, Peer, Recipe, Secret, SecretSource,
};
use poolwright_model::wit::steps::{
    Action, Artefact, Mode, Moment, Recovery, Source, Step, TalosCall, Target, Text, Unit,
};
use poolwright_model::wit::{CONTROL_PLANE, KUBECONFIG, KUBERNETES, SNAPSHOT};

const MOST_UNITS: usize = 128;
const MOST_STEPS: usize = 256;
const MOST_SECRETS: usize = 128;
const MOST_TRANSFORMS: usize = 8;
const LONGEST_RANDOM: u32 = 4096;
const LONGEST_DEADLINE: u32 = 7200;
const LONGEST_TITLE: usize = 200;

pub fn check_blueprint(
    cluster: &Cluster,
    peers: &[Peer],
    blueprint: &Blueprint,
    grants: &Grants,
) -> Vec<String> {
    let mut checker =
        Checker { cluster, peers, blueprint, grants, machine: None, faults: Vec::new() };
    checker.declarations();
    checker.units(&blueprint.units);
    checker.faults
}

pub fn check_recipe(
    cluster: &Cluster,
    blueprint: &Blueprint,
    machine: &Machine,
    peers: &[Peer],
    recipe: &Recipe,
    grants: &Grants,
) -> Vec<String> {
    let mut checker =
        Checker { cluster, peers, blueprint, grants, machine: Some(machine), faults: Vec::new() };
    if let Some(boot_data) = &recipe.boot_data {
        checker.text("the boot data", boot_data, Some(&machine.role));
    }
    checker.units(&recipe.units);
    if machine.role == CONTROL_PLANE {
        for (moment, name) in [(Moment::Observe, "observe"), (Moment::Credentials, "credentials")] {
            let present = recipe.units.iter().any(|unit| unit.moment == moment);
            checker.require(present, || format!("`{}` has no `{name}` unit", machine.name));
        }
    }
    checker.faults
}

struct Checker<'a> {
    cluster: &'a Cluster,
    peers: &'a [Peer],
    blueprint: &'a Blueprint,
    grants: &'a Grants,
    /// None for the cluster's own units.
    machine: Option<&'a Machine>,
    faults: Vec<String>,
}

fn is_name(name: &str) -> bool {
    (1..=63).contains(&name.len())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-._".contains(&byte))
}

impl Checker<'_> {
    fn require(&mut self, holds: bool, fault: impl FnOnce() -> String) {
        if !holds {
            self.faults.push(fault());
        }
    }

    fn declarations(&mut self) {
        let blueprint = self.blueprint;
        if blueprint.secrets.len() > MOST_SECRETS {
            return self.faults.push(format!("it declares more than {MOST_SECRETS} secrets"));
        }
        let mut names = HashSet::new();
        for secret in &blueprint.secrets {
            let name = &secret.name;
            self.require(is_name(name) && names.insert(name), || {
                format!("the secret name {name:?} is repeated or not a plain name")
            });
            self.require(self.can_make(secret), || {
                format!("the secret {name:?} has an unknown issuer or source, or an unusable size")
            });
        }
        for version in &blueprint.versions {
            self.require(Version::parse(&version.version).is_some(), || {
                format!("the version {:?} is not like v1.2.3", version.version)
            });
        }
        self.require(blueprint.versions.iter().any(|v| v.component == KUBERNETES), || {
            format!("it declares no `{KUBERNETES}` version")
        });
        self.require(role(blueprint, CONTROL_PLANE).is_some(), || {
            format!("it declares no `{CONTROL_PLANE}` role")
        });
        for port in &blueprint.ports {
            self.require(port.first <= port.last, || format!("the port {:?} is empty", port.name));
        }
        for output in &blueprint.outputs {
            self.text(&format!("the output {:?}", output.name), &output.content, None);
        }
        if let Access::Talos(access) = &blueprint.access {
            for text in [&access.ca, &access.certificate, &access.key] {
                self.text("the Talos access", text, None);
            }
        }
    }

    fn can_make(&self, secret: &Secret) -> bool {
        match &secret.source {
            SecretSource::RandomBytes(length) => (1..=LONGEST_RANDOM).contains(length),
            SecretSource::RandomText(random) => {
                let length: u64 = random.groups.iter().map(|&n| u64::from(n.max(1))).sum();
                !random.alphabet.is_empty() && (1..=LONGEST_RANDOM.into()).contains(&length)
            }
            SecretSource::ClientCertificate(client) => ["crt", "key"].iter().all(|half| {
                declaration(self.blueprint, &format!("{}.{half}", client.issuer)).is_some_and(
                    |issuer| !matches!(issuer.source, SecretSource::ClientCertificate(_)),
                )
            }),
            SecretSource::Supplied(supplied) => {
                self.cluster.supplied_secrets.contains(&supplied.name)
            }
            _ => true,
        }
    }

    fn units(&mut self, units: &[Unit]) {
        if units.len() > MOST_UNITS {
            return self.faults.push(format!("it returns more than {MOST_UNITS} units"));
        }
        let mut names = HashSet::new();
        for unit in units {
            let name = &unit.name;
            self.require((1..=LONGEST_TITLE).contains(&name.len()) && names.insert(name), || {
                format!("the unit name {name:?} is repeated, empty or too long")
            });
            self.require(
                (unit.moment == Moment::AfterInitialise) == self.machine.is_none(),
                || {
                    format!(
                        "unit {name:?}: `after-initialise` is for the cluster's units, and only it"
                    )
                },
            );
            let converges = matches!(
                unit.moment,
                Moment::Prepare | Moment::AfterJoin | Moment::AfterInitialise
            );
            self.require(converges || unit.mode == Mode::Once, || {
                format!("unit {name:?} converges at a moment that cannot")
            });
            if unit.steps.len() + unit.clean_up.len() > MOST_STEPS {
                self.faults.push(format!("unit {name:?} has more than {MOST_STEPS} steps"));
                continue;
            }
            unit.steps.iter().chain(&unit.clean_up).for_each(|step| self.step(unit, step));
        }
    }

    fn step(&mut self, unit: &Unit, step: &Step) {
        let place = format!("step {:?} of unit {:?}", step.title, unit.name);
        let on_machine = !matches!(step.action, Action::Kubernetes(_));
        let on_this = on_machine && step.target == Target::ThisMachine;
        let recipient = self.machine.filter(|_| on_this).map_or(CONTROL_PLANE, |m| &m.role);

        self.require(
            (1..=LONGEST_DEADLINE).contains(&step.deadline) && step.title.len() <= LONGEST_TITLE,
            || format!("{place} needs a short title and a deadline of 1 to {LONGEST_DEADLINE} s"),
        );
        let talos = matches!(self.blueprint.access, Access::Talos(_));
        self.require(!on_machine || talos == matches!(step.action, Action::Talos(_)), || {
            format!("{place} does not suit the declared access to machines")
        });
        self.require(!(on_this && unit.moment == Moment::Remove), || {
            format!("{place} uses a machine that is powered off by then")
        });
        let comes_once = matches!(
            unit.moment,
            Moment::Prepare
                | Moment::Initialise
                | Moment::Join
                | Moment::AfterJoin
                | Moment::UpgradeCluster
                | Moment::Upgrade
                | Moment::Leave
                | Moment::Remove
        );
        let has_receipt = on_this
            && matches!(step.action, Action::Run(_))
            && unit.mode == Mode::Once
            && comes_once;
        self.require(has_receipt || step.recovery == Recovery::Rerun, || {
            format!("{place} must be safe to rerun")
        });
        let asks_peer = step.target == Target::ControlPlane
            || texts(&step.action)
                .iter()
                .flat_map(|text| text.references())
                .any(|reference| reference.source == Source::ControlPlaneAddress);
        self.require(!(asks_peer && unit.moment == Moment::Observe), || {
            format!("{place} asks another control plane about this one's health")
        });

        let loads_snapshot = match &step.action {
            Action::Upload(upload) => upload.artefact == Artefact::Snapshot,
            action => *action == Action::Talos(TalosCall::EtcdRecover),
        };
        self.require(!loads_snapshot || (on_this && unit.moment == Moment::Restore), || {
            format!(
                "{place} uses the snapshot, which only `restore` units have, for their own machine"
            )
        });

        let reads_configuration = matches!(
            step.action,
            Action::Talos(TalosCall::ReadConfiguration | TalosCall::ReadSecret(_))
        );
        self.require(!reads_configuration || unit.moment == Moment::Inspect, || {
            format!("{place} reads the configuration, which only `inspect` units may")
        });

        for text in texts(&step.action) {
            self.text(&place, text, Some(recipient));
        }
        if let Some(name) = captured(&step.action) {
            let declared = declaration(self.blueprint, name);
            let capturable = [KUBECONFIG, SNAPSHOT].contains(&name)
                || (unit.moment == Moment::Inspect && declared.is_some())
                || declared.is_some_and(|secret| secret.source == SecretSource::Captured);
            self.require(capturable, || {
                format!("{place} captures {name:?}, which is not declared as a captured secret")
            });
        }
        self.action(&place, &step.action);
    }

    fn action(&mut self, place: &str, action: &Action) {
        let (path, mode) = match action {
            Action::Run(command) => {
                let mut references = command.argv.iter().flat_map(Text::references);
                let secret = references.any(|r| matches!(r.source, Source::Secret(_)));
                self.require(!secret, || format!("{place} puts a secret in argv"));
                return self
                    .require(!command.argv.is_empty(), || format!("{place} has no command"));
            }
            Action::WriteFile(file) => (&file.path, file.mode),
            Action::CaptureFile(capture) => (&capture.path, 0),
            Action::Upload(upload) => {
                self.artefact(place, &upload.artefact);
                (&upload.path, upload.mode)
            }
            Action::Talos(_) | Action::Kubernetes(_) => return,
        };
        self.require(path.starts_with('/') && !path.contains('\0') && mode <= 0o7777, || {
            format!("{place} needs an absolute path and a valid mode")
        });
    }

    fn artefact(&mut self, place: &str, artefact: &Artefact) {
        match artefact {
            Artefact::Named(name) => self.require(self.cluster.artefacts.contains(name), || {
                format!(
                    "{place} uploads the artefact {name:?}, which the cluster file does not name"
                )
            }),
            Artefact::Snapshot => {}
            Artefact::Url(download) => {
                self.require(self.grants.allows_url(&download.url), || {
                    format!(
                        "{place} uploads the artefact {:?}, which is no granted URL",
                        download.url
                    )
                });
                let hex = download.sha256.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'));
                self.require(hex && download.sha256.len() == 64, || {
                    format!("{place} has no SHA-256 in lower-case hex")
                });
            }
        }
    }

    /// `recipient` is the role that gets the text; None is the engine or the user.
    fn text(&mut self, place: &str, text: &Text, recipient: Option<&str>) {
        for reference in text.references() {
            self.require(reference.transforms.len() <= MOST_TRANSFORMS, || {
                format!("{place} has more than {MOST_TRANSFORMS} transforms on one value")
            });
            match &reference.source {
                Source::Secret(name) => self.secret(place, name, recipient),
                Source::Address(name) => self.require(
                    self.machine.is_some_and(|machine| machine.name == *name)
                        || self.peers.iter().any(|peer| peer.name == *name),
                    || format!("{place} uses the address of {name:?}, which is not a peer"),
                ),
                Source::Mac(nic) => self
                    .require(self.machine.is_some_and(|m| (*nic as usize) < m.nics.len()), || {
                        format!("{place} uses the MAC of a NIC that does not exist")
                    }),
                Source::ControlPlaneAddress | Source::PublicEndpoint | Source::PublicAddress => {}
            }
        }
    }

    fn secret(&mut self, place: &str, name: &str, recipient: Option<&str>) {
        let allowed = |role: &str| match declaration(self.blueprint, name) {
            Some(secret) => {
                let certificate = secret.name != name && name.ends_with(".crt");
                certificate || secret.roles.iter().any(|allowed| allowed == role)
            }
            None => role == CONTROL_PLANE,
        };
        if name != KUBECONFIG && declaration(self.blueprint, name).is_none() {
            self.faults.push(format!("{place} uses the undeclared secret {name:?}"));
        } else if let Some(role) = recipient.filter(|role| !allowed(role)) {
            self.faults.push(format!("{place} gives the secret {name:?} to the role `{role}`"));
        }
    }
}
