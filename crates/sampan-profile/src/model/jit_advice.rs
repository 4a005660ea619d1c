//! Says how to get names, when much of a profile is generated code without any.

use rustc_hash::FxHashSet;
use sampan_data::{Warning, warning};

use super::catalog::ModuleKind;
use super::profile::Profile;
use super::stack::{Frame, Stack};

/// The least share of the samples, in percent, that is worth a warning, and the least number.
const NOTABLE_PERCENT: u64 = 10;
const NOTABLE_SAMPLES: u64 = 20;

/// How the file names of a runtime begin, after any `lib`, and how it names its code.
const CURES: &[(&[&str], &str)] = &[
    (
        &["wasmtime"],
        "Run wasmtime with --profile=jitdump, or set its Config's profiler to jitdump.",
    ),
    (
        &["coreclr", "dotnet"],
        "Start .NET with DOTNET_PerfMapEnabled=1 and DOTNET_PerfMapStubGranularity=2.",
    ),
    (&["julia"], "Start Julia with ENABLE_JITPROFILING=1."),
    (&["luajit"], "LuaJIT names its traces only if it was built with -DLUAJIT_USE_PERFTOOLS."),
    (&["beam"], "Start Erlang with +JPperf true."),
    (&["deno"], "Start Deno with --v8-flags=--perf-basic-prof."),
    (&["bun"], "Start Bun with BUN_JSC_useJITDump=1."),
    (&["node"], "Start node with --perf-basic-prof."),
    (&["jvm", "java"], "Start Java with -XX:+UnlockDiagnosticVMOptions -XX:+DumpPerfMapAtExit."),
    (&["ruby"], "Start Ruby with --yjit-perf."),
    (&["php", "opcache"], "Start PHP with -d opcache.jit_debug=16."),
];
/// How many of those, from the first, are runtimes whose frames sampan does not read itself.
const WITHOUT_FRAMES: usize = 7;
const OTHER_CURE: &str = "Have its compiler write a perf map or a jitdump.";

/// The warning for a profile with all its frames, if it needs one.
pub(super) fn advice(profile: &Profile) -> Option<Warning> {
    profile.catalog.modules.items().iter().find(|module| module.kind == ModuleKind::Jit)?;
    let mut samples = [0_u64; CURES.len() + 1];
    // A process that names any of its code has the option already.
    let is_named = |stack: &Stack| generated_leaf(*stack).is_some_and(|it| !it.starts_with('['));
    let naming: FxHashSet<_> =
        profile.stacks().map(|it| it.0).filter(is_named).map(|it| it.thread().pid()).collect();
    for (stack, cost) in profile.stacks().filter(|it| !naming.contains(&it.0.thread().pid())) {
        if let Some(cure) = cure_of(stack) {
            samples[cure] = samples[cure].saturating_add(cost.samples());
        }
    }
    let unnamed = samples.into_iter().fold(0, u64::saturating_add);
    let percent = unnamed.saturating_mul(100) / profile.total().samples().max(1);
    let cure = CURES.get((0..samples.len()).max_by_key(|&cure| samples[cure])?);
    let cure = cure.map_or(OTHER_CURE, |it| it.1);
    (percent >= NOTABLE_PERCENT && unnamed >= NOTABLE_SAMPLES).then(|| {
        warning!(MissingNames, "Much of the profile is generated code without names. {cure}")
    })
}

/// The function that a stack runs outside the kernel, if that is generated code.
fn generated_leaf(stack: Stack<'_>) -> Option<&str> {
    let leaf = stack.frames().find(|frame| frame.module().kind() != ModuleKind::Kernel)?;
    (leaf.module().kind() == ModuleKind::Jit).then(|| leaf.function().name())
}

/// The index of the cure for a stack that runs unnamed code, or the length of [`CURES`] for any other compiler's.
fn cure_of(stack: Stack) -> Option<usize> {
    generated_leaf(stack).filter(|&name| name == "[jit]")?;
    let (frames, kind) = (stack.frames(), |frame: &Frame| frame.module().kind());
    let by_name = |name: &str| {
        let name = name.trim_start_matches('_');
        let word = name
            .strip_prefix("lib")
            .unwrap_or(name)
            .split(|it: char| !it.is_alphabetic())
            .next()?;
        CURES.iter().position(|(words, _)| words.contains(&word))
    };
    // The nearest runtime made the code, and a language's frames say enough about the code that runs them.
    let has_language = frames.clone().any(|frame| kind(&frame) == ModuleKind::Runtime);
    let callers = frames.take_while(|frame| kind(frame) != ModuleKind::Runtime);
    let mut callers = callers.filter(|frame| kind(frame) == ModuleKind::User);
    let nearest =
        callers.find_map(|frame| match frame.function().name().starts_with("wasmtime::") {
            true => by_name("wasmtime"),
            false => by_name(frame.module().name()),
        });
    let program = || stack.thread().command_line.split('\0').next()?.rsplit('/').next();
    match has_language {
        true => nearest.filter(|&cure| cure < WITHOUT_FRAMES),
        false => nearest.or_else(|| by_name(program()?)).or(Some(CURES.len())),
    }
}
