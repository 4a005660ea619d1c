//! What is read from Python's objects: the names of threads, and asyncio's tasks.

use super::{describe, for_each_python, sections, start};
use crate::live::wait_for_state;

fn threads_have_their_names_but_for_the_main_one() {
    for_each_python(|python| {
        let (live, truth) = start(python, &["threads", "6"]);
        let mut expected: Vec<_> = sections(&truth).iter().map(|it| it.0).take(6).collect();
        let names = live.runtime.thread_names(&mut live.memory(), live.bias).into_iter();
        let mut names: Vec<_> =
            names.map(|it| format!("{}|{}|{}", it.inner_tid, it.pthread, it.name)).collect();
        names.sort_unstable();
        expected.sort_unstable();
        assert_eq!(names, expected);
    });
}

fn suspended_tasks_have_their_names_and_what_they_await() {
    for_each_python(|python| {
        let (mut live, truth) = start(python, &["tasks"]);
        wait_for_state(live.pid.main_thread(), 'S');
        let tasks = live.runtime.suspended_tasks(&mut live.memory(), live.bias, 1);
        let read = |task: sampan_runtimes::Task| {
            live.forget();
            (task.name, describe(&live.walk(&task.capture)))
        };
        let mut tasks: Vec<_> = tasks.into_iter().map(read).collect();
        tasks.push(("running".into(), describe(&live.stack(live.pid.main_thread()))));
        let mut expected: Vec<_> =
            sections(&truth).iter().map(|it| (it.0.to_owned(), it.1.to_vec())).collect();
        tasks.sort_unstable();
        expected.sort_unstable();
        assert_eq!(expected.len(), 9);
        tasks.iter().zip(&expected).for_each(|(task, expected)| assert_eq!(task, expected));
        assert_eq!(tasks.len(), expected.len());
    });
}

sampan_testkit::tests![
    threads_have_their_names_but_for_the_main_one,
    suspended_tasks_have_their_names_and_what_they_await,
];
