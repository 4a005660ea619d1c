//! Capturing by BPF: which program each process gets, and the events that the programs run on and write to.

use std::sync::{Arc, Mutex};

use sampan_capture::bpf::{BpfCapture, EventKind, Process, RecipeId};
use sampan_capture::stack::Extent;
use sampan_capture::{Recipe, Table};
use sampan_data::{Attr, Cpu, Pid, Warning, warning};
use sampan_event::names::binary_path;
use sampan_event::{Descriptor, Scope};
use sampan_files::open_regular;
use sampan_runtimes::{LANGUAGES, Language, Program, recognise};

use super::targets::Targets;
use crate::lock::lock;
use crate::own_threads::IdleThread;
use crate::symbolize::FileSource;

/// The most pages of stack for one sample.
const MOST_PAGES: u32 = 1024;

pub(crate) struct KernelCapture {
    bpf: BpfCapture,
    stack: Option<Extent>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    /// Each recipe so far, with its program once that is loaded.
    recipes: Vec<(Recipe, Option<RecipeId>)>,
    /// By id, an event of each tracepoint, until a runtime needs a program on it.
    tracepoints: Vec<(u64, Option<Descriptor>)>,
    warning: Option<Warning>,
}

impl State {
    /// Gives the index of a new one in `recipes`.
    fn add(&mut self, recipe: &Recipe) -> usize {
        self.recipes.push((recipe.clone(), None));
        self.recipes.len() - 1
    }
}

impl KernelCapture {
    /// `None` without the privilege, or a kernel that allows it.
    pub(crate) fn new(
        stacks_beyond: Option<u64>,
        is_whole_machine: bool,
        ring: usize,
    ) -> Option<Arc<Self>> {
        let stack =
            stacks_beyond.map(|sampled| Extent { sampled, piece: 4096, pieces: MOST_PAGES });
        let processes = if is_whole_machine { 32_768 } else { 4096 };
        let bpf = BpfCapture::new(&with_stack(Recipe::default(), stack), processes, ring).ok()?;
        Some(Arc::new(Self { bpf, stack, state: Mutex::default() }))
    }

    pub(super) fn table(&self) -> Table {
        self.bpf.table()
    }

    /// Has the samples of a newly opened event, and of those inherited from it, captured.
    pub(crate) fn attach(&self, event: &Descriptor, attr: &Attr) {
        if attr.kind != Attr::TYPE_TRACEPOINT {
            // A probe's PMU takes no such program. Its samples then say that a part is unknown.
            return drop(self.bpf.attach(event, EventKind::Sampled));
        }
        // A tracepoint's program runs once for all its events, and in every task of the machine.
        let tracepoints = &mut lock(&self.state).tracepoints;
        if tracepoints.iter().all(|(id, _)| *id != attr.config) {
            tracepoints.push((attr.config, event.try_clone().ok()));
        }
    }

    /// The attribute of the events that captures come out of.
    pub(crate) fn output_attr() -> Attr {
        BpfCapture::output_attr()
    }

    /// Opens that event on a CPU. Its records go into the ring of `owner`, each just before its sample.
    pub(crate) fn open_output(&self, cpu: Cpu, owner: &Descriptor) -> std::io::Result<Descriptor> {
        let output = Descriptor::open(&Self::output_attr(), Scope::Cpu(cpu), None)?;
        output.redirect_to(owner)?;
        self.bpf.set_output(cpu, &output)?;
        Ok(output)
    }

    pub(crate) fn mark_drained(&self, cpu: Cpu) {
        self.bpf.mark_drained(cpu);
    }

    /// Tells the programs what `targets` now has of a process.
    pub(super) fn update(self: &Arc<Self>, pid: Pid, targets: &Arc<Targets>) {
        // The lock also keeps a thread that has loaded a program from writing what is out of date.
        let mut state = lock(&self.state);
        let Some(target) =
            targets.get(pid).filter(|it| it.runtime.is_some() || it.stack_start != 0)
        else {
            return self.bpf.remove_process(pid);
        };
        let (mut recipe, mut bias) = (None, 0);
        if let Some(loaded) = &target.runtime {
            match state.recipes.iter().find(|(known, _)| known == loaded.runtime.recipe()) {
                Some((_, known)) => (recipe, bias) = (*known, loaded.bias),
                None => {
                    let index = state.add(loaded.runtime.recipe());
                    // The verifier takes milliseconds, for which the rings must not wait.
                    let (this, loaded, targets) = (self.clone(), loaded.clone(), targets.clone());
                    let thread = IdleThread::spawn("sampan-bpf");
                    let load = move || {
                        this.load(index, loaded.runtime.recipe(), loaded.language());
                        let waiting = targets.with_runtimes();
                        waiting.into_iter().for_each(|pid| this.update(pid, &targets));
                    };
                    drop(thread.map(|thread| thread.run(load)));
                }
            }
        }
        let process = Process { recipe, bias, salt: target.salt, stack_start: target.stack_start };
        // With more processes than the map holds, some stacks have an unknown part.
        let _ = self.bpf.set_process(pid, process);
    }

    /// If a command that has yet to start is a runtime, loads its program now, so that its first samples have frames.
    /// Should another file be run after all, its recipe will not match.
    pub(crate) fn preload(&self, program: &str) -> Option<()> {
        let (elf, _) = FileSource::parse(open_regular(&binary_path::locate(program)?)?)?;
        let (language, runtime) = recognise(&Program::new(Arc::new(elf)))?;
        let runtime = runtime.ok()?;
        let index = lock(&self.state).add(runtime.recipe());
        self.load(index, runtime.recipe(), LANGUAGES[language]);
        Some(())
    }

    /// Loads the program for the recipe with this index in [`State::recipes`].
    fn load(&self, index: usize, recipe: &Recipe, language: &Language) {
        let waiting: Vec<_> =
            lock(&self.state).tracepoints.iter_mut().filter_map(|it| it.1.take()).collect();
        waiting.iter().for_each(|event| drop(self.bpf.attach(event, EventKind::Tracepoint)));
        let added = self.bpf.add_recipe(&with_stack(recipe.clone(), self.stack));
        let mut state = lock(&self.state);
        match added {
            Ok(id) => state.recipes[index].1 = Some(id),
            Err(error) => {
                let text = format!(
                    "{} frames are unknown, since their BPF program could not be loaded",
                    language.name
                );
                state.warning = Some(warning!(MissingNames, "{text}: {error}."));
            }
        }
    }

    pub(super) fn warning(&self) -> Option<Warning> {
        lock(&self.state).warning.clone()
    }
}

fn with_stack(mut recipe: Recipe, stack: Option<Extent>) -> Recipe {
    stack.into_iter().for_each(|extent| recipe.copy_stack(extent));
    recipe
}
