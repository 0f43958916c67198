//! Users' own files and commands, as units beside the flavour's.

use poolwright_model::cluster::{FileContent, Pool, UserCommand, UserFile, When};
use poolwright_model::state::SecretKey;
use poolwright_model::wit::steps::{
    Action, Artefact, Command, File, Impact, Mode, Moment, Recovery, Reference, Retry, Step,
    Target, Unit, Upload,
};

const FILE_DEADLINE: u32 = 600;

const BEFORE_JOIN: &str = "files and commands before joining";
const AFTER_JOIN: &str = "files and commands after joining";

pub fn is_users(unit: &Unit) -> bool {
    [BEFORE_JOIN, AFTER_JOIN].contains(&unit.name.as_str())
}

/// Whether a running machine gets it before the flavour's changes, whose settings may name its
/// files. Commands may need those changes, such as a new apt mirror.
pub fn only_writes_files_before_join(unit: &Unit) -> bool {
    unit.name == BEFORE_JOIN && !unit.steps.iter().any(|step| matches!(step.action, Action::Run(_)))
}

/// Files come before commands, and a change to either runs both again. They may restart anything,
/// so they roll.
pub fn units(pool: &Pool) -> impl Iterator<Item = Unit> {
    let moments = [
        (When::BeforeJoin, Moment::Prepare, BEFORE_JOIN),
        (When::AfterJoin, Moment::AfterJoin, AFTER_JOIN),
    ];
    moments.into_iter().filter_map(|(when, moment, name)| {
        let files = pool.files.iter().filter(|file| file.when == when).map(write);
        let commands = pool.commands.iter().filter(|command| command.when == when).map(run);
        let steps: Vec<_> = files.chain(commands).collect();
        (!steps.is_empty()).then(|| Unit {
            name: name.to_owned(),
            moment,
            mode: Mode::Converge(Impact::Restart),
            steps,
            clean_up: Vec::new(),
            needs: Vec::new(),
            provides: Vec::new(),
        })
    })
}

fn write(file: &UserFile) -> Step {
    let (path, mode) = (file.path.clone(), file.mode);
    let action = match &file.content {
        FileContent::Text(text) => Action::WriteFile(File { path, mode, content: text.into() }),
        FileContent::Secret(name) => {
            let content = Reference::secret(SecretKey::supplied(name).name).into();
            Action::WriteFile(File { path, mode, content })
        }
        FileContent::Artefact(name) => {
            Action::Upload(Upload { artefact: Artefact::Named(name.clone()), path, mode })
        }
    };
    step(format!("write {}", file.path), action, FILE_DEADLINE)
}

fn run(command: &UserCommand) -> Step {
    let argv = command.argv.iter().map(Into::into).collect();
    let action = Action::Run(Command { argv, stdin: None, capture: None });
    step("run the pool's command".to_owned(), action, command.timeout)
}

fn step(title: String, action: Action, deadline: u32) -> Step {
    let (target, retry, recovery) = (Target::ThisMachine, Retry::Never, Recovery::Rerun);
    Step { title, target, action, deadline, retry, recovery }
}
