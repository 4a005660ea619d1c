// Listing, counting and following threads.
#include "check.h"

TEST(lists_an_event_with_its_alias_and_family) {
    NEW(sampan_event_list_options, options);
    NEW(sampan_listed_event, event);
    options.pattern = "page-faults*";
    options.family = SAMPAN_FAMILY_SOFTWARE;
    sampan_event_list *list;
    const char *alias;
    OK(sampan_event_list_new_with(&options, &list));
    OK(sampan_event_list_get(list, 0, &event));
    SAME(event.name, "page-faults");
    SAME(event.why_unavailable, "");
    CHECK(event.available && event.family == SAMPAN_FAMILY_SOFTWARE && event.alias_count == 1);
    OK(sampan_event_list_get_alias(list, 0, 0, &alias));
    SAME(alias, "faults");
    CHECK(sampan_event_list_get_alias(list, 0, 1, &alias) == SAMPAN_END);
    CHECK(sampan_event_list_get(list, 1, &event) == SAMPAN_END);
    OK(sampan_event_list_free(list));
}

TEST(counts_only_while_it_runs_and_since_the_reset) {
    NEW(sampan_counters_options, options);
    options.events = writes();
    options.paused = 1;
    sampan_counters *counters;
    uint64_t values[2];
    OK(sampan_counters_start_with(&options, &counters));
    write_watched(1);
    OK(sampan_counters_resume(counters));
    write_watched(20);
    OK(sampan_counters_pause(counters));
    write_watched(300);
    OK(sampan_counters_values(counters, values, 2));
    CHECK(values[0] == 20 && values[1] == SAMPAN_NO_VALUE);
    OK(sampan_counters_reset(counters));
    OK(sampan_counters_resume(counters));
    write_watched(5);
    OK(sampan_counters_value(counters, writes(), values));
    CHECK(values[0] == 5);
    FAILS(sampan_counters_value(counters, "cycles", values), SAMPAN_ERROR_INVALID_INPUT, "not among");
    OK(sampan_counters_free(counters));
}

TEST(a_reading_has_units_times_and_metrics_and_outlives_its_counters) {
    const char *metrics[] = {"twice=2*duration_time", "none=task\\-clock/0"};
    NEW(sampan_counters_options, options);
    NEW(sampan_counters_info, info);
    NEW(sampan_metric, metric);
    NEW(sampan_count, count);
    options.events = "task-clock";
    options.metrics = metrics;
    options.metric_count = 2;
    sampan_counters *counters;
    sampan_counts *counts;
    const char *text;
    OK(sampan_counters_start_with(&options, &counters));
    BURN(5);
    OK(sampan_counters_read(counters, &counts));
    OK(sampan_counters_describe(counters, &info));
    CHECK(info.event_count == 1 && info.metric_count == 2 && info.lost_records == 0);
    OK(sampan_counters_get_metric(counters, counts, 3000000000, 0, &metric));
    CHECK(strcmp(metric.name, "twice") == 0 && metric.value == 6);
    OK(sampan_counters_get_metric(counters, counts, 1, 1, &metric));
    CHECK(isnan(metric.value));
    OK(sampan_counters_free(counters));

    OK(sampan_counts_find(counts, "task-clock", &count));
    SAME(count.unit, "msec");
    CHECK(count.counted && count.supported && !count.scaled && count.value == count.raw);
    CHECK(count.value > 0 && fabs(count.quantity * 1e6 - count.value) < 1);
    CHECK(count.running_ns > 0 && count.running_ns == count.enabled_ns);
    OK(sampan_counts_text(counts, &text));
    CHECK(strstr(text, "task-clock"));
    OK(sampan_counts_free(counts));
}

TEST(an_event_that_cannot_be_counted_has_a_reason_and_no_false_zero) {
    NEW(sampan_counters_options, options);
    NEW(sampan_count, count);
    options.events = "task-clock,software/config=9999/";
    options.allow_missing = 1;
    sampan_counters *counters;
    sampan_counts *counts;
    uint64_t value;
    OK(sampan_counters_start_with(&options, &counters));
    OK(sampan_counters_read(counters, &counts));
    OK(sampan_counts_get(counts, 1, &count));
    CHECK(!count.counted && count.value == SAMPAN_NO_VALUE && isnan(count.quantity) && *count.reason);
    FAILS(sampan_counters_value(counters, count.name, &value), SAMPAN_ERROR_UNSUPPORTED, count.reason);
    OK(sampan_counts_free(counts));
    OK(sampan_counters_free(counters));
}

static void *write_as_worker(void *tid) {
    *(pid_t *)tid = gettid();
    pthread_setname_np(pthread_self(), "worker");
    write_watched(40);
    return NULL;
}

TEST(follows_a_later_thread_from_its_start_to_its_exit) {
    sampan_target target = {.size = sizeof target, .kind = SAMPAN_TARGET_THIS_PROCESS};
    NEW(sampan_counters_options, options);
    NEW(sampan_task_event, event);
    options.events = writes();
    options.target = &target;
    options.task_events = 1;
    sampan_counters *counters;
    OK(sampan_counters_start_with(&options, &counters));
    pthread_t thread;
    pid_t tid;
    CHECK(pthread_create(&thread, NULL, write_as_worker, &tid) == 0 && pthread_join(thread, NULL) == 0);
    write_watched(2);

    sampan_task_change story[] = {SAMPAN_TASK_STARTED, SAMPAN_TASK_RENAMED, SAMPAN_TASK_EXITED};
    for (int i = 0; i < 3; i++) {
        do OK(sampan_counters_next_task_event(counters, -1, &event));
        while (event.tid != tid);
        CHECK(event.change == story[i] && event.pid == getpid() && event.parent_tid == (i ? -1 : getpid()));
    }
    SAME(event.name, "worker");
    CHECK(sampan_counters_next_task_event(counters, 0, &event) == SAMPAN_TIMEOUT);

    // The thread's final count may come a moment after the news of its exit.
    for (int settled = 0; settled < 2; usleep(1000)) {
        sampan_breakdown *threads;
        NEW(sampan_part, part);
        NEW(sampan_count, count);
        OK(sampan_counters_read_threads(counters, &threads));
        settled = 0;
        for (size_t i = 0; sampan_breakdown_get(threads, i, &part) == SAMPAN_OK; i++) {
            OK(sampan_counts_get(part.counts, 0, &count));
            if (count.provisional || (part.tid != tid && part.tid != getpid())) continue;
            CHECK(count.value == (part.tid == tid ? 40 : 2) && part.cpu == -1);
            CHECK(part.exited == (part.tid == tid));
            settled++;
        }
        OK(sampan_breakdown_free(threads));
    }
    sampan_breakdown *cpus;
    FAILS(sampan_counters_read_cpus(counters, &cpus), SAMPAN_ERROR_INVALID_INPUT, "CPU");
    OK(sampan_counters_free(counters));
}

TEST(the_task_events_of_a_command_end_with_it) {
    const char *argv[] = {"sh", "-c", "exit 3", NULL};
    sampan_command *command;
    sampan_counters *counters;
    int32_t pid, status;
    OK(sampan_command_new(argv, &command));
    OK(sampan_command_pid(command, &pid));
    sampan_target target = {.size = sizeof target, .kind = SAMPAN_TARGET_COMMAND, .command = command};
    sampan_counters_options options = {
        .size = sizeof options, .events = "page-faults", .target = &target, .task_events = 1};
    OK(sampan_counters_start_with(&options, &counters));
    OK(sampan_command_release(command));
    OK(sampan_command_wait(command, &status));
    CHECK(WEXITSTATUS(status) == 3);
    NEW(sampan_task_event, event);
    while ((status = sampan_counters_next_task_event(counters, -1, &event)) == SAMPAN_OK) {}
    CHECK(status == SAMPAN_END && event.change == SAMPAN_TASK_EXITED && event.pid == pid);
    SAME(event.name, "sh");
    OK(sampan_counters_free(counters));
    OK(sampan_command_free(command));
}

static void *read_often(void *counters) {
    uint64_t value, last = 0;
    do {
        OK(sampan_counters_values(counters, &value, 1));
        CHECK(value >= last && value <= 1000);
    } while ((last = value) < 1000);
    return NULL;
}

TEST(threads_share_counters) {
    sampan_counters *counters;
    pthread_t readers[3];
    OK(sampan_counters_start(writes(), &counters));
    for (int i = 0; i < 3; i++) CHECK(pthread_create(&readers[i], NULL, read_often, counters) == 0);
    write_watched(1000);
    for (int i = 0; i < 3; i++) CHECK(pthread_join(readers[i], NULL) == 0);
    OK(sampan_counters_free(counters));
}
