//! Finds the names of sampled places while the recording goes on, so that little is left for its end.
//!
//! Binaries are read on a thread of their own, so that slow debug data never holds up unwinding.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use sampan_data::{Names, Record};

use super::generated::GeneratedCode;
use super::kernel_modules::ModuleWatch;
use crate::analysis::{Analysis, Module, Origin};
use crate::binaries::Kernel;
use crate::service::Service;

pub(crate) struct Namer {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) generated: GeneratedCode,
    /// `None` unless the kernel is sampled.
    pub(crate) modules: Option<ModuleWatch>,
    questions: Sender<(Arc<Module>, Vec<u64>)>,
    /// Each comes with its module, which must not be forgotten before its names are in.
    answers: Receiver<(Names, Arc<Module>)>,
    unanswered: usize,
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
            && let Ok((names, _module)) =
                self.answers.recv_timeout(patience.saturating_sub(start.elapsed()))
        {
            self.unanswered -= 1;
            let mut record = names.into();
            analysis.add(&mut record);
            out.push(record);
        }
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.unanswered > 0
    }
}
