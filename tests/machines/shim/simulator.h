// A simulated machine's PMUs, preloaded into a process. docs/testing.md describes its use and limits.
//
// Each hardware event is backed by a real software event, so rings, stacks and inheritance are the
// kernel's own. File names and functions in comments are those of Linux 6.12.
#pragma once
#define _GNU_SOURCE
#include <errno.h>
#include <linux/perf_event.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Where `simulate` leaves the description of the machine.
#define STATE "/sys/bus/event_source/simulator/"

// Bits of a constraint: general counters from 0, then fixed ones, then Intel's PERF_METRICS.
#define FIXED(n) (1ULL << (32 + (n)))
#define METRIC(n) (1ULL << (48 + (n)))

struct event;

// What a PMU's driver does in `event_init`: gives 0 and sets `code` and `constraint`, or an errno.
typedef int driver(struct event *);

struct pmu {
    char name[48], features[128];
    unsigned type;
    // The one CPU of its core type, or -1.
    int cpu;
    int counters;
    driver *init;
};

// A name for an event: generic (`type` and `config` are an attribute's), or from sysfs.
struct alias {
    const struct pmu *pmu;
    char name[48];
    unsigned type;
    uint64_t config, code, extra;
};

// Where an event's count comes from.
struct source {
    enum { RATE, TOTAL, FAULTS, WRITES } kind;
    double amount;
    uint64_t address;
};

struct event {
    bool open;
    int fd, pid, cpu;
    // Its place among all that this process has opened.
    unsigned serial;
    struct perf_event_attr attr;
    // NULL for an event that the real kernel has.
    const struct pmu *pmu;
    struct event *leader, *next_member;
    // What is programmed into the counter, and into its extra register.
    uint64_t code, extra;
    // The counters that can hold it.
    uint64_t constraint;
    struct source source;
    // The CPU that the backing event is bound to, or -1.
    int backing_cpu;
    bool enabled, ever_enabled;
    // A leader's part of the time in which it has counters.
    double share;
    // A sampling leader's second backing event, which is never rotated out; or -1.
    int clock;
    bool rotated, rotated_out;
    // The wall-clock time of a CPU-wide leader.
    uint64_t enabled_at, enabled_for;
};

#define FOR_GROUP(member, leader) for (struct event *member = (leader); member; member = member->next_member)

static inline bool is_sampling(const struct event *event) { return event->attr.sample_period != 0; }

// machine.c
void load_machine(void);
const struct pmu *pmu_of_type(unsigned type);
const struct pmu *pmu_at(size_t index);
const struct alias *generic_alias(const struct pmu *, unsigned type, uint64_t config);
const struct alias *named_alias(const struct pmu *, const char *name);
bool has_feature(const struct pmu *, const char *feature);
bool is_real_type(unsigned type);
int kernel_setting(const char *name);

// drivers.c
driver *driver_named(const char *name);
int init_event(struct event *);

// schedule.c
bool group_fits(struct event *newcomer);
void share_counters(struct event *leader);
bool has_counters(const struct event *leader, unsigned tick);

// counts.c
struct source source_of(const struct event *);
void rewrite_counts(struct event *, uint64_t *words, size_t length);

// backing.c
int open_backing(struct event *, unsigned long flags);
void apply_share(struct event *leader);

// interpose.c
enum { MOST_EVENTS = 8192 };
extern struct event events[MOST_EVENTS];
extern int events_end;
long real_syscall(long number, long a, long b, long c, long d, long e);
void lock(void);
void unlock(void);
uint64_t now(void);
