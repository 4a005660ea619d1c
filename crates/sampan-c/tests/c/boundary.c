// Sizes, messages and bad input.
#include "check.h"

#include <signal.h>

static sampan_counts *seven_writes(void) {
    sampan_counters *counters;
    sampan_counts *counts;
    OK(sampan_counters_start(writes(), &counters));
    write_watched(7);
    OK(sampan_counters_read(counters, &counts));
    OK(sampan_counters_free(counters));
    return counts;
}

TEST(an_older_smaller_result_gets_only_its_own_fields) {
    sampan_counts *counts = seven_writes();
    struct old_count { size_t size; const char *name; uint64_t value; };
    struct { struct old_count count; uint64_t after; } old = {{sizeof old.count, NULL, 0}, 99};
    OK(sampan_counts_get(counts, 0, (void *)&old));
    CHECK(old.count.size == sizeof old.count && old.count.value == 7 && old.after == 99);
    OK(sampan_counts_free(counts));
}

TEST(a_newer_larger_result_has_its_unknown_fields_zeroed) {
    sampan_counts *counts = seven_writes();
    struct { sampan_count count; uint64_t later[2], after; } newer;
    memset(&newer, 0xff, sizeof newer);
    newer.count.size = sizeof newer - sizeof newer.after;
    OK(sampan_counts_get(counts, 0, &newer.count));
    CHECK(newer.count.size == sizeof newer - sizeof newer.after && newer.count.value == 7);
    CHECK(newer.later[0] == 0 && newer.later[1] == 0 && newer.after == UINT64_MAX);
    OK(sampan_counts_free(counts));
}

TEST(older_smaller_options_get_defaults_for_the_rest) {
    sampan_counters_options options;
    memset(&options, 0xff, sizeof options);
    options.size = offsetof(sampan_counters_options, filter);
    options.events = writes();
    sampan_counters *counters;
    uint64_t value;
    OK(sampan_counters_start_with(&options, &counters));
    write_watched(3);
    OK(sampan_counters_value(counters, writes(), &value));
    CHECK(value == 3);
    OK(sampan_counters_free(counters));
}

TEST(newer_larger_options_pass_only_if_the_unknown_fields_are_zero) {
    struct { sampan_counters_options options; uint64_t later; } newer = {{.size = sizeof newer}, 0};
    newer.options.events = "task-clock";
    sampan_counters *counters;
    OK(sampan_counters_start_with(&newer.options, &counters));
    OK(sampan_counters_free(counters));
    newer.later = 1ull << 63;
    FAILS(sampan_counters_start_with(&newer.options, &counters), SAMPAN_ERROR_UNSUPPORTED, "later library");
    CHECK(counters == NULL);
}

TEST(a_size_that_was_never_set_is_refused) {
    sampan_counts *counts = seven_writes();
    size_t sizes[] = {0, 4, 20, 1 << 20, SIZE_MAX};
    for (size_t i = 0; i < sizeof sizes / sizeof *sizes; i++) {
        sampan_count count = {.size = sizes[i]};
        sampan_recorder_options options = {.size = sizes[i]};
        sampan_recorder *recorder;
        FAILS(sampan_counts_get(counts, 0, &count), SAMPAN_ERROR_INVALID_INPUT, "SAMPAN_INIT(sampan_count)");
        FAILS(sampan_recorder_start_with(&options, &recorder), SAMPAN_ERROR_INVALID_INPUT, "SAMPAN_INIT");
    }
    OK(sampan_counts_free(counts));
}

static void *fail_elsewhere(void *unused) {
    sampan_counters *counters;
    SAME(sampan_error_message(), "");
    FAILS(sampan_counters_start("page-fault", &counters), SAMPAN_ERROR_INVALID_INPUT, "page-faults");
    CHECK(sampan_error_number() == 0);
    return unused;
}

TEST(a_message_belongs_to_its_thread_and_outlives_successes_and_cleanup) {
    sampan_profile *profile;
    FAILS(sampan_profile_open("absent.data", &profile), SAMPAN_ERROR_NOT_FOUND, "absent.data");
    const char *message = sampan_error_message();
    pthread_t thread;
    CHECK(pthread_create(&thread, NULL, fail_elsewhere, NULL) == 0 && pthread_join(thread, NULL) == 0);
    sampan_counts *counts = seven_writes();
    NEW(sampan_count, count);
    CHECK(sampan_counts_get(counts, 1, &count) == SAMPAN_END);
    OK(sampan_counts_free(counts));
    CHECK(sampan_profile_free(profile) == SAMPAN_ERROR_NULL);
    CHECK(message == sampan_error_message() && strstr(message, "absent.data"));
    CHECK(sampan_error_number() == ENOENT);
}

TEST(bad_options_are_refused_by_name) {
    const sampan_status invalid = SAMPAN_ERROR_INVALID_INPUT;
    sampan_counters *counters;
    sampan_recorder *recorder;
    sampan_notifier *notifier;
    FAILS(sampan_counters_start("\xff", &counters), invalid, "UTF-8");
    FAILS(sampan_recorder_start(-1, &recorder), invalid, "-1");
    FAILS(sampan_recorder_start(INT32_MAX, &recorder), SAMPAN_ERROR_NOT_FOUND, "2147483647");

    NEW(sampan_target, target);
    NEW(sampan_counters_options, options);
    options.inherit = 3;
    FAILS(sampan_counters_start_with(&options, &counters), invalid, "`inherit`");
    options.inherit = SAMPAN_DEFAULT;
    options.metric_count = 1;
    FAILS(sampan_counters_start_with(&options, &counters), SAMPAN_ERROR_NULL, "`metrics`");
    options.metric_count = 0;
    options.target = &target;
    target.kind = 77;
    FAILS(sampan_counters_start_with(&options, &counters), invalid, "`kind`");
    target.kind = SAMPAN_TARGET_PROCESSES;
    FAILS(sampan_counters_start_with(&options, &counters), invalid, "`id_count`");
    target.kind = SAMPAN_TARGET_COMMAND;
    FAILS(sampan_counters_start_with(&options, &counters), SAMPAN_ERROR_NULL, "`command`");
    int32_t pid = getpid();
    target = (sampan_target){.size = sizeof target, .ids = &pid, .id_count = 1};
    FAILS(sampan_counters_start_with(&options, &counters), invalid, "`kind`");

    NEW(sampan_recorder_options, recording);
    recording.call_graph = 9;
    FAILS(sampan_recorder_start_with(&recording, &recorder), invalid, "`call_graph`");
    recording.frequency = recording.period = 100;
    FAILS(sampan_recorder_start_with(&recording, &recorder), invalid, "choose one");

    NEW(sampan_notifier_options, notifying);
    notifying.events = "page-faults";
    notifying.in_signal_handler = 1;
    FAILS(sampan_notifier_start_with(&notifying, &notifier), SAMPAN_ERROR_NULL, "`callback`");
    notifying.reserved = 1;
    FAILS(sampan_notifier_start_with(&notifying, &notifier), SAMPAN_ERROR_UNSUPPORTED, "`reserved`");
}

// Unlike a Rust program, a C program does not ignore SIGPIPE.
TEST(releasing_a_killed_command_raises_no_signal) {
    const char *argv[] = {"true", NULL};
    sampan_command *command;
    int32_t pid, status;
    siginfo_t ended;
    signal(SIGPIPE, SIG_DFL);
    OK(sampan_command_new(argv, &command));
    OK(sampan_command_pid(command, &pid));
    CHECK(kill(pid, SIGKILL) == 0 && waitid(P_PID, pid, &ended, WEXITED | WNOWAIT) == 0);
    OK(sampan_command_release(command));
    OK(sampan_command_wait(command, &status));
    CHECK(WIFSIGNALED(status) && WTERMSIG(status) == SIGKILL);
    OK(sampan_command_free(command));
}

TEST(a_command_that_does_not_exist_has_its_own_status) {
    const char *argv[] = {"no-such-program", NULL};
    sampan_command *command;
    int32_t status;
    FAILS(sampan_command_new(argv + 1, &command), SAMPAN_ERROR_INVALID_INPUT, "empty");
    OK(sampan_command_new(argv, &command));
    FAILS(sampan_command_wait(command, &status), SAMPAN_ERROR_INVALID_INPUT, "release");
    FAILS(sampan_command_release(command), SAMPAN_ERROR_COMMAND_NOT_FOUND, "no-such-program");
    FAILS(sampan_command_release(command), SAMPAN_ERROR_FINISHED, "released");
    OK(sampan_command_free(command));
}
