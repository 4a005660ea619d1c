// Opens the real software event behind a simulated one, and rotates sampling groups on and off.
#include "simulator.h"

#include <fcntl.h>
#include <linux/hw_breakpoint.h>
#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>
#include <unistd.h>

static struct perf_event_attr backing_attr(const struct event *event) {
    struct perf_event_attr attr = event->attr;
    if (!event->pmu) return attr;
    attr.type = PERF_TYPE_SOFTWARE;
    attr.config = event->source.kind == FAULTS ? PERF_COUNT_SW_PAGE_FAULTS : PERF_COUNT_SW_TASK_CLOCK;
    attr.config1 = attr.config2 = attr.precise_ip = 0;
    // No software event has a branch stack, so such an event opens and takes no samples.
    if (event->pid == -1 || attr.sample_type & PERF_SAMPLE_BRANCH_STACK) {
        attr.config = PERF_COUNT_SW_DUMMY;
        attr.sample_type &= ~PERF_SAMPLE_BRANCH_STACK;
    } else if (event->source.kind == WRITES) {
        attr.type = PERF_TYPE_BREAKPOINT;
        attr.config = 0;
        attr.bp_type = HW_BREAKPOINT_W;
        attr.bp_addr = event->source.address;
        attr.bp_len = HW_BREAKPOINT_LEN_1;
    }
    return attr;
}

static int open_real(const struct event *event, struct perf_event_attr *attr, int group, unsigned long flags) {
    // A simulated CPU-wide event is a dummy on the caller's thread, which observes nothing.
    int pid = event->pid == -1 && event->leader->pmu ? 0 : event->pid;
    return real_syscall(SYS_perf_event_open, (long)attr, pid, event->backing_cpu, group, flags);
}

// The kernel moves a group of software events to the PMU of a hardware member (`move_group`).
static void move_group(struct event *leader, int cpu) {
    FOR_GROUP(member, leader) {
        struct perf_event_attr attr = backing_attr(member);
        member->backing_cpu = cpu;
        int fd = open_real(member, &attr, member == leader ? -1 : leader->fd, 0);
        real_syscall(SYS_dup3, fd, member->fd, O_CLOEXEC, 0, 0);
        real_syscall(SYS_close, fd, 0, 0, 0, 0);
    }
}

// An event of one core type is bound to that type's CPU, which gives it the real thing's times.
int open_backing(struct event *event, unsigned long flags) {
    struct event *leader = event->leader;
    struct perf_event_attr attr = backing_attr(event);
    event->backing_cpu = event->cpu == -1 && event->pmu ? event->pmu->cpu : event->cpu;
    if (leader != event && leader->cpu == event->cpu) {
        if (event->backing_cpu == -1) event->backing_cpu = leader->backing_cpu;
        else if (leader->backing_cpu == -1) move_group(leader, event->backing_cpu);
    }
    int fd = open_real(event, &attr, leader == event ? -1 : leader->fd, flags);
    if (fd < 0 || leader != event || !event->pmu || !is_sampling(event)) return fd;
    struct perf_event_attr clock = {
        .type = PERF_TYPE_SOFTWARE, .size = sizeof clock, .config = PERF_COUNT_SW_DUMMY,
        .read_format = PERF_FORMAT_TOTAL_TIME_ENABLED, .exclude_kernel = 1, .disabled = attr.disabled,
        .inherit = attr.inherit, .enable_on_exec = attr.enable_on_exec,
    };
    event->clock = open_real(event, &clock, -1, flags | PERF_FLAG_FD_CLOEXEC);
    return fd;
}

static bool has_started(const struct event *leader) {
    uint64_t clock[2] = {0};
    real_syscall(SYS_read, leader->clock, (long)clock, sizeof clock, 0, 0);
    return leader->enabled || (leader->attr.enable_on_exec && clock[1]);
}

static void *rotate(void *unused) {
    for (unsigned tick = 0;; tick++) {
        lock();
        for (struct event *it = events; it < events + events_end; it++) {
            if (!it->open || !it->rotated || !has_started(it)) continue;
            bool out = !has_counters(it, tick);
            if (out != it->rotated_out)
                real_syscall(SYS_ioctl, it->fd, out ? PERF_EVENT_IOC_DISABLE : PERF_EVENT_IOC_ENABLE, 0, 0, 0);
            it->rotated_out = out;
        }
        unlock();
        usleep(4000);
    }
    return unused;
}

// A counting group's share is applied when it is read. A sampling group must really take turns.
void apply_share(struct event *leader) {
    static bool rotating;
    if (leader->clock < 0 || leader->share == 1) return;
    if (leader->share == 0) {
        uint64_t never = 1ULL << 62;
        FOR_GROUP(member, leader) real_syscall(SYS_ioctl, member->fd, PERF_EVENT_IOC_PERIOD, (long)&never, 0, 0);
        return;
    }
    leader->rotated = true;
    if (rotating) return;
    // The caller holds the lock, and so blocks all signals, which the thread inherits.
    pthread_t thread;
    rotating = !pthread_create(&thread, NULL, rotate, NULL);
}
