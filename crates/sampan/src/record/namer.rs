//! Finds the names of sampled places while the recording goes on, so that little is left for its end.
//!
//! Binaries are read on a thread of their own, so that slow debug data never holds up unwinding.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};
use std::time::{Duration, Instant};

use sampan_data::{Names, Record};

use super::generated::GeneratedCode;
use crate::analysis::{Analysis, Module, Origin};
use crate::binaries::Kernel;
use crate::service::Service;

pub(crate) struct Namer {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) generated: GeneratedCode,
    questions: Sender<(Arc<Module>, Vec<u64>)>,
    answers: Receiver<Names>,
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
            drop(
                asked
                    .iter()
                    .try_for_each(|(module, places)| answer.send(module.name(places, &named))),
            )
        });
        Self { kernel, generated: GeneratedCode::default(), questions, answers, unanswered: 0 }
    }

    /// Asks for the names of the places that are new in `analysis`, whose samples reach up to `now`. Gives the records
    /// that have become known within `patience`; at the `end` every place gets its answer.
    pub(crate) fn name(
        &mut self,
        analysis: &mut Analysis,
        now: u64,
        patience: Duration,
        end: bool,
    ) -> Vec<Record> {
        let mut in_binaries = Vec::new();
        for (module, places) in analysis.take_unnamed() {
            match module.origin {
                Origin::Generated { .. } => self.generated.ask(module, places),
                Origin::Unknown => {}
                _ => in_binaries.push((module, places)),
            }
        }
        let mut records = self.generated.answers(now, end);
        if !in_binaries.is_empty() {
            self.generated.pass_on_to_binaries(analysis);
        }
        for question in in_binaries {
            self.unanswered += usize::from(self.questions.send(question).is_ok());
        }
        let start = Instant::now();
        while self.unanswered > 0
            && let Ok(names) = self.answers.recv_timeout(patience.saturating_sub(start.elapsed()))
        {
            self.unanswered -= 1;
            records.push(names.into());
        }
        records
    }

    pub(crate) fn is_behind(&self) -> bool {
        self.unanswered > 0
    }
}
