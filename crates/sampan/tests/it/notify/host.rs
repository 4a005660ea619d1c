//! A notifier is a good guest in its process.

use std::ffi::c_int;
use std::os::unix::process::CommandExt;
use std::process::Command;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, mpsc};
use std::thread;

use sampan::{Arming, ErrorKind, Notifier, Target};
use sampan_event::signal::with_signals_blocked;
use sampan_testkit::{require_root, wait_until};

use super::{Listener, WAYS, Way, burn, in_child, on_writes, write};

static HOST_SIGNALS: AtomicU64 = AtomicU64::new(0);

extern "C" fn host_handler(_: c_int) {
    HOST_SIGNALS.fetch_add(1, SeqCst);
}

fn handle(signal: c_int) {
    // SAFETY: the handler only adds to an atomic.
    unsafe { libc::signal(signal, host_handler as *const () as libc::sighandler_t) };
}

/// The signals that the calling thread blocks, ignores and handles.
fn signal_state() -> [String; 3] {
    let field = |key| sampan_event::procfs::status_field(sampan_event::thread::current(), key);
    ["SigBlk", "SigIgn", "SigCgt"].map(|key| field(key).unwrap())
}

fn takes_no_signal_that_is_in_use() {
    let warns_of_exec = |it: &Notifier| it.notes().iter().any(|note| note.contains("an exec"));
    for harmless in [libc::SIGURG, libc::SIGWINCH] {
        let notifier = Listener::start(Way::Hook, on_writes()).notifier;
        assert_eq!((notifier.signal(), warns_of_exec(&notifier)), (Some(harmless), false));
        drop(notifier);
        handle(harmless);
    }
    let first = Listener::start(Way::Hook, on_writes()).notifier.signal().unwrap();
    assert!(first >= libc::SIGRTMIN());
    handle(first);
    handle(libc::SIGIO);
    let listener = Listener::start(Way::Hook, on_writes());
    assert!(warns_of_exec(&listener.notifier));
    write(10);
    assert_eq!((listener.total(), HOST_SIGNALS.load(SeqCst)), (10, 0));

    let refusal = |builder| Listener::try_start(Way::Hook, builder, |_| {}).err().unwrap().kind();
    assert_eq!(refusal(on_writes().signal(first)), ErrorKind::Exhausted);
    for signal in [0, -1, 32, 65, libc::SIGKILL, libc::SIGSEGV, libc::SIGCHLD] {
        assert_eq!(refusal(on_writes().signal(signal)), ErrorKind::InvalidInput);
    }
    (libc::SIGRTMIN()..=libc::SIGRTMAX()).for_each(handle);
    assert_eq!(refusal(on_writes()), ErrorKind::Exhausted);
}

fn works_where_signals_were_blocked_and_restores_everything() {
    // The C library sets a handler of its own with the first thread.
    thread::spawn(|| ()).join().unwrap();
    with_signals_blocked(|| {
        let before = (signal_state(), std::fs::read_dir("/proc/self/fd").unwrap().count());
        for way in WAYS {
            let [first, second] = [(); 2].map(|()| Listener::start(way, on_writes()));
            write(10);
            assert_eq!(first.total(), 10);
            let registered = || {
                let blocked = signal_state()[0].clone();
                let registration = second.notifier.register_thread().unwrap();
                write(5);
                drop(registration);
                write(100);
                assert_eq!(signal_state()[0], blocked);
            };
            thread::scope(|scope| _ = scope.spawn(registered));
            write(10);
            assert_eq!(second.total(), 25);
        }
        assert_eq!((signal_state(), std::fs::read_dir("/proc/self/fd").unwrap().count()), before);
    });
}

fn leaves_a_handler_that_the_host_sets_later() {
    let listener = Listener::start(Way::Hook, on_writes().signal(libc::SIGRTMIN()));
    handle(libc::SIGIO);
    drop(listener);
    // SAFETY: the signal has a handler.
    unsafe { libc::raise(libc::SIGIO) };
    assert_eq!(HOST_SIGNALS.load(SeqCst), 1);
}

fn the_handler_keeps_errno_and_allocates_nothing() {
    // SAFETY: closing no descriptor only sets `errno`.
    let spoil = |_: &_| _ = unsafe { libc::close(-1) };
    let builder = on_writes().ring_size(4096).stack(true).arming(Arming::Automatic(2));
    let listener = Listener::try_start(Way::Hook, builder, spoil).unwrap();
    std::fs::metadata("/no/such/file").unwrap_err();
    let before = crate::count::allocations();
    write(1000);
    assert_eq!(std::io::Error::last_os_error().raw_os_error(), Some(libc::ENOENT));
    assert_eq!((crate::count::allocations(), listener.total()), (before, 1000));
}

fn signals_that_are_pending_at_the_drop_never_arrive() {
    let listener = Listener::start(Way::Hook, on_writes());
    with_signals_blocked(|| {
        write(50);
        let (seen, totals) = listener.stop();
        assert_eq!((seen[0], totals.lost), (0, 50));
    });
}

fn may_be_dropped_while_other_threads_take_signals() {
    let stop = AtomicBool::new(false);
    thread::scope(|scope| {
        for _ in 0..2 {
            scope.spawn(|| {
                while !stop.load(SeqCst) {
                    write(10)
                }
            });
        }
        for _ in 0..20 {
            let listener =
                Listener::start(Way::Hook, on_writes().target(Target::current_process()));
            wait_until("an overflow", || listener.seen()[0] > 0);
        }
        stop.store(true, SeqCst);
    });
}

fn a_full_signal_queue_neither_kills_nor_stalls() {
    let none = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
    // SAFETY: the call only reads the limit.
    assert_eq!(unsafe { libc::setrlimit(libc::RLIMIT_SIGPENDING, &none) }, 0);
    for builder in [on_writes(), on_writes().signal(libc::SIGRTMIN())] {
        let listener = Listener::start(Way::Hook, builder.arming(Arming::Automatic(1)));
        write(100);
        assert_eq!(listener.total(), 100);
    }
}

fn a_callback_that_panics_is_not_called_again() {
    for way in [Way::Closure, Way::Hook] {
        let listener = Listener::try_start(way, on_writes(), |_| panic!("on purpose")).unwrap();
        write(10);
        let totals = listener.stop().1;
        assert_eq!((totals.panicked, totals.delivered, totals.lost), (true, 1, 9));
    }
}

fn dropping_does_not_wait_for_ever_for_the_closure() {
    let (send, receive) = mpsc::sync_channel(0);
    let notifier = on_writes().on_overflow(move |it| _ = send.send(it.ip())).unwrap();
    write(10);
    drop(notifier);
    assert!(receive.iter().count() <= 1);
}

fn the_closure_may_stop_its_own_notifier() {
    let (slot, (send, stopped)) = (Arc::new(Mutex::new(None::<Notifier>)), mpsc::channel());
    let own = slot.clone();
    let stop = move |_: &_| {
        let notifier = own.lock().unwrap().take().unwrap();
        send.send(notifier.flush().and_then(|()| notifier.stop()).is_ok()).unwrap();
    };
    *slot.lock().unwrap() = Some(on_writes().on_overflow(stop).unwrap());
    write(10);
    assert_eq!(stopped.iter().collect::<Vec<_>>(), [true]);
}

fn a_forked_child_may_drop_its_copy_and_start_its_own() {
    for way in [Way::Closure, Way::Hook] {
        let mut listener = Some(Listener::start(way, on_writes()));
        let (channel, overflows) = on_writes().channel().unwrap();
        let child = || {
            assert_eq!(channel.pause().unwrap_err().kind(), ErrorKind::Unsupported);
            assert!(overflows.recv().is_err());
            let own = Listener::start(way, on_writes());
            write(7);
            drop(listener.take());
            write(7);
            assert_eq!(own.total(), 14);
        };
        assert_eq!(in_child(child), 0);
        write(10);
        assert_eq!(listener.unwrap().total(), 10);
    }
}

fn exec_under(event: &str) {
    for _ in 0..10 {
        let exec = || {
            let _hook = Listener::start(Way::Hook, Notifier::builder().event(event).period(50_000));
            burn();
            panic!("{}", Command::new("/bin/sh").args(["-c", "exit 0"]).exec());
        };
        assert_eq!(in_child(exec), 0);
    }
}

fn exec_leaves_no_signal_to_the_new_program() {
    exec_under("cpu-clock");
}

fn a_signal_that_is_pending_at_exec_does_not_end_the_new_program() {
    let unblocks = sampan_testkit::program("unblocks_signals");
    let path = std::ffi::CString::new(unblocks.as_os_str().as_encoded_bytes()).unwrap();
    let exec = || {
        let _hook = Listener::start(Way::Hook, on_writes());
        with_signals_blocked(|| {
            write(3);
            // SAFETY: the path and the list of arguments end as the call expects.
            unsafe { libc::execv(path.as_ptr(), [path.as_ptr(), std::ptr::null()].as_ptr()) };
        });
        panic!("{}", std::io::Error::last_os_error());
    };
    assert_eq!(in_child(exec), 0);
}

fn exec_survives_overflows_in_the_kernel() {
    require_root();
    exec_under("cpu-clock:uk");
}

sampan_testkit::tests![
    takes_no_signal_that_is_in_use,
    works_where_signals_were_blocked_and_restores_everything,
    leaves_a_handler_that_the_host_sets_later,
    the_handler_keeps_errno_and_allocates_nothing,
    signals_that_are_pending_at_the_drop_never_arrive,
    may_be_dropped_while_other_threads_take_signals,
    a_full_signal_queue_neither_kills_nor_stalls.as_each_user(),
    a_callback_that_panics_is_not_called_again,
    dropping_does_not_wait_for_ever_for_the_closure,
    the_closure_may_stop_its_own_notifier,
    a_forked_child_may_drop_its_copy_and_start_its_own,
    exec_leaves_no_signal_to_the_new_program.as_each_user(),
    a_signal_that_is_pending_at_exec_does_not_end_the_new_program.as_each_user(),
    exec_survives_overflows_in_the_kernel,
];
