//! Has each distinct address symbolized once, in the background or at once, and applies the results.

use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::time::{Duration, Instant};

use sampan_data::{Warning, WarningKind};

use super::Pipeline;
use crate::own_threads::IdleThread;
use crate::parallel;
use crate::symbolize::{Origin, Reply, Request};

/// Symbolizes one round of requests at a time, so that slow debug data never holds up unwinding.
pub(super) struct SymbolizerThread {
    requests: Sender<Vec<Request>>,
    replies: Receiver<Vec<Reply>>,
    is_busy: bool,
}

impl Pipeline {
    /// Gives [`symbolize_within`](Self::symbolize_within) a thread to work on. It ends when the pipeline is dropped.
    pub(crate) fn symbolize_on(&mut self, thread: IdleThread) {
        let ((requests, asked), (reply, replies)) = (mpsc::channel(), mpsc::channel());
        let (symbolizer, threads) = (self.symbolizer.clone(), self.symbolizer_threads());
        thread.run(move || {
            let answer = |round| reply.send(symbolizer.symbolize(round, false, threads));
            drop(asked.iter().try_for_each(answer));
        });
        self.symbolizer_thread = Some(SymbolizerThread { requests, replies, is_busy: false });
    }

    /// Has the symbolizer's thread work on the new addresses, and applies what it finds within `patience`.
    pub(crate) fn symbolize_within(&mut self, patience: Duration) {
        self.symbolize_jit(false);
        let start = Instant::now();
        while self.receive_symbols(patience.saturating_sub(start.elapsed())) {
            self.forget_idle_functions();
            let requests = self.take_requests();
            let Some(thread) = self.symbolizer_thread.as_mut().filter(|_| !requests.is_empty())
            else {
                return;
            };
            thread.is_busy = thread.requests.send(requests).is_ok();
        }
    }

    /// Symbolizes every address so far. JIT code that has no perf map line yet may still get one.
    pub(crate) fn symbolize(&mut self) {
        self.symbolize_jit(false);
        let function_offsets = self.resolver.as_ref().is_some_and(|it| it.detail.function_offsets);
        let (requests, threads) = (self.take_requests(), self.symbolizer_threads());
        self.apply_symbols(self.symbolizer.symbolize(requests, function_offsets, threads));
        self.receive_symbols(Duration::MAX);
    }

    /// Symbolizes every address for good, after the last sample.
    pub(crate) fn symbolize_finally(&mut self) {
        self.symbolize_jit(true);
        self.symbolize();
    }

    pub(crate) fn is_symbolizing(&self) -> bool {
        self.symbolizer_thread.as_ref().is_some_and(|thread| thread.is_busy)
    }

    /// Beside live processes, more threads would take CPU time from them, and could inherit their events.
    fn symbolizer_threads(&self) -> usize {
        if self.processes.is_live() { 1 } else { parallel::cores() }
    }

    fn symbolize_jit(&mut self, is_final: bool) {
        let now = self.now;
        self.symbolize_dumped(is_final);
        self.with_jit(|jit, processes, made| {
            if processes.modules.has_new_offsets() {
                jit.pass_names_to_binaries(processes);
            }
            jit.symbolize(now, is_final, processes, made);
        });
    }

    fn take_requests(&mut self) -> Vec<Request> {
        let mut requests = self.processes.modules.take_unsymbolized(|_| true);
        requests.retain(|(module, _)| !matches!(module.origin, Origin::Unknown));
        requests
    }

    /// Waits for the round that is under way, if any. Says whether the thread is free for another.
    fn receive_symbols(&mut self, timeout: Duration) -> bool {
        let Some(thread) = &mut self.symbolizer_thread else { return false };
        if thread.is_busy {
            let received = thread.replies.recv_timeout(timeout);
            thread.is_busy = matches!(received, Err(RecvTimeoutError::Timeout));
            if matches!(received, Err(RecvTimeoutError::Disconnected)) {
                self.symbolizer_thread = None;
                let text = "The symbolizer's thread panicked, so some code has no names; please report this bug.";
                self.aggregator.builder.warn(Warning::new(WarningKind::MissingNames, text));
                return false;
            }
            self.apply_symbols(received.unwrap_or_default());
        }
        !self.is_symbolizing()
    }

    fn apply_symbols(&mut self, replies: Vec<Reply>) {
        for (module, symbols) in replies {
            if self.resolver.is_some() {
                self.processes.modules.set_shared_symbols(&module, symbols);
            } else {
                let addresses = symbols.into_iter().map(|symbol| symbol.named).collect();
                let mut names = module.names(addresses);
                if let Some(capture) =
                    self.capture().filter(|_| matches!(module.origin, Origin::Runtime))
                {
                    names.untrusted_uid = capture.untrusted_uid();
                }
                self.emit(&mut names.into());
            }
        }
    }
}
