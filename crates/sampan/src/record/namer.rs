//! Finds the names of sampled places while the recording goes on, so that little is left for its end.
//!
//! Binaries are read on a thread of their own, so that slow debug data never holds up unwinding.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use sampan_data::{Names, Record};

use super::generated::GeneratedCode;
use super::kernel_modules::ModuleWatch;
use crate::analysis::{Analysis, Module, Origin};
use crate::service::Service;
use crate::symbolize::Kernel;

pub(crate) struct Namer {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) generated: GeneratedCode,
    /// `None` unless the kernel is sampled.
    pub(crate) modules: Option<ModuleWatch>,
    questions: Sender<(Arc<Module>, Vec<u64>)>,
    /// Each comes with its module, which must not be forgotten before its names are in.
    answers: Receiver<(Names, Arc<Module>)>,
    unanswered: usize,
    /// The first binary that lost names because it was written over.
    overwritten: Option<PathBuf>,
}

impl Namer {
    pub(crate) fn start(thread: Service<()>) -> Self {
        let (questions, asked) = mpsc::channel::<(Arc<Module>, Vec<u64>)>();
        let (answer, answers) = mpsc::channel();
        let kernel = Arc::new(Kernel::running());
        let named = kernel.clone();
        // It ends when we are dropped, and then holds nothing that anyone waits for.
        thread.run(move || {
            drop(asked.iter().try_for_each(|(module, places)| {
                answer.send((module.name(places, &named), module))
            }))
        });
        Self {
            kernel,
            generated: GeneratedCode::watching(),
            modules: None,
            questions,
            answers,
            unanswered: 0,
            overwritten: None,
        }
    }

    /// Asks for the names of the places that are new in `analysis`, whose samples reach up to `now`. Adds the names that
    /// become known within `patience` to the analysis and to `out`; at the `end` every place gets its answer.
    pub(crate) fn name(
        &mut self,
        analysis: &mut Analysis,
        now: u64,
        patience: Duration,
        end: bool,
        out: &mut Vec<Record>,
    ) {
        self.generated.name(analysis, now, end, out);
        let mut in_binaries = analysis.take_unnamed();
        in_binaries.retain(|(module, _)| !matches!(module.origin, Origin::Unknown));
        if !in_binaries.is_empty() {
            self.generated.pass_on_to_binaries(analysis);
        }
        for question in in_binaries {
            self.unanswered += usize::from(self.questions.send(question).is_ok());
        }
        let start = Instant::now();
        while self.unanswered > 0
            && let Ok((names, module)) =
                self.answers.recv_timeout(patience.saturating_sub(start.elapsed()))
        {
            self.unanswered -= 1;
            if let Origin::File(file) = &module.origin
                && file.binary().is_some_and(|binary| binary.was_overwritten())
            {
                self.overwritten.get_or_insert_with(|| module.path.clone());
            }
            let mut record = names.into();
            analysis.add(&mut record);
            out.push(record);
        }
    }

    /// Why some code has no names.
    pub(crate) fn warnings(&self) -> impl Iterator<Item = String> {
        let overwritten = self.overwritten.as_ref().map(|path| {
            format!("{} was written over during the recording, so some of its code has no names; replace it with mv or install, not cp.", path.display())
        });
        self.kernel
            .warning()
            .into_iter()
            .chain(self.generated.warning)
            .map(str::to_owned)
            .chain(overwritten)
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.unanswered > 0
    }
}
