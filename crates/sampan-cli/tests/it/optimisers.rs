//! From a recording to an optimised program, through the real BOLT, AutoFDO, llvm-profgen and clang.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use sampan::records::{Branch, EventDescription, Record, Sample};
use sampan::{Pid, Writer};
use sampan_testkit::{Child, repository, run, sampan, scratch, succeed, tests, tool, wait_until};

/// About a third of a second.
const ROUNDS: &str = "60000000";
const FOR_BOLT: &[&str] = &["-Wl,-q"];
const FOR_CLANG: &[&str] = &["-gdwarf-4", "-fdebug-info-for-profiling"];

fn llvm(name: &str) -> Command {
    Command::new(tool(&format!("/usr/lib/llvm-19/bin/{name}")))
}

/// A build of `lopsided.c`, by default in a folder whose name a shell would mangle.
struct Project {
    folder: PathBuf,
    program: PathBuf,
}

impl Project {
    fn build(flags: &[&str]) -> Self {
        Self::build_in("it's $here", flags)
    }

    fn build_in(folder: &str, flags: &[&str]) -> Self {
        // The optimisers run perf to read a recording.
        tool("perf");
        let folder = scratch().join(folder);
        std::fs::create_dir(&folder).unwrap();
        let project = Self { program: folder.join("lopsided"), folder };
        succeed(project.clang("lopsided").args(flags));
        project
    }

    fn clang(&self, output: &str) -> Command {
        let mut clang = llvm("clang");
        clang.current_dir(&self.folder).args(["-O2", "-Wl,--build-id", "-o", output, "-I"]);
        clang.arg(repository("tests/include")).arg(repository("tests/programs/lopsided.c"));
        clang
    }

    fn record(&self) -> Command {
        let mut record = sampan();
        record.current_dir(&self.folder).args(["record", "--pgo"]);
        record
    }

    /// Runs the command that `record` printed on the line after `heading`.
    fn follow(&self, advice: &str, heading: &str) {
        let command = advice.lines().skip_while(|line| !line.ends_with(heading)).nth(1);
        let mut shell = Command::new(tool("bash"));
        succeed(shell.current_dir(&self.folder).args(["-c", command.expect(advice)]));
    }

    fn read(&self, name: &str) -> String {
        std::fs::read_to_string(self.folder.join(name)).unwrap()
    }

    fn assert_same_output(&self, optimised: &str) {
        let output = |program: &Path| succeed(Command::new(program).arg("12345")).stdout;
        assert_eq!(output(&self.folder.join(optimised)), output(&self.program));
    }

    fn optimise_with_bolt(&self) {
        let mut bolt = llvm("llvm-bolt");
        bolt.current_dir(&self.folder).args(["lopsided", "-o", "bolted", "-data=lopsided.fdata"]);
        let log = succeed(bolt.args(["-reorder-blocks=ext-tsp", "-reorder-functions=cdsort"]));
        assert!(log.stdout.contains("have non-empty execution profile"), "{log}");
        assert!(!log.stdout.contains("BOLT-INFO: 0 out of"), "{log}");
        self.assert_same_output("bolted");
    }

    fn optimise_with_clang(&self) {
        let mut clang = self.clang("tuned");
        clang.args(FOR_CLANG).args(["-fprofile-sample-use=lopsided.prof"]);
        let log = succeed(clang.arg("-Rpass-analysis=sample-profile"));
        assert!(log.stderr.contains("samples from profile"), "{log}");
        self.assert_same_output("tuned");
    }

    /// The samples or instructions that BOLT's profile gives each function.
    fn bolt_totals(&self) -> BTreeMap<String, u64> {
        let mut totals = BTreeMap::new();
        for line in self.read("lopsided.fdata").lines().filter(|line| line.starts_with("1 ")) {
            let fields: Vec<_> = line.split(' ').collect();
            let count: u64 = fields.last().unwrap().parse().unwrap();
            *totals.entry(fields[1].to_owned()).or_default() += count;
        }
        totals
    }

    /// Each function's total and the count of its entries, in clang's profile.
    fn clang_totals(&self) -> BTreeMap<String, (u64, u64)> {
        let mut merge = llvm("llvm-profdata");
        merge.current_dir(&self.folder).args(["merge", "--sample", "--text", "lopsided.prof"]);
        let text = succeed(merge.args(["-o", "-"])).stdout;
        let head = |line: &str| {
            let fields: Vec<_> = line.split(':').collect();
            (fields[0].to_owned(), (fields[1].parse().unwrap(), fields[2].parse().unwrap()))
        };
        text.lines().filter(|line| !line.starts_with(' ')).map(head).collect()
    }

    fn assert_profiles_name_the_hot_function(&self, advice: &str) {
        tool("create_llvm_prof");
        self.follow(advice, "for BOLT:");
        self.follow(advice, "for clang:");
        let (bolt, clang) = (self.bolt_totals(), self.clang_totals());
        // With branch stacks BOLT counts branches, and most of those are the caller's.
        if advice.contains(" -nl ") {
            assert!(advice.contains("-fno-inline"), "{advice}");
            assert_eq!(bolt.iter().max_by_key(|it| it.1).unwrap().0, "often", "{bolt:?}");
            assert_eq!(clang.iter().max_by_key(|it| it.1).unwrap().0, "often", "{clang:?}");
        }
        assert!(bolt["often"] > 4 * bolt.get("seldom").unwrap_or(&0), "{bolt:?}");
        assert!(clang["often"].0 > 4 * clang.get("seldom").map_or(0, |it| it.0), "{clang:?}");
    }
}

fn the_printed_commands_lead_to_optimised_programs() {
    let project = Project::build(&[FOR_BOLT, FOR_CLANG].concat());
    let advice = succeed(project.record().args(["--", "./lopsided", ROUNDS])).stderr;
    project.assert_profiles_name_the_hot_function(&advice);
    project.optimise_with_bolt();
    project.optimise_with_clang();
}

fn a_program_that_a_script_starts_is_the_one_to_optimise() {
    let project = Project::build(&[FOR_BOLT, FOR_CLANG, &["-no-pie"]].concat());
    let script = format!("./lopsided {ROUNDS} & ./lopsided 1000000; wait");
    let advice = succeed(project.record().args(["--", "sh", "-c", &script])).stderr;
    project.assert_profiles_name_the_hot_function(&advice);
}

fn a_process_that_was_already_running_gives_both_profiles() {
    let project = Project::build(&[FOR_BOLT, FOR_CLANG].concat());
    let mut program = Child::piped(Command::new(&project.program).args([ROUNDS, "wait"]));
    assert_eq!(program.read_line(), "ready");
    let mut record = project.record();
    let record =
        Child::spawn(record.args(["-p", &program.id().to_string()]).stderr(Stdio::piped()));
    wait_until("the recording has begun", || project.folder.join("perf.data").exists());
    program.send_line("go");
    let recorded = record.finish();
    assert!(recorded.status.success(), "{recorded}");
    project.assert_profiles_name_the_hot_function(&recorded.stderr);
}

/// The address of `dispatch`, and for each instruction that of the next one.
fn disassemble(program: &Path) -> (u64, BTreeMap<u64, u64>) {
    let mut objdump = Command::new(tool("objdump"));
    let listing = succeed(objdump.args(["-d", "--no-show-raw-insn"]).arg(program)).stdout;
    let hex = |text: &str| u64::from_str_radix(text.trim(), 16).ok();
    let dispatch = listing.lines().find_map(|line| hex(line.strip_suffix("<dispatch>:")?));
    let starts: Vec<_> =
        listing.lines().filter_map(|line| hex(line.split_once(":\t")?.0)).collect();
    (dispatch.unwrap(), starts.windows(2).map(|pair| (pair[0], pair[1])).collect())
}

/// The stopped child of a stepping program, and the branches that it took within the program, oldest first.
fn taken_branches(stepper: &mut Child, program: &Path) -> (Pid, Vec<Branch>) {
    let (dispatch, next) = disassemble(program);
    let pid = Pid::new(stepper.read_line().parse().unwrap());
    let mut addresses = std::iter::from_fn(|| u64::from_str_radix(&stepper.read_line(), 16).ok());
    let bias = addresses.next().unwrap() - dispatch;
    let steps = addresses.map(|address| address.wrapping_sub(bias));
    let steps: Vec<_> = steps.skip_while(|&address| address != dispatch).collect();
    let inside = steps.windows(2).take_while(|pair| next.contains_key(&pair[1]));
    let taken = inside.filter(|pair| next[&pair[0]] != pair[1]);
    (pid, taken.map(|pair| Branch::new(pair[0] + bias, pair[1] + bias)).collect())
}

fn single_stepped_branches_give_the_true_counts() {
    // BOLT cuts a path at its first space when it compares build ids.
    let project = Project::build_in("plain", &[FOR_BOLT, FOR_CLANG].concat());
    let mut stepper = Child::piped(Command::new(&project.program).args(["2000", "step"]));
    let (pid, mut branches) = taken_branches(&mut stepper, &project.program);
    // As if the CPU had guessed wrong each time that it came to the rarest target.
    let mut arrivals = BTreeMap::<u64, u32>::new();
    branches.iter().for_each(|branch| *arrivals.entry(branch.to).or_default() += 1);
    for branch in &mut branches {
        branch.mispredicted = arrivals[&branch.to] == 200;
        (branch.predicted, branch.cycles) = (!branch.mispredicted, 3);
    }

    let event = EventDescription::new("cycles:u").unwrap().with_branches("any,u").unwrap();
    let builder = Writer::builder().event(event).for_optimisers(true);
    let mut writer = builder.create(project.folder.join("perf.data")).unwrap();
    writer.add_process(pid).unwrap();
    for (time, stack) in (1..).zip(branches.chunks(32)) {
        let mut sample = Sample::new(pid, pid.main_thread(), time, stack.last().unwrap().to);
        sample.details_mut().branches = stack.iter().rev().copied().collect();
        writer.write(&[Record::from(sample)]).unwrap();
    }
    writer.finish().unwrap();
    stepper.finish();

    let mut perf2bolt = llvm("perf2bolt");
    perf2bolt.current_dir(&project.folder).args(["-p", "perf.data", "-o", "lopsided.fdata"]);
    let log = succeed(perf2bolt.arg("lopsided"));
    assert!(log.stdout.contains("matched build-id"), "{log}");
    let fdata = project.read("lopsided.fdata");
    let calls = |callee: &str| -> Vec<_> {
        let edge = format!(" 1 {callee} 0 ");
        fdata.lines().filter_map(|line| Some(line.split_once(&edge)?.1)).collect()
    };
    assert_eq!((calls("often"), calls("seldom")), (vec!["0 1800"], vec!["200 200"]), "{fdata}");
    project.optimise_with_bolt();

    let mut profgen = llvm("llvm-profgen");
    profgen.current_dir(&project.folder).args(["--binary=lopsided", "--perfdata=perf.data"]);
    succeed(profgen.arg("--output=lopsided.prof"));
    let totals = project.clang_totals();
    assert_eq!((totals["often"].1, totals["seldom"].1), (1800, 200), "{totals:?}");
    project.optimise_with_clang();

    let mut autofdo = Command::new(tool("create_llvm_prof"));
    autofdo.current_dir(&project.folder).args(["--binary=lopsided", "--profile=perf.data"]);
    succeed(autofdo.arg("--out=lopsided.prof"));
    let totals = project.clang_totals();
    assert_eq!((totals["often"].1, totals["seldom"].1), (1800, 200), "{totals:?}");
}

fn what_optimisers_cannot_read_is_refused_before_anything_runs() {
    let folder = scratch();
    for (flags, cause) in [
        ("-z", "cannot be used with"),
        ("--data", "cannot be used with"),
        ("--call-graph fp", "optimisers reject stacks"),
        ("-o -", "went through a pipe"),
    ] {
        let mut record = sampan();
        record.current_dir(&folder).args(["record", "--pgo"]).args(flags.split(' '));
        let output = run(record.args(["--", "touch", "ran"]));
        assert!(output.status.code() == Some(2) && output.stderr.contains(cause), "{output}");
        assert_eq!((output.stdout.len(), folder.read_dir().unwrap().count()), (0, 0));
    }
}

tests![
    the_printed_commands_lead_to_optimised_programs,
    a_program_that_a_script_starts_is_the_one_to_optimise,
    a_process_that_was_already_running_gives_both_profiles,
    single_stepped_branches_give_the_true_counts,
    what_optimisers_cannot_read_is_refused_before_anything_runs,
];
