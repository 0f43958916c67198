//! From WebAssembly to native code. Fuel does not cover this, so a stranger's plugin is compiled in
//! a child process that can be limited and killed.

use std::borrow::Cow;
use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::path::Path;
use std::process::{Command, ExitCode, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Duration;

use poolwright_model::failure::Doing;
use poolwright_model::site::PluginLimits;
use poolwright_model::{Failure, Result};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use wasmtime::{Config, Engine, OptLevel, WasmBacktraceDetails};

use crate::raise;

/// The first argument of the compiler's process.
pub const COMPILE_COMMAND: &str = "compile-plugin";
const MAGIC: &[u8] = b"\0asm";
const CORE_MODULE: &[u8] = b"\0asm\x01\0\0\0";
/// The child's exit status when the plugin is at fault. It prints why.
const REFUSED: u8 = 3;

pub fn engine() -> wasmtime::Result<Engine> {
    let mut config = Config::new();
    config
        .consume_fuel(true)
        .epoch_interruption(true)
        .cranelift_nan_canonicalization(true)
        .relaxed_simd_deterministic(true)
        .wasm_memory64(false)
        .wasm_backtrace_details(WasmBacktraceDetails::Disable)
        // Plugins arrive optimised and run briefly, so compiling is most of their cost.
        .cranelift_opt_level(OptLevel::None);
    Engine::new(&config)
}

pub fn check_header(bytes: &[u8]) -> Result<()> {
    if bytes.starts_with(MAGIC) {
        Ok(())
    } else if bytes.starts_with(b"\x7fELF") {
        Err(Failure::plugin("is native code, which is never accepted")
            .help("give the `.wasm` file"))
    } else {
        Err(Failure::plugin("is not a WebAssembly file")
            .help("build it with `engine plugin build`"))
    }
}

/// Wraps a core module in a component, using the types that its bindings left in it. A component
/// is returned as it is. A failure's message lacks its subject.
pub fn componentise(bytes: &[u8]) -> Result<Cow<'_, [u8]>> {
    if !bytes.starts_with(CORE_MODULE) {
        return Ok(Cow::Borrowed(bytes));
    }
    let encoder = wit_component::ComponentEncoder::default().module(bytes);
    encoder.and_then(|mut encoder| encoder.encode()).map(Cow::Owned).map_err(|error| {
        Failure::plugin(format!("is a core module that cannot become a component: {error:#}"))
    })
}

pub fn in_process(engine: &Engine, bytes: &[u8]) -> Result<Vec<u8>> {
    engine
        .precompile_component(&componentise(bytes)?)
        .map_err(|error| Failure::plugin(format!("is not a valid component: {error:#}")))
}

pub fn in_child(program: &Path, bytes: &[u8], limits: &PluginLimits) -> Result<Vec<u8>> {
    let cannot_run = format!("cannot be compiled: running {}", program.display());
    let mut child = Command::new(program)
        .arg(COMPILE_COMMAND)
        .args([limits.compile_seconds.to_string(), limits.compile_memory.0.to_string()])
        .env_clear()
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .doing(&cannot_run)?;
    let (stdin, stdout, stderr) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
    let (native, complaint) = thread::scope(|scope| {
        // A child that dies early closes the pipe. Its status says why.
        scope.spawn(move || stdin.map(|mut pipe| pipe.write_all(bytes)));
        let complaint = scope.spawn(move || drain(stderr));
        let (finished, output) = mpsc::channel();
        scope.spawn(move || finished.send(drain(stdout)).ok());
        let native = output.recv_timeout(Duration::from_secs(limits.compile_seconds)).ok();
        if native.is_none() {
            child.kill().ok();
        }
        (native, complaint.join().ok().and_then(io::Result::ok).unwrap_or_default())
    });
    let status = child.wait().doing(&cannot_run)?;
    let complaint = String::from_utf8_lossy(&complaint);
    match (native, status.code()) {
        (None, _) => {
            let seconds = limits.compile_seconds;
            Err(Failure::plugin(format!("took more than {seconds} s to compile"))
                .help(raise("compile-seconds")))
        }
        (Some(native), Some(0)) => native.doing(&cannot_run),
        (_, Some(code)) if code == i32::from(REFUSED) => Err(Failure::plugin(complaint.trim())),
        _ => {
            let memory = limits.compile_memory;
            Err(Failure::plugin(format!("could not be compiled in {memory} of memory ({status})"))
                .detail(complaint.trim())
                .help(raise("compile-memory")))
        }
    }
}

fn drain(pipe: Option<impl Read>) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    pipe.ok_or(io::ErrorKind::BrokenPipe)?.read_to_end(&mut bytes)?;
    Ok(bytes)
}

/// The compiler's process: WebAssembly on standard input, native code on standard output. `args`
/// end with its limits, in seconds and bytes.
pub fn compile_child(args: &[OsString]) -> ExitCode {
    match compile_standard_input(args) {
        Ok(()) => ExitCode::SUCCESS,
        Err(failure) => {
            eprintln!("{failure}");
            ExitCode::from(REFUSED)
        }
    }
}

fn compile_standard_input(args: &[OsString]) -> Result<()> {
    const FAILED: &str = "cannot be compiled";
    let number = |arg: &OsString| arg.to_str()?.parse::<u64>().ok();
    let Some([Some(seconds), Some(memory)]) = args.last_chunk().map(|a| a.each_ref().map(number))
    else {
        return Err(Failure::plugin(format!("`{COMPILE_COMMAND}` is for the engine's own use")));
    };
    lower(Resource::Core, 0).and_then(|()| lower(Resource::Data, memory)).doing(FAILED)?;
    // The parent kills this process on time. This is for when the parent was killed first.
    thread::spawn(move || {
        thread::sleep(Duration::from_secs(seconds.saturating_add(5)));
        std::process::abort();
    });
    let bytes = drain(Some(io::stdin())).doing(FAILED)?;
    let engine = engine().map_err(|error| Failure::plugin(format!("{FAILED}: {error:#}")))?;
    let mut stdout = io::stdout();
    stdout.write_all(&in_process(&engine, &bytes)?).and_then(|()| stdout.flush()).doing(FAILED)
}

fn lower(resource: Resource, limit: u64) -> rustix::io::Result<()> {
    let limit = Some(getrlimit(resource).current.map_or(limit, |current| current.min(limit)));
    setrlimit(resource, Rlimit { current: limit, maximum: limit })
}
