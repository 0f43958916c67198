//! The questions that `doctor` asks: the flavour's checks and the host's own.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::{SignedDuration, Timestamp};
use poolwright_model::cluster::{FileContent, When};
use poolwright_model::fleet::{self, Ending, Kubernetes, Reply};
use poolwright_model::state::{MachineRecord, SecretKey};
use poolwright_model::text::sha256;
use poolwright_model::wit::steps::{Action, KubernetesObject, Moment, Step, TalosCall, Unit};
use poolwright_model::{Failure, FailureKind, Result, Secret};
use secrecy::ExposeSecret;

use super::ask::Asker;
use super::{Look, silence, within};
use crate::step::succeeded;
use crate::vault::Attempt;

const PER_OBJECT: Duration = Duration::from_millis(200);
const LONGEST_OUTPUT: usize = 256 << 10;
/// What `timeout` ends with.
const OUT_OF_TIME: Ending = Ending::Exited(124);

/// `df` fails if it cannot read one mount, and still lists the others.
const DISKS: &str = "df --local -B1 --output=size,avail,itotal,iavail,fstype,target || :";
/// These are always full, or hold no files of the machine's.
const NO_DISKS: [&str; 6] = ["cramfs", "devtmpfs", "erofs", "iso9660", "squashfs", "udf"];
/// Reads a digest for each path. They stay out of argv, since a short secret's can be guessed from.
const EDITED: &str = r#"for path; do
    read -r digest
    [ -f "$path" ] && [ "$(sha256sum <"$path")" = "$digest  -" ] || printf '%s\n' "$path"
done"#;

/// What a failing check said, masked.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Complaint {
    pub trouble: String,
    pub mend: Option<String>,
    pub log: Vec<String>,
}

impl Complaint {
    fn read(output: &str) -> Option<Self> {
        let mut lines = output.lines().map(str::trim_end).filter(|line| !line.is_empty());
        let trouble = lines.next()?.to_owned();
        let mut lines = lines.peekable();
        let mend = lines.peek().and_then(|line| line.strip_prefix("mend: "));
        let mend = mend.filter(|command| is_plain_command(command)).map(str::to_owned);
        let log = lines.skip(usize::from(mend.is_some())).map(str::to_owned).collect();
        Some(Self { trouble, mend, log })
    }
}

/// A machine wrote it, and the user will paste it into a shell.
fn is_plain_command(command: &str) -> bool {
    let is_plain = |c: char| c.is_ascii_alphanumeric() || " +,-./:=@_".contains(c);
    command.starts_with("engine ") && command.chars().all(is_plain)
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Disk {
    pub mount: String,
    pub size: u64,
    pub available: u64,
    /// Both are 0 if the file system has no fixed number, or does not say.
    pub inodes: u64,
    pub free_inodes: u64,
}

impl Disk {
    fn of_talos(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let ([size, available], mount) = words.split_first_chunk()?;
        let (size, available) = (size.parse().ok()?, available.parse().ok()?);
        Some(Self { mount: mount.join(" "), size, available, inodes: 0, free_inodes: 0 })
    }

    /// None for the heading, and for what belongs to the kernel, a container or a pod.
    fn of_df(line: &str) -> Option<Self> {
        let words: Vec<_> = line.split_whitespace().collect();
        let ([size, available, inodes, free, kind], mount) = words.split_first_chunk()?;
        let mount = mount.join(" ");
        let is_foreign = NO_DISKS.contains(kind)
            || (*kind == "overlay" && mount.contains("/overlay"))
            || ["/dev/", "/proc/", "/run/", "/snap/", "/sys/"].iter().any(|p| mount.starts_with(p))
            || mount == "/dev"
            || ["/kubelet/pods/", "/kubelet/plugins/"].iter().any(|part| mount.contains(part));
        let (size, available) = (size.parse().ok()?, available.parse().ok()?);
        let (inodes, free_inodes) = inodes.parse().ok().zip(free.parse().ok()).unwrap_or_default();
        (!is_foreign).then_some(Self { mount, size, available, inodes, free_inodes })
    }
}

#[derive(Debug)]
pub struct Shortfall {
    pub missing: Vec<KubernetesObject>,
    /// The workloads that have not rolled out, and why.
    pub pending: Vec<(KubernetesObject, String)>,
}

impl Look<'_> {
    /// Runs a `diagnose` unit. An error means that the check could not be made.
    pub async fn diagnose(&self, record: &MachineRecord, unit: &Unit) -> Result<Option<Complaint>> {
        let attempt = Attempt::on(&record.machine.name);
        let asker = self.asker(record, &attempt, Moment::Diagnose);
        for step in &unit.steps {
            let output = match within(self.deadline, asker.step(step)).await {
                Ok(Reply { ending: Ending::Exited(0), .. }) => continue,
                Ok(Reply { ending: OUT_OF_TIME, .. }) => return Err(silence(self.deadline)),
                Ok(reply) => format!("{}\n{}", text(&reply.stdout), text(&reply.stderr)),
                Err(failure) if !self.uses_ssh() && is_answer(&failure) => {
                    let detail = failure.detail.unwrap_or_default();
                    format!("{}\n{detail}\n{}", failure.message, self.log_of(&asker, step).await)
                }
                Err(failure) => return Err(failure),
            };
            let mute =
                || Complaint { trouble: format!("`{}` failed", step.title), ..<_>::default() };
            return Ok(Some(Complaint::read(&self.mask(&output)).unwrap_or_else(mute)));
        }
        Ok(None)
    }

    /// The end of the log of the Talos service that a step asks about.
    async fn log_of(&self, asker: &Asker<'_>, step: &Step) -> String {
        let Action::Talos(TalosCall::ServiceHealth(service)) = &step.action else {
            return String::new();
        };
        let log = asker.talos("read the log", fleet::TalosCall::LogTail(service.clone()));
        match within(self.deadline, log).await {
            Ok(log) => text(&log),
            Err(failure) => format!("its log cannot be read: {failure}"),
        }
    }

    /// By how much the machine's clock is certainly ahead of this computer's.
    pub async fn clock(&self, record: &MachineRecord) -> Result<SignedDuration> {
        let before = Timestamp::now().as_second();
        let said = self.read(record, "read the clock", "date +%s", fleet::TalosCall::Clock).await?;
        let after = Timestamp::now().as_second().max(before);
        let theirs: i64 = said.trim().parse().map_err(|_| Failure::new("it printed no time"))?;
        Ok(SignedDuration::from_secs(theirs.saturating_sub(theirs.clamp(before, after))))
    }

    pub async fn disks(&self, record: &MachineRecord) -> Result<Vec<Disk>> {
        let said = self.read(record, "measure the disks", DISKS, fleet::TalosCall::Disks).await?;
        let read = if self.uses_ssh() { Disk::of_df } else { Disk::of_talos };
        let disks: Vec<_> = said.lines().filter_map(read).collect();
        if disks.is_empty() { Err(Failure::new("it lists no disk")) } else { Ok(disks) }
    }

    pub(super) async fn read(
        &self,
        record: &MachineRecord,
        title: &str,
        script: &str,
        call: fleet::TalosCall,
    ) -> Result<String> {
        let attempt = Attempt::on(&record.machine.name);
        let asker = self.asker(record, &attempt, Moment::Diagnose);
        let question = async {
            if !self.uses_ssh() {
                return asker.talos(title, call).await;
            }
            let argv = ["sh", "-c", script].map(str::to_owned).into();
            succeeded(asker.shell(title, argv, None).await?, &format!("`{title}`"))
        };
        Ok(text(&within(self.deadline, question).await?))
    }

    /// Why an add-on's objects are not all there, or have not all rolled out.
    pub async fn shortfall(
        &self,
        api: &dyn Kubernetes,
        objects: &[KubernetesObject],
    ) -> Result<Shortfall> {
        let limit = self.deadline + PER_OBJECT * u32::try_from(objects.len()).unwrap_or(u32::MAX);
        within(limit, async {
            let (mut missing, mut pending) = (Vec::new(), Vec::new());
            for object in objects {
                // A finished Job may delete itself.
                if object.kind != "Job" && api.read(object).await?.is_none() {
                    missing.push(object.clone());
                    continue;
                }
                let why = api.pending_rollout(object).await.unwrap_or_else(|f| Some(f.message));
                pending.extend(why.map(|why| (object.clone(), why)));
            }
            Ok(Shortfall { missing, pending })
        })
        .await
    }

    /// The paths of those of its pool's `files` that are gone or have other contents.
    pub async fn edited_files(&self, record: &MachineRecord) -> Result<Vec<String>> {
        const TITLE: &str = "compare the pool's files";
        let digests = self.digests_of_files(&record.machine.pool).await?;
        if digests.is_empty() {
            return Ok(Vec::new());
        }
        let argv = ["sh", "-c", EDITED, "sh"].into_iter().chain(digests.keys().copied());
        let argv = argv.map(str::to_owned).collect();
        let stdin: String = digests.values().flat_map(|digest| [digest, "\n"]).collect();
        let attempt = Attempt::on(&record.machine.name);
        let asker = self.asker(record, &attempt, Moment::Diagnose);
        let question = asker.shell(TITLE, argv, Some(stdin.into_bytes().into()));
        let said = succeeded(within(self.deadline, question).await?, &format!("`{TITLE}`"))?;
        let said = format!("\n{}", text(&said));
        let edited = digests.keys().filter(|path| said.contains(&format!("\n{path}\n")));
        Ok(edited.map(|path| (*path).to_owned()).collect())
    }

    /// By path, of what is written there last.
    async fn digests_of_files(&self, pool: &str) -> Result<BTreeMap<&str, String>> {
        let spec = &self.state.cluster.spec;
        let mut files: Vec<_> = spec.pools.get(pool).iter().flat_map(|pool| &pool.files).collect();
        files.sort_by_key(|file| file.when == When::AfterJoin);
        let mut digests = BTreeMap::new();
        for file in files {
            let digest = match &file.content {
                FileContent::Text(text) => Some(sha256(text)),
                FileContent::Secret(name) => {
                    let secret = self.vault.required(&SecretKey::supplied(name)).await?;
                    Some(sha256(secret.expose_secret()))
                }
                FileContent::Artefact(name) => spec.artefacts.get(name).map(|a| a.checksum.clone()),
            };
            digests.extend(digest.map(|digest| (file.path.as_str(), digest)));
        }
        Ok(digests)
    }
}

/// Whether a Talos call failed by what the machine said, and not on the way there.
fn is_answer(failure: &Failure) -> bool {
    use FailureKind::{NotFound, Plugin, State, Unreachable};
    !matches!(failure.kind, NotFound | Plugin | State | Unreachable)
}

/// Long output is cut between lines, so that no half of a secret gets past the mask.
fn text(output: &Secret) -> String {
    let mut bytes = output.expose_secret();
    if bytes.len() > LONGEST_OUTPUT {
        let end = bytes[..LONGEST_OUTPUT].iter().rposition(|byte| *byte == b'\n');
        bytes = &bytes[..end.map_or(0, |end| end + 1)];
    }
    String::from_utf8_lossy(bytes).into_owned()
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::process::{Command, Stdio};

    use super::*;

    fn sh(script: &str, arguments: &[&str], input: &str) -> String {
        let mut command = Command::new("sh");
        command.args(["-c", script, "sh"]).args(arguments);
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        let output = child.wait_with_output().unwrap();
        assert!(output.status.success());
        String::from_utf8(output.stdout).unwrap()
    }

    #[test]
    fn only_the_machines_own_disks_count() {
        let listed = "\
            1B-blocks Avail Inodes IFree Type Mounted on
            1000 50 64 3 ext4 /
            100 0 - - vfat /boot/my efi
            100 0 9 0 squashfs /opt/image
            1000 50 64 3 overlay /run/containerd/io.containerd.runtime.v2.task/k8s.io/a/rootfs
            100 0 9 0 ext4 /var/lib/kubelet/pods/a/volumes/b";
        let disks = listed.lines().filter_map(Disk::of_df);
        let found: Vec<_> = disks.map(|d| (d.mount, d.available, d.free_inodes)).collect();
        assert_eq!(found, [("/".to_owned(), 50, 3), ("/boot/my efi".to_owned(), 0, 0)]);
    }

    #[test]
    #[cfg(target_os = "linux")]
    fn the_scripts_work_in_a_real_shell() {
        assert!(sh(DISKS, &[], "").lines().filter_map(Disk::of_df).any(|disk| disk.size > 0));

        let same = concat!(env!("CARGO_MANIFEST_DIR"), "/Cargo.toml");
        let other = concat!(env!("CARGO_MANIFEST_DIR"), "/src/lib.rs");
        let digests = format!("{}\n", sha256(std::fs::read(same).unwrap())).repeat(3);
        let edited = sh(EDITED, &[other, same, "/no such $file"], &digests);
        assert_eq!(edited, format!("{other}\n/no such $file\n"));
    }

    #[test]
    fn only_a_plain_engine_command_on_the_second_line_is_a_mend() {
        let complaint =
            Complaint::read("\nit is off\nmend: engine a\nb\nmend: engine c\n").unwrap();
        assert_eq!(complaint.trouble, "it is off");
        assert_eq!(complaint.mend.unwrap(), "engine a");
        assert_eq!(complaint.log, ["b", "mend: engine c"]);
        for rest in ["a\nmend: engine b", "mend: rm a", "mend: engine a; b", "mend: engine $(a)"] {
            let complaint = Complaint::read(&format!("it is off\n{rest}")).unwrap();
            assert_eq!((complaint.mend, complaint.log.join("\n")), (None, rest.to_owned()));
        }
    }
}
