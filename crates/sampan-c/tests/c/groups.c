// Core types, and metrics for each function.
#include "check.h"

#include <sched.h>

static sampan_group find(const sampan_profile *profile, const char *by, const char *metric, const char *name) {
    NEW(sampan_group, group);
    for (size_t i = 0; sampan_profile_get_group(profile, by, metric, i, &group) == SAMPAN_OK; i++)
        if (strcmp(group.name, name) == 0) return group;
    CHECK(!"the group is there");
    return group;
}

TEST(a_function_has_a_metric_only_with_enough_samples) {
    const char *metric = "twice=2*writes";
    char events[96];
    snprintf(events, sizeof events, "%s/name=writes/", writes());
    for (int times = 10; times <= 40; times += 30) {
        sampan_recorder_options options = each_write();
        options.events = events;
        sampan_recorder *recorder;
        sampan_profile *profile;
        OK(sampan_recorder_start_with(&options, &recorder));
        write_watched(times);
        OK(sampan_recorder_stop(recorder, &profile));
        OK(sampan_recorder_free(recorder));

        sampan_group group = find(profile, "function", metric, "write_watched");
        CHECK(group.self_samples == (uint64_t)times);
        CHECK(times == 10 ? isnan(group.self_metric) : group.self_metric == 80);
        CHECK(isnan(find(profile, "function", "", "write_watched").self_metric));
        FAILS(sampan_profile_get_group(profile, "function", "x=cycles", 0, &group),
              SAMPAN_ERROR_INVALID_INPUT, "no event \"cycles\"");

        NEW(sampan_report_options, report);
        report.format = "csv";
        report.metrics = &metric;
        report.metric_count = 1;
        char *text;
        size_t length;
        OK(sampan_profile_render(profile, &report, &text, &length));
        CHECK(strstr(text, ",twice\n") && strstr(text, times == 10 ? ",10,\n" : ",40,80\n"));
        free(text);
        OK(sampan_profile_free(profile));
    }
}

static FN void work_on(int cpu, long milliseconds) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    MUST(sched_setaffinity(0, sizeof set, &set) == 0);
    BURN(milliseconds);
}

TEST(on_a_hybrid_cycles_are_one_event_of_two_core_types) {
    sampan_recorder *recorder;
    sampan_profile *profile, *small;
    OK(sampan_recorder_start(0, &recorder));
    work_on(1, 50);
    work_on(0, 50);
    OK(sampan_recorder_stop(recorder, &profile));
    OK(sampan_recorder_free(recorder));
    NEW(sampan_profile_info, info);
    OK(sampan_profile_describe(profile, &info));
    SAME(info.event, "cycles");
    uint64_t on_small = find(profile, "core-type", "", "cpu_atom").self_samples;
    uint64_t on_big = find(profile, "core-type", "", "cpu_core").self_samples;
    CHECK(info.event_count == 1 && on_small > 0 && on_big > 0 && on_small + on_big == info.samples);

    NEW(sampan_query, query);
    query.core_type = "atom";
    OK(sampan_profile_filter(profile, &query, &small));
    CHECK(samples_in(small) == on_small);
    NEW(sampan_stack, stack);
    OK(sampan_profile_get_stack(small, 0, &stack));
    SAME(stack.core_type, "cpu_atom");
    OK(sampan_profile_free(small));
    OK(sampan_profile_free(profile));
}
