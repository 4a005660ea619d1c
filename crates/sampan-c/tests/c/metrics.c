// Named metrics and the top-down tree.
#include "check.h"

#include <sched.h>

static sampan_counts *count_some_work(sampan_counters *counters) {
    sampan_counts *counts;
    BURN(2);
    OK(sampan_counters_read(counters, &counts));
    return counts;
}

TEST(a_file_of_metrics_is_listed_and_counted) {
    FILE *file = fopen("mine.json", "w");
    CHECK(file && fputs("[{\"MetricName\": \"half\", \"MetricGroup\": \"a;b\", \"ScaleUnit\": \"100%\","
                        " \"MetricExpr\": \"task\\\\-clock / (2 * task\\\\-clock)\"}]", file) >= 0);
    CHECK(fclose(file) == 0);

    NEW(sampan_metric_list_options, search);
    search.pattern = "half";
    search.metrics_file = "mine.json";
    sampan_metric_list *list;
    NEW(sampan_listed_metric, listed);
    OK(sampan_metric_list_new_with(&search, &list));
    OK(sampan_metric_list_get(list, 0, &listed));
    SAME(listed.groups, "a,b");
    CHECK(listed.available && sampan_metric_list_get(list, 1, &listed) == SAMPAN_END);
    OK(sampan_metric_list_free(list));

    NEW(sampan_counters_options, options);
    options.metrics_file = "mine.json";
    options.metric_groups = "no-such";
    sampan_counters *counters;
    FAILS(sampan_counters_start_with(&options, &counters), SAMPAN_ERROR_INVALID_INPUT, "no-such");
    options.metric_groups = "B";
    OK(sampan_counters_start_with(&options, &counters));
    sampan_counts *counts = count_some_work(counters);
    NEW(sampan_metric, metric);
    OK(sampan_counters_get_metric(counters, counts, 1, 0, &metric));
    SAME(metric.unit, "%");
    CHECK(metric.value == 50 && metric.coverage == 1 && metric.applies && !*metric.reason);
    OK(sampan_counts_free(counts));
    OK(sampan_counters_free(counters));
}

TEST(on_a_hybrid_the_core_type_that_ran_has_a_tree) {
    cpu_set_t big;
    CPU_ZERO(&big);
    CPU_SET(0, &big);
    CHECK(sched_setaffinity(0, sizeof big, &big) == 0);
    NEW(sampan_counters_options, options);
    options.metric_groups = "topdown";
    sampan_counters *counters;
    OK(sampan_counters_start_with(&options, &counters));
    sampan_counts *counts = count_some_work(counters);
    NEW(sampan_top_down, tree);
    OK(sampan_counters_get_top_down(counters, counts, 0, &tree));
    SAME(tree.core_type, "cpu_core");
    SAME(tree.bottleneck, "tma_memory_bound");
    CHECK(tree.node_count == 12 && strstr(tree.meaning, "waits for data"));
    CHECK(strstr(tree.event_to_record, "memory_bound_slots"));
    CHECK(tree.time_share > 0.5 && tree.time_share <= 1 && !*tree.why_no_bottleneck);
    NEW(sampan_top_down_node, node);
    OK(sampan_counters_get_top_down_node(counters, counts, 0, 10, &node));
    CHECK(node.bottleneck && node.level == 2 && fabs(node.percent - 30) < 0.03);
    CHECK(sampan_counters_get_top_down(counters, counts, 1, &tree) == SAMPAN_END);
    OK(sampan_counts_free(counts));
    OK(sampan_counters_free(counters));
}
