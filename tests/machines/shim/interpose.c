// Stands in for libc's syscall, ioctl, read and close, and keeps the table of open events.
#include "simulator.h"

#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#define EXPORTED __attribute__((visibility("default")))
#define REAL(name) ({ static typeof(name) *real; real ? real : (real = dlsym(RTLD_NEXT, #name)); })

struct event events[MOST_EVENTS];
int events_end;

static pthread_mutex_t mutex = PTHREAD_MUTEX_INITIALIZER;
static sigset_t outer_signals;

// Signals are blocked, since a program's handler may use its events.
void lock(void) {
    sigset_t all, before;
    sigfillset(&all);
    pthread_sigmask(SIG_BLOCK, &all, &before);
    pthread_mutex_lock(&mutex);
    outer_signals = before;
}

void unlock(void) {
    sigset_t before = outer_signals;
    pthread_mutex_unlock(&mutex);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

__attribute__((constructor)) static void survive_forks(void) { pthread_atfork(lock, unlock, unlock); }

uint64_t now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ULL + time.tv_nsec;
}

long real_syscall(long number, long a, long b, long c, long d, long e) { return REAL(syscall)(number, a, b, c, d, e); }

static struct event *event_at(int fd) { return fd >= 0 && fd < events_end && events[fd].open ? &events[fd] : NULL; }

static void log_open(const struct event *event, const struct perf_event_attr *asked, int error) {
    FILE *log = fopen(STATE "log", "ae");
    if (!log) return;
    fprintf(log, "%s type=%u config=%#llx config1=%#llx config2=%#llx cpu=%d process=%d serial=%u leader=%u errno=%d\n",
            event->pmu ? event->pmu->name : "-", asked->type, asked->config, asked->config1, asked->config2,
            event->cpu, getpid(), event->serial, event->leader->serial, error);
    fclose(log);
}

// The checks of perf_event_open and find_get_context on privilege, around the driver's.
static int check(struct event *event) {
    int paranoid = geteuid() ? kernel_setting("perf_event_paranoid") : -1;
    if (!event->attr.exclude_kernel && paranoid > 1) return EACCES;
    int error = init_event(event);
    return error ? error : event->pid == -1 && paranoid > 0 ? EACCES : 0;
}

static void set_enabled(struct event *event, bool enabled) {
    if (event->enabled) event->enabled_for += now() - event->enabled_at;
    event->enabled_at = now();
    event->enabled = enabled;
    event->rotated_out = false;
    if (!enabled) event->attr.enable_on_exec = 0;
    if (!enabled || event->ever_enabled) return;
    event->ever_enabled = true;
    share_counters(event->leader);
}

static void keep(struct event *event, int fd) {
    struct event *kept = &events[fd], *leader = event->leader == event ? kept : event->leader, *last = leader;
    *kept = *event;
    kept->fd = fd;
    kept->leader = leader;
    kept->open = true;
    if (fd >= events_end) events_end = fd + 1;
    while (last->next_member) last = last->next_member;
    if (last != kept) last->next_member = kept;
    share_counters(leader);
}

static int open_event(const struct perf_event_attr *asked, int pid, int cpu, int group, unsigned long flags) {
    static unsigned serial;
    struct event event = {.pid = pid ? pid : gettid(), .cpu = cpu, .serial = ++serial, .share = 1, .clock = -1};
    memcpy(&event.attr, asked, asked->size && asked->size < sizeof event.attr ? asked->size : sizeof event.attr);
    event.attr.size = sizeof event.attr;
    event.leader = event_at(group) ? event_at(group) : &event;
    event.enabled = !asked->disabled;
    event.ever_enabled = event.enabled || asked->enable_on_exec;
    event.enabled_at = now();
    load_machine();
    int fd = -1, error = is_real_type(asked->type) ? 0 : check(&event);
    if (!error) {
        if (event.pmu) event.source = source_of(&event);
        fd = open_backing(&event, flags);
        error = fd < 0 ? errno : 0;
    }
    log_open(&event, asked, error);
    if (fd >= 0 && fd < MOST_EVENTS) keep(&event, fd);
    errno = error;
    return fd;
}

EXPORTED long syscall(long number, ...) {
    long a[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++) a[i] = va_arg(list, long);
    va_end(list);
    if (number != SYS_perf_event_open) return REAL(syscall)(number, a[0], a[1], a[2], a[3], a[4], a[5]);
    lock();
    int fd = open_event((void *)a[0], a[1], a[2], a[3], a[4]);
    unlock();
    return fd;
}

EXPORTED int ioctl(int fd, unsigned long request, ...) {
    va_list list;
    va_start(list, request);
    long argument = va_arg(list, long);
    va_end(list);
    struct event *event = event_at(fd);
    bool stops = request == PERF_EVENT_IOC_DISABLE, refreshes = request == PERF_EVENT_IOC_REFRESH;
    if (!event || !(stops || refreshes || request == PERF_EVENT_IOC_ENABLE)) return REAL(ioctl)(fd, request, argument);
    lock();
    if (refreshes || !(argument & PERF_IOC_FLAG_GROUP)) set_enabled(event, !stops);
    else FOR_GROUP(member, event->leader) set_enabled(member, !stops);
    if (event->clock >= 0) REAL(ioctl)(event->clock, stops ? request : PERF_EVENT_IOC_ENABLE, 0);
    int result = REAL(ioctl)(fd, request, argument);
    unlock();
    return result;
}

EXPORTED ssize_t read(int fd, void *buffer, size_t size) {
    struct event *event = event_at(fd);
    // merge_sched_in puts a pinned group that does not fit into PERF_EVENT_STATE_ERROR, which reads as the end.
    if (event && event->leader->attr.pinned && event->leader->share == 0) return 0;
    ssize_t got = REAL(read)(fd, buffer, size);
    bool simulated = false;
    if (event && got > 0) FOR_GROUP(member, event->leader) simulated |= member->pmu != NULL;
    if (simulated) rewrite_counts(event, buffer, got / sizeof(uint64_t));
    return got;
}

// The members of a group whose leader is closed go on alone, as in perf_group_detach.
static void forget(struct event *event) {
    event->open = false;
    if (event->clock >= 0) real_syscall(SYS_close, event->clock, 0, 0, 0, 0);
    for (struct event *member = event->leader, *next; member; member = next) {
        next = member->next_member;
        if (event == event->leader) member->next_member = NULL;
        else if (next == event) next = member->next_member = event->next_member;
        if (event == member->leader && member != event) member->leader = member;
    }
}

EXPORTED int close(int fd) {
    if (event_at(fd)) {
        lock();
        forget(&events[fd]);
        unlock();
    }
    return REAL(close)(fd);
}
