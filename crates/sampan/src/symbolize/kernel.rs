//! Names in the kernel, from this machine's `/proc/kallsyms`.

use std::fs::File;
use std::io::Read;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use sampan_data::{BuildId, FileIdentity, KERNEL_MAPPING, Ksymbol, Mmap, Warning, warning};
use sampan_event::procfs;
use sampan_files::open_regular;
use sampan_stack::space::{AddressSpace, Region};
use sampan_stack::symbols::{Kallsyms, KernelFunction, Module};

use super::debug_files::perf_cache;
use crate::lock::lock;

/// A copy of kallsyms is read up to this size.
const LARGEST_LIST: u64 = 256 << 20;

/// The least time between two checks of `/proc/modules` for modules that have been loaded since.
const MODULE_CHECK: Duration = Duration::from_millis(20);

/// The kernel that samples were taken in, by default the running one. Its symbols are read when the first name is asked for.
#[derive(Default)]
pub(crate) struct Kernel {
    /// Set for a recording from a file.
    recorded: Option<Recorded>,
    symbols: OnceLock<Arc<Symbols>>,
    newer: Mutex<Newer>,
    /// Where code was generated while recording. Each such piece has its name in its own record.
    generated: Mutex<AddressSpace<()>>,
    /// Whether each module has a mapping of its own for as long as it is loaded.
    follows_modules: AtomicBool,
    /// When each module was last found to have been unloaded.
    unloaded: Mutex<FxHashMap<String, u64>>,
}

/// The running kernel's symbols, read again for a module that the first reading did not have.
#[derive(Default)]
struct Newer {
    table: Option<Kallsyms>,
    checked: Option<Instant>,
    /// When the table in use was read.
    read_at: u64,
}

struct Recorded {
    build_id: Option<BuildId>,
    mappings: Vec<Mmap>,
    /// perf's copy of the symbols, which may be from an earlier boot.
    copied: OnceLock<Option<Arc<Symbols>>>,
}

#[derive(Default)]
struct Symbols {
    table: Kallsyms,
    /// What turns a recorded address in the kernel's own code into one in the table.
    shift: u64,
    warning: Option<Warning>,
}

impl Kernel {
    /// The kernel of a recording, from its build id and the mappings of it and its modules.
    pub fn recorded(build_id: Option<BuildId>, mappings: Vec<Mmap>) -> Self {
        let recorded = Recorded { build_id, mappings, copied: OnceLock::new() };
        Kernel { recorded: Some(recorded), ..Self::default() }
    }

    /// The build id of the running kernel.
    pub fn build_id() -> Option<BuildId> {
        build_id_in_notes("/sys/kernel/notes")
    }

    /// The records that tell a reader where the running kernel and its modules lie. There are none
    /// if their addresses are hidden from us.
    pub fn mappings() -> Vec<Mmap> {
        let Some((symbol, start)) = text_start() else { return Vec::new() };
        let modules = modules();
        // The true end is far into kallsyms, which is slow to read. Readers only need no overlap.
        let above =
            modules.iter().map(|module| module.range.start).filter(|&module| module > start);
        let end = above.min().unwrap_or(u64::MAX);
        let kernel = Mmap::kernel(start, end - start, start, format!("{KERNEL_MAPPING}{symbol}"));
        let modules = modules.iter().map(|module| module_mapping(module, &modules));
        let mut mappings: Vec<_> = [kernel].into_iter().chain(modules).collect();
        mappings[0].identity =
            Self::build_id().map_or(FileIdentity::Unknown, FileIdentity::BuildId);
        mappings
    }

    /// Takes note of a BPF program or trampoline that came while recording. kallsyms cannot tell what lay there before.
    pub fn note(&self, code: &Ksymbol) {
        let (start, end) = (code.start, code.start.saturating_add(code.len.into()));
        if !code.removed {
            lock(&self.generated).map(Region { start, end, offset: 0, content: () });
        }
    }

    /// From now on, a module's functions are named only by [`name_in_module`](Self::name_in_module).
    pub fn follow_modules(&self) {
        self.follows_modules.store(true, Relaxed);
    }

    /// Takes note of a module that was unloaded by `time`.
    pub fn note_unloaded(&self, module: &str, time: u64) {
        lock(&self.unloaded).insert(module.to_owned(), time);
    }

    /// The function at `address` in a module of the running kernel, unless that was unloaded after the time `since`.
    pub fn name_in_module(&self, address: u64, module: &str, since: u64) -> Option<KernelFunction> {
        let function = self.name_now(address, since)?;
        if !is_in_module(&function) {
            return self.name(address);
        }
        let is_loaded = lock(&self.unloaded).get(module).is_none_or(|&time| time <= since);
        (is_loaded && function.module.as_deref() == Some(module)).then_some(function)
    }

    /// Where the function at `address` starts in the running kernel, or in one of its modules.
    pub fn function_start(&self, address: u64) -> Option<u64> {
        Some(self.name_now(address, 0)?.start)
    }

    /// The function at `address`.
    pub fn name(&self, address: u64) -> Option<KernelFunction> {
        if lock(&self.generated).find(address).is_some() {
            return None;
        }
        let Some(recorded) = &self.recorded else {
            let function = self.name_now(address, 0)?;
            return (!self.follows_modules.load(Relaxed) || !is_in_module(&function))
                .then_some(function);
        };
        // Since the recording, a restart may have moved the kernel and each module.
        let holder = recorded.mappings.iter().find(|mapping| {
            reference_symbol(mapping).is_none() && address.wrapping_sub(mapping.start) < mapping.len
        });
        // The kernel is slow to print its list, so a copy comes first. But it knows less of modules.
        let Symbols { table, shift, .. } =
            &**(holder.is_none().then(|| recorded.copied()).flatten())
                .unwrap_or_else(|| self.symbols.get_or_init(|| recorded.symbols()));
        let module = holder.map(module_name);
        let loaded = table.modules().iter().find(|loaded| Some(&loaded.name) == module.as_ref());
        let shift = match (holder, loaded) {
            (Some(then), Some(now)) => Some(now.range.start.wrapping_sub(then.start))
                .filter(|_| is_same_module(then, now))?,
            _ => *shift,
        };
        let function = table.function(address.wrapping_add(shift));
        let function = function.filter(|function| function.module == module)?;
        Some(KernelFunction { start: function.start.wrapping_sub(shift), ..function })
    }

    /// By a reading of kallsyms that is no older than the time `since`.
    fn name_now(&self, address: u64, since: u64) -> Option<KernelFunction> {
        let first = self.symbols.get_or_init(|| {
            lock(&self.newer).read_at = crate::clock::now();
            running_symbols().into()
        });
        let built_in = first.table.function(address).filter(|function| function.module.is_none());
        if built_in.is_some() || first.warning.is_some() {
            return built_in;
        }
        let mut newer = lock(&self.newer);
        if newer.read_at < since || newer.checked.is_none_or(|time| time.elapsed() >= MODULE_CHECK)
        {
            let known = newer.table.as_ref().unwrap_or(&first.table).modules();
            if newer.read_at < since || modules().iter().any(|module| !known.contains(module)) {
                newer.read_at = crate::clock::now();
                newer.table = Some(running_symbols().table);
            }
            newer.checked = Some(Instant::now());
        }
        newer.table.as_ref().unwrap_or(&first.table).function(address)
    }

    /// Why the kernel's code has no names, once one has been asked for.
    pub fn warning(&self) -> Option<Warning> {
        self.symbols.get()?.warning.clone()
    }
}

impl Recorded {
    /// The kernel's own mapping, and the symbol whose address it holds.
    fn own(&self) -> Option<(&str, &Mmap)> {
        self.mappings.iter().find_map(|mapping| Some((reference_symbol(mapping)?, mapping)))
    }

    fn id(&self) -> Option<BuildId> {
        self.build_id.or_else(|| self.own()?.1.build_id())
    }

    fn copied(&self) -> Option<&Arc<Symbols>> {
        self.copied.get_or_init(|| Some(self.relocate(cached_symbols(self.id()?)?).into())).as_ref()
    }

    fn symbols(&self) -> Arc<Symbols> {
        let Some(id) = self.id() else {
            let running = self.own().and_then(|(symbol, mapping)| running_at(symbol, mapping));
            let unknown =
                || Symbols::none("the recording does not say which kernel it was made on");
            return running.unwrap_or_else(unknown).into();
        };
        let symbols = if Kernel::build_id().is_some_and(|running| running.matches(&id)) {
            running_symbols()
        } else {
            Symbols::none(&format!(
                "the recording was made on another kernel, with build id {id}; report on a machine that runs it"
            ))
        };
        let copied = symbols.warning.as_ref().and_then(|_| self.copied());
        copied.cloned().unwrap_or_else(|| self.relocate(symbols).into())
    }

    fn relocate(&self, mut symbols: Symbols) -> Symbols {
        if let Some((symbol, mapping)) = self.own().filter(|(_, mapping)| mapping.offset != 0) {
            symbols.shift =
                symbols.table.address_of(symbol).map_or(0, |now| now.wrapping_sub(mapping.offset));
        }
        symbols
    }
}

impl Symbols {
    fn none(reason: &str) -> Self {
        let warning = Some(warning!(MissingNames, "kernel functions have no names: {reason}"));
        Symbols { warning, ..Self::default() }
    }
}

fn running_symbols() -> Symbols {
    match text_start().and_then(|_| procfs::read("/proc/kallsyms").ok()) {
        Some(text) => Symbols { table: Kallsyms::parse(text, modules()), ..Symbols::default() },
        None => Symbols::none(
            "/proc/kallsyms hides their addresses; run as root, with kernel.kptr_restrict below 2",
        ),
    }
}

/// The running kernel's symbols, if it starts and ends on the very bytes of `mapping`. perf writes no
/// build ids into a pipe, or when it is killed.
fn running_at(symbol: &str, mapping: &Mmap) -> Option<Symbols> {
    text_start().filter(|&start| start == (symbol, mapping.start))?;
    let (running, end) = (running_symbols(), mapping.start.checked_add(mapping.len)?);
    let mut ends = ["_etext", "_edata"].into_iter();
    ends.any(|name| running.table.address_of(name) == Some(end)).then_some(running)
}

/// The copy of kallsyms that perf keeps of a kernel it has recorded.
fn cached_symbols(id: BuildId) -> Option<Symbols> {
    let mut text = Vec::new();
    let file = open_regular(&perf_cache(id.as_bytes())?.join("kallsyms"))?;
    file.take(LARGEST_LIST).read_to_end(&mut text).ok()?;
    Kallsyms::address_in(&text, "_stext")?;
    Some(Symbols { table: Kallsyms::parse(text, Vec::new()), ..Symbols::default() })
}

/// The record of where one of the `loaded` modules lies. Since Linux 6.4 its size counts data that lies elsewhere, so
/// its code ends at the next module, if not before.
pub(crate) fn module_mapping<'a>(
    Module { name, range }: &Module,
    loaded: impl IntoIterator<Item = &'a Module>,
) -> Mmap {
    let above =
        loaded.into_iter().map(|other| other.range.start).filter(|&start| start > range.start);
    Mmap::kernel(range.start, above.fold(range.end, u64::min) - range.start, 0, format!("[{name}]"))
}

/// Whether a function lies in a module, and not in the kernel, a BPF program or a page of ftrace or kprobes.
fn is_in_module(function: &KernelFunction) -> bool {
    function.module.as_deref().is_some_and(|name| name != "bpf" && !name.starts_with("__builtin__"))
}

/// The modules that are loaded now, unless their addresses are hidden.
pub(crate) fn modules() -> Vec<Module> {
    Module::parse_list(&String::from_utf8_lossy(&procfs::read("/proc/modules").unwrap_or_default()))
}

/// The symbol at the start of the running kernel's code, and its address.
fn text_start() -> Option<(&'static str, u64)> {
    // It comes first, except after the per-CPU variables of some older kernels.
    const STEP: u64 = 16 << 10;
    let (mut file, mut text) = (File::open("/proc/kallsyms").ok()?, Vec::new());
    while text.len() < 16 * STEP as usize
        && file.by_ref().take(STEP).read_to_end(&mut text).ok()? > 0
    {
        let find = |name| Some((name, Kallsyms::address_in(&text, name)?));
        let found = find("_text").or_else(|| find("_stext"));
        if found.is_some() || text.windows(8).any(|word| word == b" _stext\n") {
            return found;
        }
    }
    None
}

fn reference_symbol(mapping: &Mmap) -> Option<&str> {
    let symbol = mapping.path.to_str()?.strip_prefix(KERNEL_MAPPING)?;
    Some(if symbol.is_empty() { "_text" } else { symbol })
}

/// `snd_pcm`, from `[snd_pcm]` or `/lib/modules/6.1/snd-pcm.ko.xz`.
pub(crate) fn module_name(mapping: &Mmap) -> String {
    let file = mapping.path.file_name().unwrap_or_default().to_string_lossy();
    file.split(".ko").next().unwrap_or_default().trim_matches(['[', ']']).replace('-', "_")
}

fn is_same_module(then: &Mmap, now: &Module) -> bool {
    let id = || build_id_in_notes(&format!("/sys/module/{}/notes/.note.gnu.build-id", now.name));
    then.build_id().and_then(|then| Some(id()?.matches(&then))).unwrap_or(true)
}

fn build_id_in_notes(path: &str) -> Option<BuildId> {
    const BUILD_ID: usize = 3;
    let notes = procfs::read(path).ok()?;
    let mut rest = &notes[..];
    loop {
        let (header, body) = rest.split_first_chunk::<12>()?;
        let [owner_size, size, kind] =
            [0, 1, 2].map(|word| u32::from_ne_bytes(header.as_chunks().0[word]) as usize);
        let (owner, body) = body.split_at_checked(owner_size.next_multiple_of(4))?;
        if (owner, kind) == (b"GNU\0", BUILD_ID) {
            return body.get(..size).map(BuildId::new);
        }
        rest = body.get(size.next_multiple_of(4)..)?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recording_from_an_earlier_boot_is_relocated() {
        let (running, mut mappings) = (Kernel::default(), Kernel::mappings());
        let Some(own) = mappings.first_mut().filter(|own| own.build_id().is_some()) else { return };
        let mut addresses = (own.start..).step_by(4096).take(1000);
        let now = addresses.find_map(|address| running.name(address)).unwrap();
        (own.start, own.offset) = (own.start - (2 << 20), own.offset - (2 << 20));
        let then = KernelFunction { start: now.start - (2 << 20), ..now };
        assert_eq!(Kernel::recorded(None, mappings).name(then.start), Some(then));
    }

    #[test]
    fn another_kernel_gets_a_warning_and_no_names() {
        let other = Kernel::recorded(Some(BuildId::new(&[7; 20])), Kernel::mappings());
        assert_eq!(other.name(text_start().map_or(0, |(_, start)| start) + 0x10_0000), None);
        assert!(other.warning().unwrap().contains("another kernel, with build id 0707"));
    }

    #[test]
    fn a_module_ends_where_the_next_begins() {
        let loaded = Module::parse_list("a 12288 0 - Live 0x1000\nb 4096 0 - Live 0x2000\n");
        assert_eq!(
            loaded.iter().map(|it| module_mapping(it, &loaded).len).collect::<Vec<_>>(),
            [4096; 2]
        );
    }

    #[test]
    fn a_module_has_one_name_however_it_is_recorded() {
        for path in ["[snd_pcm]", "/lib/modules/6.1/snd-pcm.ko.xz"] {
            assert_eq!(module_name(&Mmap::kernel(0, 0, 0, path)), "snd_pcm");
        }
    }
}
