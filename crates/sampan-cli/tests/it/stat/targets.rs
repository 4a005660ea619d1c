//! `sampan stat` on each kind of target.

use std::process::{Command, Stdio};

use sampan_testkit::{
    Cgroup, Child, Guest, Setting, User, program, require_root, run, sampan, sampan_path, succeed,
    wait_until,
};

use super::{Writers, objects, value};

fn values(stat: &mut Command) -> Vec<f64> {
    objects(&succeed(stat).stderr).iter().map(value).collect()
}

fn stat(arguments: &[&str]) -> Command {
    let mut stat = sampan();
    stat.args(["stat", "-j"]).args(arguments);
    stat
}

fn a_command_is_counted_with_its_threads_and_children_unless_told_not_to() {
    let (writers, event) = Writers::program();
    let orders = ["main 1", "tree 4", "fork 200"];
    assert_eq!(values(stat(&["-e", &event]).arg(&writers).args(orders)), [211.0]);
    assert_eq!(values(stat(&["-i", "-e", &event]).arg(&writers).args(orders)), [1.0]);
}

fn a_process_is_counted_until_it_exits_or_we_are_interrupted() {
    for interrupt in [false, true] {
        let mut writers = Writers::start();
        writers.obey("park 3");
        let pid = writers.child.id().to_string();
        let mut stat = stat(&["-e", &writers.event, "-p", &pid, "-I", "10ms", "-o", "-"]);
        let mut stat = Child::spawn(stat.stdout(Stdio::piped()));
        stat.read_line();
        writers.obey("write");
        writers.obey("fork 10");
        if interrupt {
            stat.signal(2)
        } else {
            drop(writers)
        }
        let output = stat.finish();
        assert!(output.status.success(), "{output}");
        assert_eq!(objects(&output.stdout).iter().map(value).sum::<f64>(), 16.0);
    }
}

fn a_thread_is_counted_alone() {
    let mut writers = Writers::start();
    writers.obey("park 3");
    let tid = writers.child.id().to_string();
    let mut stat = stat(&["--per-thread", "-e", &writers.event, "-t", &tid]);
    let mut stat = Child::piped(stat.args(["sh", "-c", "echo; cat"]).stderr(Stdio::piped()));
    stat.read_line();
    for order in ["write", "short 3", "main 40"] {
        writers.obey(order);
    }
    let rows = objects(&stat.finish().stderr);
    assert_eq!((rows.len(), value(&rows[0])), (1, 40.0));
    assert_eq!(rows[0]["thread"], format!("writers-{tid}"));
}

fn a_delay_leaves_out_the_start() {
    let (writers, event) = Writers::program();
    let output = succeed(stat(&["-e", &event, "-D", "1h"]).arg(&writers).arg("main 5"));
    assert_eq!(objects(&output.stderr)[0]["counter-value"], "<not counted>");

    let mut stat = stat(&["-e", &event, "-D", "50ms", "-I", "10", "-o", "/dev/stdout"]);
    let mut stat = Child::piped(stat.arg(&writers));
    wait_until("counting to begin", || stat.read_line().starts_with('{'));
    stat.send_line("tree 4");
    let text = stat.finish().stdout;
    let rows = text.lines().filter(|line| line.starts_with('{')).flat_map(objects);
    assert_eq!(rows.map(|row| value(&row)).sum::<f64>(), 10.0);
}

fn a_cgroup_is_counted_without_what_is_outside() {
    require_root();
    let (writers, event) = Writers::program();
    let cgroup = Cgroup::create();
    let script = r#""$0" "main 1000"; echo $$ > "$1/cgroup.procs"; "$0" "tree 10""#;
    for mode in ["-r1", "-A"] {
        let mut stat = stat(&["-e", &event, "-G", cgroup.name(), mode, "sh", "-c", script]);
        assert_eq!(values(stat.arg(&writers).arg(cgroup.path())).iter().sum::<f64>(), 55.0);
    }
}

fn a_filter_belongs_to_the_event_before_it() {
    require_root();
    let write = "syscalls:sys_enter_write";
    let mut stat = stat(&["-e", write, "--filter", "count == 2", "-e", write]);
    assert_eq!(values(stat.args(["sh", "-c", "echo a; echo b; echo long"])), [2.0, 3.0]);
}

fn a_uprobe_leaves_the_command_able_to_fork_and_start_threads() {
    require_root();
    let writers = program("writers");
    let events = format!("{0}:write_once,{0}:write_once%return", writers.display());
    let orders = ["main 1", "tree 4", "fork 200"];
    assert_eq!(values(stat(&["-e", &events]).arg(&writers).args(orders)), [211.0; 2]);
}

fn an_ordinary_user_is_told_that_a_uprobe_takes_root() {
    let output = run(&mut stat(&["-e", "libc:malloc", "true"]));
    assert!(
        output.stderr.contains("run as root") && !output.stderr.contains("inherit"),
        "{output}"
    );
    assert_eq!(output.status.code(), Some(125));
}

fn the_whole_machine_is_counted_on_each_cpu_that_is_online() {
    let _offline = Setting::cpu_offline(2);
    let cpus = |arguments: &[&str]| {
        let output =
            succeed(stat(&["-A", "-e", "cpu-clock,cycles", "-d", "200ms"]).args(arguments));
        let rows = objects(&output.stderr);
        let (clocks, cycles) = rows.split_at(rows.len() / 2);
        assert!(clocks.iter().all(|row| value(row) >= 190.0), "{output}");
        assert!(cycles.iter().all(|row| value(row) > 0.0), "{output}");
        let cpus: Vec<_> =
            clocks.iter().map(|row| row["cpu"].as_str().unwrap().to_owned()).collect();
        (cpus.join(","), output.stderr.contains("CPU 2 is not online"))
    };
    assert_eq!(cpus(&["-a"]), ("0,1,3".into(), false));
    assert_eq!(cpus(&["-C", "1-3"]), ("1,3".into(), true));
    assert_eq!(run(&mut stat(&["-C", "2", "-d", "1ms"])).status.code(), Some(1));

    let mut followed = stat(&["--per-thread", "-a", "-e", "task-clock"]);
    let text = succeed(followed.arg(program("writers")).arg("tree 3")).stderr;
    assert!(text.contains("\"w3-") && text.contains("\"kthreadd-2\""), "{text}");
    let denied = run(User::Ordinary.sampan().args(["stat", "-a", "true"]));
    assert!(denied.status.code() == Some(125) && denied.stderr.contains("paranoid=0"), "{denied}");
}

fn a_commands_times_leave_out_the_children_of_the_shell_that_became_sampan() {
    let mut shell = Command::new("sh");
    shell
        .args(["-c", r#""$0" 500 && exec "$1" stat true"#])
        .arg(program("spin"))
        .arg(sampan_path());
    let text = succeed(&mut shell).stderr;
    let user = text.lines().find_map(|line| line.strip_suffix(" seconds user")).expect(&text);
    assert!(user.trim().parse::<f64>().unwrap() < 0.25, "{text}");
}

sampan_testkit::tests![
    a_commands_times_leave_out_the_children_of_the_shell_that_became_sampan,
    a_command_is_counted_with_its_threads_and_children_unless_told_not_to.as_each_user(),
    a_process_is_counted_until_it_exits_or_we_are_interrupted,
    a_thread_is_counted_alone,
    a_delay_leaves_out_the_start,
    a_cgroup_is_counted_without_what_is_outside,
    a_filter_belongs_to_the_event_before_it,
    a_uprobe_leaves_the_command_able_to_fork_and_start_threads,
    an_ordinary_user_is_told_that_a_uprobe_takes_root.as_ordinary_user(),
    the_whole_machine_is_counted_on_each_cpu_that_is_online.only_in(Guest::FourCpus),
];
