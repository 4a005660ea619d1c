//! Outputs in a folder where another user has been first.

use std::fs;
use std::os::unix::fs::MetadataExt;

use sampan_testkit::{Child, sampan, tool, wait_until};

use super::{SECRET, as_other, call, shared_folder, shell};

/// One call for each way in which an output is opened, with `OUT` for its path.
const WRITERS: [&str; 7] = [
    "record -o OUT -- true",
    "record --flamegraph OUT -o other.data -- true",
    "convert -i input.data -o OUT",
    "report -i input.data -o OUT",
    "stat -e task-clock -o OUT -- true",
    "stat -e task-clock --append -o OUT -- true",
    "trace -o OUT -- true",
];

fn nothing_planted_redirects_or_stalls_an_output() {
    let folder = shared_folder();
    call(&folder, "record -o input.data -- true");
    shell(&folder, &format!("echo {SECRET} | tee secret > closed/out; mkfifo -m 600 fifo"));
    let guarded = || shell(&folder, "cat secret closed/*; ls -A closed");
    let before = guarded();
    for (plant, path) in [
        ("ln -s secret out", "out"),
        ("ln -s closed/out out", "out"),
        ("ln -s closed/new out", "out"),
        ("ln -s closed out", "out/out"),
        ("ln -s closed out", "out/new"),
        ("ln -s fifo out", "out"),
        ("ln -s /dev/null out", "out"),
        ("mkfifo out", "out"),
        ("", "out"),
    ] {
        for writer in WRITERS {
            // In a sticky folder, the other user cannot replace root's files either.
            shell(&folder, "chmod 1777 .; rm -f out out.old");
            as_other(&folder, &format!("{plant}\nln -s secret out.old"));
            if plant.is_empty() {
                shell(&folder, "ln secret out");
            }
            let output = call(&folder, &writer.replace("OUT", path));
            assert_eq!(guarded(), before, "{plant}: {writer}");
            // A recording takes the place of a link, and does not follow it.
            let is_replaced = output.status.success()
                && writer.contains(if writer.starts_with("record") { "-o OUT" } else { "convert" })
                && fs::symlink_metadata(folder.join(path)).unwrap().is_file();
            assert!(
                is_replaced || output.stderr.contains("another user"),
                "{plant}: {writer}: {output}"
            );
        }
    }
}

fn another_users_links_lead_wherever_that_user_may_write() {
    let folder = shared_folder();
    call(&folder, "record -o input.data -- true");
    as_other(&folder, "mkdir theirs; ln -s theirs link; touch theirs/out; chmod 6777 theirs/out");
    call(&folder, "report -i input.data -o link/out");
    assert_eq!(fs::metadata(folder.join("theirs/out")).unwrap().mode() & 0o7000, 0);
    for writer in WRITERS {
        let output = call(&folder, &writer.replace("OUT", "link/out"));
        assert!(output.status.success(), "{writer}: {output}");
        assert!(fs::metadata(folder.join("theirs/out")).unwrap().len() > 0, "{writer}");
        shell(&folder, ": > theirs/out");
    }
}

fn a_folder_in_the_place_of_the_old_file_is_named_and_costs_no_recording() {
    let folder = shared_folder();
    shell(&folder, "echo earlier > perf.data");
    as_other(&folder, "mkdir perf.data.old");
    let output = call(&folder, "record -- true");
    assert!(output.stderr.contains("cannot become perf.data.old"), "{output}");
    assert_eq!(
        shell(&folder, "cat perf.data; ls -A"),
        "earlier\nclosed\nperf.data\nperf.data.old\n"
    );
}

fn a_folder_that_is_swapped_during_a_recording_redirects_nothing() {
    let folder = shared_folder();
    as_other(&folder, "mkdir out");
    let mut record = sampan();
    record.current_dir(&folder).args(["record", "-o", "out/data", "--flamegraph", "out/svg", "--"]);
    let recorder = Child::piped(record.arg(tool("cat")));
    wait_until("the recording", || folder.join("out/data").exists());
    as_other(&folder, "mv out moved; ln -s closed out");
    assert!(recorder.finish().status.success());
    assert_eq!(shell(&folder, "ls -A closed moved"), "closed:\n\nmoved:\ndata\nsvg\n");
}

fn a_planted_input_is_refused() {
    let folder = shared_folder();
    shell(&folder, &format!("echo 'app;{SECRET} 1' > closed/stacks"));
    for plant in ["mkfifo perf.data", "ln -sf closed/stacks perf.data"] {
        as_other(&folder, plant);
        let output = call(&folder, "report");
        assert!(output.stdout.is_empty() && output.stderr.contains("another user"), "{output}");
    }
    // A pipe that root was handed is root's to use, whoever made it, as under sudo.
    let piped = "cat closed/stacks | { chown $OTHER /dev/stdin; \"$0\" report -i /dev/stdin; }";
    let mut command = super::script(&folder, piped);
    let output = sampan_testkit::succeed(command.arg(sampan_testkit::sampan_path()));
    assert!(output.stdout.contains(SECRET), "{output}");
}

sampan_testkit::tests![
    nothing_planted_redirects_or_stalls_an_output,
    another_users_links_lead_wherever_that_user_may_write,
    a_folder_in_the_place_of_the_old_file_is_named_and_costs_no_recording,
    a_folder_that_is_swapped_during_a_recording_redirects_nothing,
    a_planted_input_is_refused,
];
