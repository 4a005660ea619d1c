//! Registers tests and decides which of them run here.

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Trial};

use crate::guest::{Guest, guest};
use crate::isolate::{self, Run};
use crate::machine::Machine;
use crate::user::User;

/// Defines the `main` of a test binary, which runs what its modules list with [`tests!`](crate::tests).
#[macro_export]
macro_rules! main {
    () => {
        fn main() -> ::std::process::ExitCode {
            $crate::main(env!("CARGO_MANIFEST_DIR"), option_env!("CARGO_BIN_EXE_sampan"))
        }
    };
}

/// Lists a module's test functions, each with any methods of [`Test`].
///
/// `tests![..discover()]` takes a `Vec<Test>` that is made at run time.
#[macro_export]
macro_rules! tests {
    (..$tests:expr) => {
        $crate::inventory::submit!($crate::Topic { module: module_path!(), tests: || $tests });
    };
    ($($name:ident $(.$method:ident($($argument:expr),*))*),* $(,)?) => {
        $crate::tests![..vec![
            $($crate::Test::new(stringify!($name), $name)$(.$method($($argument),*))*),*
        ]];
    };
}

/// The tests of one module.
pub struct Topic {
    /// The module's path.
    pub module: &'static str,
    /// Lists the tests.
    pub tests: fn() -> Vec<Test>,
}

inventory::collect!(Topic);

/// A test, with where and as whom it runs. It fails by panicking.
#[derive(Clone)]
pub struct Test {
    name: String,
    body: Arc<dyn Fn() + Send + Sync>,
    users: Vec<User>,
    on_host: bool,
    guests: Vec<Guest>,
    machines: Vec<Machine>,
}

impl Test {
    /// A test that runs on the host, as the current user.
    pub fn new(name: impl Into<String>, body: impl Fn() + Send + Sync + 'static) -> Self {
        let (name, body) = (name.into(), Arc::new(body));
        Self {
            name,
            body,
            users: Vec::new(),
            on_host: true,
            guests: Vec::new(),
            machines: Vec::new(),
        }
    }

    /// Makes two tests of it, `NAME::as_root` and `NAME::as_user`.
    ///
    /// The second cannot count on tools in root's home, such as `rustc` and perf 6.12.
    pub fn as_each_user(mut self) -> Self {
        self.users = vec![User::Root, User::Ordinary];
        self
    }

    /// Runs the whole test without privileges, as `NAME::as_user`.
    pub fn as_ordinary_user(mut self) -> Self {
        self.users = vec![User::Ordinary];
        self
    }

    /// Runs it in this guest, on each kernel, and not on the host.
    pub fn only_in(mut self, guest: Guest) -> Self {
        self.on_host = false;
        self.also_in(guest)
    }

    /// Runs it in this guest too, on each kernel.
    pub fn also_in(mut self, guest: Guest) -> Self {
        self.guests.push(guest);
        self
    }

    /// Runs it, and all that it starts, on this simulated machine, as `NAME::on_MACHINE`. That needs root.
    pub fn on(self, machine: Machine) -> Self {
        self.on_each([machine])
    }

    /// Runs it on each of these simulated machines.
    pub fn on_each(mut self, machines: impl IntoIterator<Item = Machine>) -> Self {
        self.machines.extend(machines);
        self
    }

    fn for_each_machine(self) -> Vec<Test> {
        if self.machines.is_empty() {
            return vec![self];
        }
        let variant = |&machine: &Machine| Test {
            name: format!("{}::on_{machine}", self.name).replace('-', "_"),
            machines: vec![machine],
            ..self.clone()
        };
        self.machines.iter().map(variant).collect()
    }

    fn for_each_user(self) -> Vec<Test> {
        if self.users.is_empty() {
            return vec![self];
        }
        let variant = |&user: &User| Test {
            name: format!("{}::as_{user}", self.name),
            users: vec![user],
            ..self.clone()
        };
        self.users.iter().map(variant).collect()
    }

    fn into_trial(self, run: Arc<Run>) -> Trial {
        Trial::ignorable_test(self.name.clone(), move || {
            if !self.on_host && guest().is_none() {
                let reason = format!("runs in the {} guest", self.guests[0]);
                return Ok(Completion::ignored_with(reason));
            }
            run.test(&self.name, self.users.first().copied(), self.machines.first().copied())
        })
    }
}

fn registered() -> Vec<Test> {
    let mut all = Vec::new();
    for topic in inventory::iter::<Topic> {
        for mut test in (topic.tests)() {
            if let Some((_binary, module)) = topic.module.split_once("::") {
                test.name = format!("{module}::{}", test.name);
            }
            all.extend(test.for_each_machine().into_iter().flat_map(Test::for_each_user));
        }
    }
    all.sort_by(|a, b| a.name.cmp(&b.name));
    all
}

/// Runs the tests that the command line selects, or the one that this process was started for.
pub fn main(manifest_folder: &str, sampan: Option<&str>) -> ExitCode {
    let checkout = Path::new(manifest_folder).ancestors().nth(2).expect("a crate in crates/");
    crate::places::set_checkout(checkout);
    let mut tests = registered();
    if let Some(name) = isolate::assigned_test() {
        let test = tests.iter().find(|test| test.name == name).expect("a registered test");
        return isolate::run_here(&*test.body);
    }

    let mut arguments = Arguments::from_args();
    if let Some(guest) = guest() {
        tests.retain(|test| test.guests.contains(&guest));
        // Guest tests change the whole machine: its settings, and which CPUs are online.
        arguments.test_threads = Some(1);
    }
    let run = Arc::new(Run::new(sampan.map(PathBuf::from), !arguments.nocapture));
    let trials = tests.into_iter().map(|test| test.into_trial(run.clone())).collect();
    libtest_mimic::run(&arguments, trials).exit_code()
}
