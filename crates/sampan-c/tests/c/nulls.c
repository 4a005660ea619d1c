// Passes NULL for each pointer of each function, with valid values for the rest.
// The calls come from the header, by way of null_calls.h.
#include "check.h"

// Another failure comes first, so that each call must set its own message.
#define REFUSES(call, name)                                                                      \
    FAILS(sampan_recorder_start(-1, &(sampan_recorder *){0}), SAMPAN_ERROR_INVALID_INPUT, "-1"); \
    FAILS(call, SAMPAN_ERROR_NULL, "`" name "` is NULL")

#define OPTIONS(type, ...) &(type){.size = sizeof(type), __VA_ARGS__}

int main(void) {
    const char *argv[] = {"true", NULL}, *text = "unused.txt";
    sampan_command *command;
    sampan_event_list *event_list;
    sampan_metric_list *metric_list;
    sampan_counters *counters;
    sampan_counts *counts;
    sampan_breakdown *breakdown;
    sampan_notifier *notifier;
    sampan_overflow *overflow;
    sampan_recorder *recorder;
    sampan_batch *batch;
    sampan_profile *profile;
    sampan_comparison *comparison;
    sampan_reader *reader;
    sampan_writer *writer;
    sampan_snapshotter *snapshotter;
    sampan_snapshot *snapshot;

    OK(sampan_command_new(argv, &command));
    OK(sampan_event_list_new_with(
        OPTIONS(sampan_event_list_options, .family = SAMPAN_FAMILY_SOFTWARE), &event_list));
    OK(sampan_metric_list_new(&metric_list));
    OK(sampan_counters_start_with(
        OPTIONS(sampan_counters_options, .events = "task-clock", .per_thread = 1), &counters));
    OK(sampan_counters_read(counters, &counts));
    OK(sampan_counters_read_threads(counters, &breakdown));
    OK(sampan_notifier_start_with(
        OPTIONS(sampan_notifier_options, .events = "cpu-clock"), &notifier));
    while (sampan_notifier_next(notifier, 0, &overflow) == SAMPAN_TIMEOUT) BURN(1);
    OK(sampan_notifier_pause(notifier));
    OK(sampan_recorder_start_with(
        OPTIONS(sampan_recorder_options, .paused = 1, .batches = 1, .output = "perf.data"), &recorder));
    OK(sampan_recorder_stop(recorder, &profile));
    OK(sampan_recorder_next_batch(recorder, -1, &batch));
    FILE *stacks = fopen("run.folded", "w");
    CHECK(stacks && fputs("app;main 1\n", stacks) >= 0 && fclose(stacks) == 0);
    sampan_profile *run;
    OK(sampan_profile_open("run.folded", &run));
    OK(sampan_comparison_new(run, run, &comparison));
    OK(sampan_profile_free(run));
    OK(sampan_reader_open("perf.data", &reader));
    OK(sampan_writer_create("copy.data", &writer));
    OK(sampan_snapshotter_new_with(&SAMPAN_INIT(sampan_snapshot_options), &snapshotter));
    OK(sampan_snapshotter_take(snapshotter, &snapshot));

#include "null_calls.h"
    return 0;
}
