//! What stays of a command line in the formats for sharing.

use sampan_data::{Pid, Tid};
use sampan_profile::{Format, ModuleKind, Profile, program_of_command};

use crate::example::{Example, report};

/// A process with this thread, binary and command line. In the last, `|` ends an argument.
fn process(name: &str, binary: &str, line: &str) -> Example {
    let mut example = Example::new();
    example.builder.module(binary, None, ModuleKind::User);
    example.add("main", |sample, builder| {
        sample.thread = builder.thread(Pid::new(9), Tid::new(9), name, line.replace('|', "\0"));
    });
    example
}

fn shared_names(profile: &Profile) -> [String; 2] {
    let shared = profile.without_arguments();
    let thread = shared.stacks().next().unwrap().0.thread();
    [thread.name().into(), thread.process().into()]
}

fn only_the_program_and_an_interpreters_script_stay() {
    for (words, expected) in [
        ("./app|--token|x.py", "./app"),
        ("/opt/My App/app|secret", "/opt/My App/app"),
        ("python3.12|-uB|-X|perf|-Wignore|my job.py|secret.py", "python3.12 my job.py"),
        ("python|-c|login('x.py')|x.py", "python"),
        ("python|-uc|x.py", "python"),
        ("python|-cx.py|y.py", "python"),
        ("python|-X|secret.py|-|x.py", "python"),
        ("python|-m|http.server|secret", "python -m http.server"),
        ("node|-e|x.js", "node"),
        ("node|--eval=1|x.js", "node"),
        ("node|--unknown|secret.js|app.js", "node"),
        ("node|--perf-basic-prof|--key=a.js|-r|b.js|app.js|c.js", "node app.js"),
        ("deno|eval|x.js", "deno"),
        ("deno|run|https://me:secret@host/x.ts", "deno"),
        ("/bin/sh|-ec|x.sh", "/bin/sh"),
        ("bash|-s|secret", "bash"),
        ("bash|-euo|pipefail|configure|secret", "bash configure"),
        ("perl|-ne|x.pl", "perl"),
        ("ruby|-I|lib|x.rb|secret", "ruby x.rb"),
        ("php|-r|x.php", "php"),
        ("env|TOKEN=x y|A=b|python|x.py|secret", "python x.py"),
        ("env|-u|secret|app", "env"),
        ("java|-Dpassword=x|-cp|a.jar|-jar|app.jar|secret", "java -jar app.jar"),
        ("java|-Xmx1g|--add-opens|a/b=c|com.Main|secret", "java com.Main"),
        ("java|-p|out|--module=app/p.Main|secret", "java --module app/p.Main"),
        ("java|--unknown=x|secret", "java"),
        ("node|--run=build|--|secret", "node"),
        ("php|--file=x.php|secret", "php --file x.php"),
        ("php|--|secret", "php"),
        ("java|@secrets|x", "java"),
        ("sha256sum|secret.sh", "sha256sum"),
    ] {
        assert_eq!(program_of_command(&words.split('|').collect::<Vec<_>>()), expected);
    }
}

fn a_word_counts_as_the_program_only_if_something_vouches_for_it() {
    for (name, binary, line, expected) in [
        ("tool", "/opt/a b/tool", "/opt/a b/tool|secret|", ["tool", "/opt/a b/tool"]),
        ("tool", "/opt/a b/tool", "/opt/a b/tool secret", ["tool", "/opt/a b/tool"]),
        ("link", "/bin/real", "/opt/a b/link|secret|", ["link", "link"]),
        ("x.py", "/bin/python3.11", "python3|./x.py|secret|", ["x.py", "python3 ./x.py"]),
        // Titles that took the place of the arguments.
        ("postgres", "/bin/postgres", "postgres: me secret idle|", ["postgres", "postgres"]),
        ("srv", "/bin/srv", "secret|", ["srv", "srv"]),
        ("srv", "/bin/srv", "run https://me:secret@host/srv|", ["srv", "srv"]),
        ("srv secret", "/bin/srv", "srv secret|", ["srv", "srv"]),
        (
            "npm exec secret",
            "/bin/node",
            "node|/bin/npm|exec|secret-too|",
            ["npm", "node /bin/npm"],
        ),
        ("w -psecret", "/bin/perl", "perl|x.pl|secret|", ["w", "perl x.pl"]),
        ("w:secret", "/bin/perl", "perl|x.pl|secret|", ["w", "perl x.pl"]),
        ("w me:secret@db", "/bin/perl", "perl|x.pl|pg://me:secret@db|", ["w", "perl x.pl"]),
        // Names that threads have for other reasons.
        ("VM Thread", "/bin/java", "java|-XX:GCThreads=4|", ["VM Thread", "java"]),
        ("worker 4", "/bin/srv", "srv|-j|4|", ["worker 4", "srv"]),
        ("Web Content", "/bin/srv", "Web Content", ["Web Content", "Web Content"]),
        ("kworker/0:1", "/bin/srv", "kworker/0:1|", ["kworker/0:1", "kworker/0:1"]),
    ] {
        assert_eq!(shared_names(&process(name, binary, line).finish()), expected, "{line}");
    }
}

fn a_title_that_is_one_string_keeps_only_what_is_certain() {
    for (title, expected) in [
        ("make -j4 TOKEN=secret", "make"),
        ("/opt/a b/tool secret", "/opt/a b/tool"),
        ("python3 -u job.py secret", "python3 job.py"),
        ("python3 -X key=a secret.py job.py", "python3"),
        ("java -Dpassword=a secret.word -jar app.jar", "java"),
        ("env TOKEN=a secret tool secret", "tool"),
        ("env TOKEN=a secret other", "env"),
        ("/usr/bin/perf record -o secret -g ./tool -- secret", "./tool"),
        ("/usr/bin/perf record -a -- other secret", "/usr/bin/perf"),
        ("process 9: tool secret, process 10: secret", "process 9: tool"),
        ("the whole machine", "the whole machine"),
    ] {
        let mut example = process("tool", "/opt/a b/tool", "tool|secret|");
        example.builder.facts_mut().command = Some(title.into());
        let shared = example.finish().without_arguments();
        assert_eq!(shared.facts().command.as_deref(), Some(expected));
    }
}

fn a_title_of_the_users_own_stays_and_a_warning_loses_the_arguments_that_it_quotes() {
    let mut example = process("tool", "/bin/tool", "tool|--key|secret|");
    example.builder.warn(sampan_data::Warning::new(
        Default::default(),
        "The process tool --key secret still runs.",
    ));
    let facts = example.builder.facts_mut();
    (facts.command, facts.shared_title) = (Some("my run".into()), Some("my run".into()));
    let profile = example.finish();
    let json = report(&profile, Format::Json);
    assert!(json.contains("\"my run\"") && json.contains("The process tool still runs."), "{json}");
    assert!(report(&profile, Format::Text).contains("tool --key secret still"));
}

fn the_processes_in_folded_stacks_lose_their_arguments() {
    let line =
        r#"process 12:"python app.py secret";process 13:"python job.py secret";f (job.py:3) 10"#;
    let profile = Profile::from_folded(line.as_bytes()).unwrap();
    let shared = report(&profile, Format::Folded);
    assert!(
        shared.contains(r#"process 13:"python job.py";f"#) && !shared.contains("secret"),
        "{shared}"
    );
}

sampan_testkit::tests![
    the_processes_in_folded_stacks_lose_their_arguments,
    only_the_program_and_an_interpreters_script_stay,
    a_word_counts_as_the_program_only_if_something_vouches_for_it,
    a_title_that_is_one_string_keeps_only_what_is_certain,
    a_title_of_the_users_own_stays_and_a_warning_loses_the_arguments_that_it_quotes,
];
