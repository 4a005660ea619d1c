// One count across the core types of the simulated Alder Lake, whose CPU 0 is the big core.
#include "check.h"

#include <sched.h>

static void write_on(int cpu, int times) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    MUST(sched_setaffinity(0, sizeof set, &set) == 0);
    write_watched(times);
}

TEST(on_a_hybrid_cycles_are_one_count_with_a_part_for_each_core_type) {
    FILE *rules = fopen("/sys/bus/event_source/simulator/counts", "w");
    MUST(rules && fprintf(rules, "cycles = writes %p", (void *)&watched) > 0 && fclose(rules) == 0);
    NEW(sampan_counters_options, options);
    NEW(sampan_count, count);
    options.events = "cycles:u";
    sampan_counters *counters;
    sampan_counts *counts;
    uint64_t values[2];
    OK(sampan_counters_start_with(&options, &counters));
    write_on(0, 300);
    write_on(1, 40);
    OK(sampan_counters_read(counters, &counts));
    OK(sampan_counts_find(counts, "cycles:u", &count));
    CHECK(count.raw == 340 && count.core_type_count == 2);
    SAME(count.core_type, "");
    OK(sampan_counts_get_core_type(counts, 0, 0, &count));
    SAME(count.core_type, "cpu_atom");
    CHECK(count.raw == 40);
    CHECK(sampan_counts_get_core_type(counts, 0, 2, &count) == SAMPAN_END);
    OK(sampan_counts_find(counts, "cpu_core/cycles/u", &count));
    CHECK(count.raw == 300);
    OK(sampan_counters_values(counters, values, 2));
    CHECK(values[0] >= 340 && values[0] != SAMPAN_NO_VALUE && values[1] == SAMPAN_NO_VALUE);
    OK(sampan_counts_free(counts));
    OK(sampan_counters_free(counters));
}
