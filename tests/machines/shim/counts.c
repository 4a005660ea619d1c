// Turns what the backing events counted into the counts that a test chose.
#include "simulator.h"

#include <fnmatch.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>

// `pattern` is [PMU/]NAME or [PMU/]0xCONFIG[:0xCONFIG1[:0xCONFIG2]], where PMU may hold wildcards.
static bool matches(char *pattern, const struct event *event) {
    char *slash = strchr(pattern, '/');
    if (slash) {
        *slash = 0;
        if (fnmatch(pattern, event->pmu->name, 0)) return false;
        pattern = slash + 1;
    }
    uint64_t code, extra, config2;
    int given = strncmp(pattern, "0x", 2) ? 0 : sscanf(pattern, "%" SCNx64 ":%" SCNx64 ":%" SCNx64, &code, &extra, &config2);
    if (given > 0)
        return code == event->code && (given < 2 || extra == event->extra) && (given < 3 || config2 == event->attr.config2);
    const struct alias *alias = named_alias(event->pmu, pattern);
    return alias && alias->code == event->code && (!alias->extra || alias->extra == event->extra);
}

static struct source parse_source(const char *text) {
    struct source source = {.kind = RATE};
    if (sscanf(text, "total %lf", &source.amount) == 1) source.kind = TOTAL;
    else if (sscanf(text, "writes %" SCNi64, (int64_t *)&source.address) == 1) source.kind = WRITES;
    else if (!strncmp(text, "faults", 6)) source.kind = FAULTS;
    else if (sscanf(text, "%lf", &source.amount) != 1) {
        fprintf(stderr, "simulator: '%s' is not RATE, 'total N', 'faults' or 'writes ADDRESS'\n", text);
        abort();
    }
    return source;
}

// The last rule that matches holds: first the machine's own, then the test's.
struct source source_of(const struct event *event) {
    struct source source = {.kind = RATE, .amount = 0.01};
    const char *files[] = {STATE "default-counts", STATE "counts"};
    for (size_t i = 0; i < 2; i++) {
        FILE *file = fopen(files[i], "re");
        if (!file) abort();
        for (char pattern[128], text[64]; fscanf(file, " %127[^= \n] = %63[^;\n]%*[; \n]", pattern, text) == 2;)
            if (matches(pattern, event)) source = parse_source(text);
        fclose(file);
    }
    return source;
}

// Counts that also pass through a ring cannot be rewritten there, so they stay as they are here.
static bool passes_through_ring(const struct event *event) {
    FOR_GROUP(member, event->leader)
        if (member->attr.inherit_stat || member->attr.sample_type & PERF_SAMPLE_READ) return true;
    return is_sampling(event);
}

// `time` is how long the event would have run with a counter of its own.
static uint64_t chosen_count(const struct event *event, uint64_t backing, uint64_t time, double share) {
    if (!event->pmu) return backing * share;
    if (!event->ever_enabled) return 0;
    if (passes_through_ring(event)) return share ? backing : 0;
    switch (event->source.kind) {
    case RATE: return event->source.amount * time * share + 0.5;
    case TOTAL: return time ? event->source.amount * share + 0.5 : 0;
    default: return backing * share + 0.5;
    }
}

// `words` is what read() gave, in the event's read_format.
void rewrite_counts(struct event *event, uint64_t *words, size_t length) {
    struct event *leader = event->leader;
    uint64_t format = event->attr.read_format, *at = words + 1;
    uint64_t *enabled = format & PERF_FORMAT_TOTAL_TIME_ENABLED ? at++ : NULL;
    uint64_t *running = format & PERF_FORMAT_TOTAL_TIME_RUNNING ? at++ : NULL;
    uint64_t *value = format & PERF_FORMAT_GROUP ? at : words, time = running ? *running : *value;
    double share = leader->rotated ? 1 : leader->share;
    if (leader->pid == -1) {
        time = leader->enabled_for + (leader->enabled ? now() - leader->enabled_at : 0);
        if (enabled) *enabled = time;
    } else if (leader->rotated && enabled) {
        uint64_t clock[2];
        if (real_syscall(SYS_read, leader->clock, (long)clock, sizeof clock, 0, 0) > 0) *enabled = clock[1];
    }
    if (running) *running = time * share + 0.5;
    if (!(format & PERF_FORMAT_GROUP)) {
        *value = chosen_count(event, *value, time, share);
        return;
    }
    // PERF_FORMAT_ID and PERF_FORMAT_LOST each add a word.
    size_t stride = 1 + !!(format & PERF_FORMAT_ID) + !!(format & 1 << 4);
    FOR_GROUP(member, leader) {
        if (value >= words + length) break;
        *value = chosen_count(member, *value, time, share);
        value += stride;
    }
}
