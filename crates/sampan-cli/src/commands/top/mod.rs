//! `sampan top`: the terminal viewer, on a live target.

mod control;
mod tail;

use std::os::fd::AsFd;
use std::process::{Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

use sampan::Recorder;
use sampan::internal::duration;
use sampan::internal::os::first_readable;
use sampan::internal::os::interrupt::Interrupts;

use crate::failure::{Failure, Outcome};
use crate::listing::SourceArguments;
use crate::run::{Run, Wake};
use crate::sampling::SamplingArguments;
use crate::target::TargetArguments;
use crate::viewer::{self, Request, Sampling, Viewer};
use control::{Action, Control, Update};
use tail::Tail;

#[derive(clap::Args)]
#[command(
    after_help = "In the viewer, Space stops and starts sampling, r resets, w saves, ? lists the keys and q quits.

Examples:
  sampan top -p 1234
  sampan top -- ./app
  sudo sampan top -a"
)]
pub(crate) struct Arguments {
    /// How often to show new samples
    #[arg(long, value_name = "TIME", default_value = "1s", value_parser = duration::parse)]
    refresh: Duration,

    #[command(flatten)]
    sources: SourceArguments,

    #[command(flatten)]
    sampling: SamplingArguments,

    #[command(flatten)]
    pub(super) target: TargetArguments,
}

pub(crate) fn run(arguments: &Arguments) -> Outcome {
    viewer::require_terminal("sampan record")?;
    let (tail, [stdout, stderr]) =
        Tail::start().map_err(|error| Failure::io("catch the command's output", error))?;
    let redirect = |command: &mut Command| {
        // The viewer owns the terminal, so the command must not read or write it.
        if std::io::IsTerminal::is_terminal(&std::io::stdin()) {
            command.stdin(Stdio::null());
        }
        command.stdout(stdout).stderr(stderr);
    };
    let mut run = Run::prepare_with(&arguments.target, Box::new(redirect))?;
    let recorder = arguments.sampling.builder(&run, &arguments.target).keep_history().start()?;
    run.start()?;
    let explored = explore(arguments, &mut run, &recorder);
    drop(recorder);
    let status = run.finish();
    tail.print();
    explored.and(status)
}

fn explore(arguments: &Arguments, run: &mut Run, recorder: &Recorder) -> Outcome<()> {
    let interrupts = Interrupts::catch().map_err(|error| Failure::io("catch signals", error))?;
    let mut sampling = if run.is_delayed() { Sampling::Stopped } else { Sampling::Running };
    thread::scope(|scope| {
        let ((sent, updates), (actions, received)) = (mpsc::channel(), mpsc::channel());
        let mut viewer = Viewer::open(arguments.target.title(), arguments.sources.annotator(None))?;
        let waker = viewer.waker().clone();
        let control =
            Control { recorder, refresh: arguments.refresh, updates: sent, waker: waker.clone() };
        scope.spawn(move || control.run(&received, sampling == Sampling::Running));
        // If that thread has died, its panic has closed the screen.
        let send = |action| drop(actions.send(action));
        loop {
            viewer.app.set_sampling(sampling);
            waker.clear();
            for update in updates.try_iter() {
                match update {
                    Update::Profile(profile) => viewer.app.show(*profile),
                    Update::Message(text) => viewer.app.tell(text),
                }
            }
            for request in viewer.turn()? {
                match (request, sampling) {
                    (Request::Quit, _) => return Ok(()),
                    (Request::Reset, _) => send(Action::Reset),
                    (Request::Save(path), _) => send(Action::Save(path)),
                    (Request::Toggle, Sampling::Ended) => {}
                    (Request::Toggle, was) => {
                        let is_on = was == Sampling::Stopped;
                        sampling = if is_on { Sampling::Running } else { Sampling::Stopped };
                        send(Action::Sample(is_on));
                    }
                }
                waker.wake();
            }
            if sampling == Sampling::Ended {
                first_readable(&[interrupts.as_fd(), waker.as_fd()], Some(viewer::IDLE));
                if interrupts.take().is_some() {
                    return Ok(());
                }
                continue;
            }
            sampling = match run.wait(Some(Instant::now() + viewer::IDLE), Some(waker.as_fd())) {
                Wake::Tick => continue,
                Wake::Begin => Sampling::Running,
                Wake::End if run.was_interrupted() => return Ok(()),
                Wake::End => Sampling::Ended,
            };
            send(Action::Sample(sampling == Sampling::Running));
        }
    })
}
