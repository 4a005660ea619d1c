// Counts the writes to a variable with a hardware breakpoint. It prints "1000 writes".
//
//     cc count_writes.c $(pkg-config --cflags --libs sampan)
#include <inttypes.h>
#include <sampan.h>
#include <stdio.h>

static volatile uint64_t watched;

int main(void) {
    char event[64];
    snprintf(event, sizeof event, "mem:%#" PRIxPTR ":w", (uintptr_t)&watched);

    sampan_counters *counters;
    uint64_t writes = 0;
    sampan_status status = sampan_counters_start(event, &counters);
    for (uint64_t i = 0; i < 1000; i++) watched = i;
    if (status == SAMPAN_OK) status = sampan_counters_value(counters, event, &writes);
    sampan_counters_free(counters);

    if (status < 0) {
        fprintf(stderr, "count_writes: %s\n", sampan_error_message());
        return 1;
    }
    printf("%" PRIu64 " writes\n", writes);
    return 0;
}
