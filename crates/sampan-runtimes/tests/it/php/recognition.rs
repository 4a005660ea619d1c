//! Which binaries are taken for PHP, and which native functions for its dispatch.

use sampan_runtimes::{LANGUAGES, Recognised, recognise};
use sampan_testkit::{compile_c, tests};

use super::phps;
use crate::live::{program_at, recognise_file};

/// A library with the symbols and the texts by which PHP is known.
fn imitation(name: &str, version: &str, build: &str, globals: &str) -> Option<Recognised> {
    let source = format!(
        r#"const char header[] = "X-Powered-By: PHP/{version}", build[] = "{build}";
        char zend_pass_function[160], {globals}[2000];
        void execute_ex(void) {{}}"#
    );
    recognise_file(compile_c(name, &source, &["-shared", "-fPIC", "-s"]))
}

fn a_build_that_cannot_be_read_is_named() {
    let builds = [
        ("7.4.33", "API20190902,NTS", "executor_globals", "PHP 7.4"),
        ("8.10.0", "API20300101,NTS", "executor_globals", "PHP 8.10"),
        ("8.3.6", "API20230831,TS", "executor_globals_id", "PHP 8.3 (ZTS)"),
        ("8.4.0-dev", "API20230901,NTS", "executor_globals", "PHP 8.4 (in development)"),
        ("next", "", "executor_globals", "PHP of an unknown version"),
    ];
    for (index, (version, build, globals, name)) in builds.into_iter().enumerate() {
        let recognised = imitation(&format!("php{index}.so"), version, build, globals);
        assert_eq!(recognised.unwrap().err().as_deref(), Some(name));
    }
    assert!(imitation("php.so", "8.3.6", "API20230831,NTS", "executor_globals").unwrap().is_ok());
}

fn an_extension_is_not_php() {
    let source = "extern char executor_globals[], zend_pass_function[]; void execute_ex(void *);
        void run(void) { execute_ex(executor_globals); execute_ex(zend_pass_function); }";
    assert!(recognise_file(compile_c("extension.so", source, &["-shared", "-fPIC"])).is_none());
}

fn the_evaluator_has_the_parts_of_execute_ex() {
    for php in phps() {
        let program = program_at(&php).unwrap();
        let (language, runtime) = recognise(&program).unwrap();
        assert_eq!(LANGUAGES[language].name, "PHP");
        let evaluator = runtime.unwrap().evaluator().to_vec();
        assert_eq!(evaluator[0], program.exported("execute_ex").unwrap());
        // Only a binary that is not stripped names the cold part.
        for (name, part) in program.symbols(&|name| name.starts_with("execute_ex.")) {
            assert_eq!(evaluator[1..], [part], "{name} of {php:?}");
        }
    }
}

fn only_functions_that_pass_calls_on_are_dispatch() {
    let is_dispatch = LANGUAGES.iter().find(|it| it.name == "PHP").unwrap().is_dispatch;
    for name in ["execute_ex.cold", "zend_call_function", "ZEND_DO_FCALL_SPEC_OBSERVER_HANDLER"] {
        assert!(is_dispatch(name), "{name}");
    }
    for name in ["zif_usort", "zend_call_destructors", "ZEND_CONCAT_SPEC_CV_CV_HANDLER"] {
        assert!(!is_dispatch(name), "{name}");
    }
}

tests![
    a_build_that_cannot_be_read_is_named,
    an_extension_is_not_php,
    the_evaluator_has_the_parts_of_execute_ex,
    only_functions_that_pass_calls_on_are_dispatch,
];
