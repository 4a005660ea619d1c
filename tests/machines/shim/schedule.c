// Assigns events to counters, and shares the counters among groups that do not all fit.
#include "simulator.h"

#include <stdlib.h>
#include <string.h>

enum { MOST_GROUPS = 256 };

// For each counter, the constraint of the event that holds it, or 0.
struct counters {
    uint64_t held[64];
};

// Finds a counter, moving other events if that helps, as perf_assign_events does.
static bool assign_avoiding(struct counters *counters, uint64_t constraint, uint64_t *tried) {
    for (int i = 63; i >= 0; i--) {
        if (!(constraint >> i & 1) || *tried >> i & 1) continue;
        *tried |= 1ULL << i;
        if (counters->held[i] && !assign_avoiding(counters, counters->held[i], tried)) continue;
        counters->held[i] = constraint;
        return true;
    }
    return false;
}

static bool assign(struct counters *counters, uint64_t constraint) {
    uint64_t tried = 0;
    return !constraint || assign_avoiding(counters, constraint, &tried);
}

// The PMU whose counters a group needs, if any.
static const struct pmu *pmu_of(const struct event *leader) {
    for (; leader; leader = leader->next_member)
        if (leader->constraint) return leader->pmu;
    return NULL;
}

// The drivers try a group on an empty PMU, so they overlook the NMI watchdog. They also overlook
// disabled members: x86 in collect_events, and Arm in validate_event unless `enable_on_exec` is set.
bool group_fits(struct event *newcomer) {
    struct counters counters = {0};
    bool is_arm = has_feature(newcomer->pmu, "arm");
    if (!newcomer->constraint) return true;
    const struct pmu *other = pmu_of(newcomer->leader);
    if (other && other != newcomer->pmu) return false;
    FOR_GROUP(member, newcomer->leader) {
        bool counts = member->enabled || (is_arm ? member->attr.enable_on_exec : member == member->leader);
        if (member != newcomer && counts && !assign(&counters, member->constraint)) return false;
    }
    bool overlooked = is_arm && !newcomer->enabled && !newcomer->attr.enable_on_exec;
    return overlooked || assign(&counters, newcomer->constraint);
}

static bool add_group(struct counters *counters, const struct event *leader) {
    struct counters with = *counters;
    for (const struct event *member = leader; member; member = member->next_member)
        if ((member == leader || member->ever_enabled) && !assign(&with, member->constraint)) return false;
    *counters = with;
    return true;
}

static bool competes(const struct event *a, const struct event *b) {
    return a->open && a->leader == a && a->ever_enabled && pmu_of(a) == pmu_of(b) && a->pid == b->pid &&
           (a->cpu == b->cpu || a->cpu == -1 || b->cpu == -1);
}

// The groups that want the same counters as this one: pinned ones first. Gives their number.
static size_t rivals_of(const struct event *leader, struct event **rivals, size_t *pinned) {
    size_t count = 0;
    for (int pass = 1; pass >= 0; pass--) {
        *pinned = count;
        for (int fd = 0; fd < events_end && count < MOST_GROUPS; fd++)
            if (events[fd].attr.pinned == pass && competes(&events[fd], leader)) rivals[count++] = &events[fd];
    }
    return count;
}

static bool watchdog_runs;

// kernel/events/core.c: merge_sched_in stops at the first flexible group that does not fit, and
// perf_rotate_context moves the list on by one at each tick.
bool has_counters(const struct event *leader, unsigned tick) {
    struct event *rivals[MOST_GROUPS];
    struct counters counters = {0};
    size_t pinned, count = rivals_of(leader, rivals, &pinned);
    const struct pmu *pmu = pmu_of(leader);
    // kernel/watchdog_perf.c keeps a pinned `cycles` on each CPU.
    if (watchdog_runs && has_feature(pmu, "watchdog"))
        assign(&counters, ((1ULL << pmu->counters) - 1) | (pmu->init == driver_named("intel") ? FIXED(1) : 0));
    for (size_t i = 0; i < count; i++) {
        const struct event *group = rivals[i < pinned ? i : pinned + (i - pinned + tick) % (count - pinned)];
        bool fits = add_group(&counters, group);
        if (group == leader) return fits;
        if (!fits && i >= pinned) return false;
    }
    return false;
}

// Works out the share of a group that has grown or started, and of its rivals.
void share_counters(struct event *leader) {
    struct event *rivals[MOST_GROUPS];
    if (!pmu_of(leader) || !leader->ever_enabled) return;
    watchdog_runs = kernel_setting("nmi_watchdog");
    size_t pinned, count = rivals_of(leader, rivals, &pinned), ticks = count > pinned ? count - pinned : 1;
    for (size_t i = 0; i < count; i++) {
        size_t turns = 0;
        for (size_t tick = 0; tick < ticks; tick++) turns += has_counters(rivals[i], tick);
        rivals[i]->share = (double)turns / ticks;
        apply_share(rivals[i]);
    }
}
