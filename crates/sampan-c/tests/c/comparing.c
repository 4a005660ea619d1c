// Comparisons, and what reports leave out.
#include "check.h"

// A run in which each of three functions costs `cost`, and `parse` that much more.
static sampan_profile *run_of(int cost, int more) {
    FILE *file = fopen("run.folded", "w");
    CHECK(file);
    fprintf(file, "app;parse %d\napp;load %d\napp;store %d\n", cost + more, cost, cost);
    fclose(file);
    sampan_profile *profile;
    OK(sampan_profile_open("run.folded", &profile));
    return profile;
}

static sampan_gate_answer answer(sampan_comparison *comparison, const char *words) {
    NEW(sampan_gate, gate);
    OK(sampan_comparison_gate(comparison, 0.05, &gate));
    CHECK(strstr(gate.explanation, words));
    OK(sampan_comparison_free(comparison));
    return gate.answer;
}

TEST(the_gate_passes_fails_or_asks_for_more_runs) {
    sampan_profile *before[3], *after[3], *one_slower = run_of(10000, 5000);
    for (int i = 0; i < 3; i++) {
        before[i] = run_of(10000 + 100 * i, 0);
        after[i] = run_of(11500 + 100 * i, 0);
    }
    sampan_comparison *comparison;
    OK(sampan_comparison_new(before[0], before[1], &comparison));
    CHECK(answer(comparison, "nothing grew") == SAMPAN_GATE_PASS);
    OK(sampan_comparison_new(before[0], after[0], &comparison));
    CHECK(answer(comparison, "record more") == SAMPAN_GATE_UNDECIDED);

    OK(sampan_comparison_new(before[0], one_slower, &comparison));
    NEW(sampan_change, change);
    OK(sampan_comparison_get_function(comparison, 0, &change));
    SAME(change.name, "parse");
    CHECK(change.growth == 0.5 && change.verdict == SAMPAN_VERDICT_WORSE);
    CHECK(sampan_comparison_get_function(comparison, 3, &change) == SAMPAN_END);
    OK(sampan_comparison_total(comparison, &change));
    CHECK(change.old_cost == 30000 && change.new_cost == 35000);
    CHECK(answer(comparison, "parse (+50.0%)") == SAMPAN_GATE_FAIL);

    NEW(sampan_compare_options, options);
    options.old_runs = (const sampan_profile *const *)before;
    options.new_runs = (const sampan_profile *const *)after;
    options.old_count = options.new_count = 3;
    OK(sampan_comparison_new_with(&options, &comparison));
    CHECK(answer(comparison, "grew by more than 5%") == SAMPAN_GATE_FAIL);

    for (int i = 0; i < 3; i++) {
        OK(sampan_profile_free(before[i]));
        OK(sampan_profile_free(after[i]));
    }
    OK(sampan_profile_free(one_slower));
}

TEST(a_report_for_sharing_has_arguments_only_on_request) {
    const char *argv[] = {"sh", "-c", "i=0; while [ $i -lt 50000 ]; do i=$((i+1)); done # hunter2", NULL};
    sampan_command *command;
    OK(sampan_command_new(argv, &command));
    NEW(sampan_target, target);
    target.kind = SAMPAN_TARGET_COMMAND;
    target.command = command;
    NEW(sampan_recorder_options, recording);
    recording.target = &target;
    sampan_recorder *recorder;
    OK(sampan_recorder_start_with(&recording, &recorder));
    int status;
    OK(sampan_command_release(command));
    OK(sampan_command_wait(command, &status));
    sampan_profile *profile;
    OK(sampan_recorder_stop(recorder, &profile));

    NEW(sampan_report_options, options);
    options.format = "csv";
    options.group_by = "process";
    for (options.arguments = 0; options.arguments < 2; options.arguments++) {
        char *report;
        size_t length;
        OK(sampan_profile_render(profile, &options, &report, &length));
        CHECK(strstr(report, "sh") && !strstr(report, "hunter2") == !options.arguments);
        free(report);
    }
    OK(sampan_profile_free(profile));
    OK(sampan_recorder_free(recorder));
    OK(sampan_command_free(command));
}
