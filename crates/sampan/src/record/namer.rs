//! The thread that looks up names while the recording goes on, so that little is left for its end and slow debug
//! data never holds up unwinding.

use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, Sender};

use sampan_data::Names;

use crate::analysis::Module;
use crate::binaries::Kernel;
use crate::service::Service;

pub(crate) struct Namer {
    questions: Sender<(Arc<Module>, Vec<u64>)>,
    answers: Receiver<Names>,
    unanswered: usize,
}

impl Namer {
    pub(crate) fn start(thread: Service<()>, kernel: Arc<Kernel>) -> Self {
        let (questions, asked) = mpsc::channel::<(Arc<Module>, Vec<u64>)>();
        let (answer, answers) = mpsc::channel();
        // It ends when we are dropped, and then holds nothing that anyone waits for.
        thread.run(move || {
            drop(
                asked
                    .iter()
                    .try_for_each(|(module, places)| answer.send(module.name(places, &kernel))),
            )
        });
        Self { questions, answers, unanswered: 0 }
    }

    pub(crate) fn ask(&mut self, module: Arc<Module>, places: Vec<u64>) {
        self.unanswered += usize::from(self.questions.send((module, places)).is_ok());
    }

    /// The answers that are ready or, with `wait`, all that are due.
    pub(crate) fn answers(&mut self, wait: bool) -> Vec<Names> {
        let answers: Vec<_> = if wait {
            self.answers.iter().take(self.unanswered).collect()
        } else {
            self.answers.try_iter().collect()
        };
        self.unanswered -= answers.len();
        answers
    }
}
