//! The kit keeps its promises, on the host and in the guests.

use std::path::Path;
use std::process::Command;
use std::{env, fs};

use sampan_testkit::{
    Cgroup, Child, Guest, Setting, User, is_root, program, rerun, run, scratch, succeed,
};

fn an_ordinary_user_runs_programs_and_writes_scratch_files() {
    assert!(!is_root());
    succeed(Command::new(program("spin")).arg("1"));
    fs::write(scratch().join("file"), "text").unwrap();
}

fn a_command_runs_as_each_user() {
    for user in User::each() {
        let id = succeed(user.command("id").arg("-u")).stdout;
        assert_eq!(id == "0\n", user == User::Root);
    }
}

fn a_dropped_child_is_gone() {
    let mut cat = Child::piped(&mut Command::new("cat"));
    cat.send_line("ready");
    assert_eq!(cat.read_line(), "ready");
    let entry = format!("/proc/{}", cat.id());
    drop(cat);
    assert!(!Path::new(&entry).exists());
}

fn a_cgroup_holds_its_command_and_is_removed() {
    let cgroup = Cgroup::create();
    let groups = succeed(cgroup.command("cat").arg("/proc/self/cgroup")).stdout;
    assert!(groups.contains(&format!("0::/{}\n", cgroup.name())), "{groups}");
    let path = cgroup.path().to_owned();
    drop(cgroup);
    assert!(!path.exists());
}

fn a_rerun_happens_under_its_wrapper() {
    let output = rerun(&["env", "WORD=wrapped"], || println!("{}", env::var("WORD").unwrap()));
    assert_eq!(output.stdout, "wrapped\n");
}

fn compiles_c_from_text() {
    let seven = sampan_testkit::compile_c("seven", "int main(void) { return N; }", &["-DN=7"]);
    assert_eq!(run(&mut Command::new(seven)).status.code(), Some(7));
}

fn a_missing_tool_skips_a_test_but_fails_it_in_ci() {
    let without_tools = |ci| {
        let mut harness = Command::new(env::current_exe().unwrap());
        run(harness.env_clear().env("CI", ci).arg("compiles_c_from_text"))
    };
    let skipped = without_tools("");
    assert!(skipped.status.success(), "{skipped}");
    assert!(skipped.stdout.contains("ignored (gcc is not installed"), "{skipped}");
    let failed = without_tools("true");
    assert!(!failed.status.success(), "{failed}");
    assert!(failed.stdout.contains("gcc is not installed"), "{failed}");
}

fn a_cpu_goes_offline_and_comes_back() {
    let online = || fs::read_to_string("/sys/devices/system/cpu/online").unwrap();
    let offline = Setting::cpu_offline(2);
    assert_eq!(online(), "0-1,3\n");
    drop(offline);
    assert_eq!(online(), "0-3\n");
}

fn return_addresses_are_signed() {
    succeed(&mut Command::new(program("signs_returns")));
}

sampan_testkit::tests![
    a_cpu_goes_offline_and_comes_back.only_in(Guest::FourCpus),
    return_addresses_are_signed.only_in(Guest::FourCpus),
    an_ordinary_user_runs_programs_and_writes_scratch_files
        .as_ordinary_user()
        .also_in(Guest::OneCpu),
    a_command_runs_as_each_user,
    a_dropped_child_is_gone,
    a_cgroup_holds_its_command_and_is_removed.also_in(Guest::FourCpus),
    a_rerun_happens_under_its_wrapper,
    compiles_c_from_text,
    a_missing_tool_skips_a_test_but_fails_it_in_ci,
];
