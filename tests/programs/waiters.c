// waiters [churn | lone]: threads that spin, sleep, wait on a lock and sit in epoll_wait, each in
// functions of its own. It prints "ready", and answers each line of input with the number of
// system calls that a signal or a stop has interrupted.
//
// With churn, threads also start and exit all the time. With lone, the main thread exits.
#include "burn.h"

#include <alloca.h>
#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <stdatomic.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

static pthread_mutex_t held = PTHREAD_MUTEX_INITIALIZER;
static atomic_int interrupted, started;
static volatile int forever = 1;
static int never;

#define WAIT(call)                          \
    do {                                    \
        while (forever)                     \
            if (call < 0 && errno == EINTR) \
                interrupted++;              \
    } while (0)

FN void spin_leaf(void) {
    while (forever) {
        for (int i = 0; i < 200; i++)
            KEEP(0);
#ifdef __aarch64__
        // QEMU runs a guest's CPUs in turn, and one that never yields starves the others.
        __asm__ volatile("yield");
#endif
    }
}

FN void sleep_leaf(void) {
    struct timespec hour = {3600, 0};
    WAIT(nanosleep(&hour, 0));
}

FN void pause_leaf(void) { WAIT(pause()); }

FN void lock_leaf(void) { WAIT(pthread_mutex_lock(&held)); }

FN void epoll_leaf(void) {
    struct epoll_event event;
    int set = epoll_create1(0);
    WAIT(epoll_wait(set, &event, 1, -1));
}

FN void futex_leaf(void) { WAIT(syscall(SYS_futex, &never, FUTEX_WAIT, 0, 0, 0, 0)); }

// Leaves frame records all over the stack below its caller, some of them of the waiting functions.
FN void litter(int depth, void (*leaf)(int)) {
    if (depth)
        litter(depth - 1, leaf);
    else
        leaf(0);
    KEEP(&depth);
}

// These two wait above the litter, which their unused buffers still hold.
FN void stale_leaf(int waits) {
    char buffer[600];
    KEEP(buffer);
    if (waits)
        WAIT(pause());
}

FN void grown_leaf(int waits) {
    char *buffer = alloca(16 + 2000 * waits);
    KEEP(buffer);
    if (waits)
        WAIT(pause());
}

#define THREAD(name, ...)                    \
    FN void name##_middle(void) {            \
        __VA_ARGS__;                         \
        KEEP(0);                             \
    }                                        \
    FN void *name##_thread(void *argument) { \
        prctl(PR_SET_NAME, #name);           \
        started++;                           \
        name##_middle();                     \
        KEEP(0);                             \
        return argument;                     \
    }

THREAD(spin, spin_leaf())
THREAD(sleep, sleep_leaf())
THREAD(pause, pause_leaf())
THREAD(lock, lock_leaf())
THREAD(epoll, epoll_leaf())
THREAD(futex, futex_leaf())
THREAD(stale, litter(3, stale_leaf), stale_leaf(1))
THREAD(grown, litter(9, grown_leaf), litter(2, grown_leaf), grown_leaf(1))

static void *brief(void *argument) {
    usleep(50);
    return argument;
}

static void *churn(void *argument) {
    while (forever) {
        pthread_t threads[4];
        for (int i = 0; i < 4; i++)
            MUST(pthread_create(&threads[i], 0, brief, 0) == 0);
        for (int i = 0; i < 4; i++)
            pthread_join(threads[i], 0);
    }
    return argument;
}

int main(int argc, char **argv) {
    void *(*bodies[])(void *) = {spin_thread,  sleep_thread, pause_thread,
                                 pause_thread, lock_thread,  epoll_thread,
                                 futex_thread, stale_thread, grown_thread};
    const int count = sizeof bodies / sizeof *bodies;
    const char *mode = argc > 1 ? argv[1] : "";
    pthread_t thread;
    pthread_mutex_lock(&held);
    for (int i = 0; i < count; i++)
        MUST(pthread_create(&thread, 0, bodies[i], 0) == 0);
    if (!strcmp(mode, "churn"))
        MUST(pthread_create(&thread, 0, churn, 0) == 0);
    while (started < count)
        usleep(1000);
    puts("ready");
    fflush(stdout);
    if (!strcmp(mode, "lone"))
        pthread_exit(0);
    for (char line[16]; fgets(line, sizeof line, stdin); fflush(stdout))
        printf("%d\n", interrupted);
}
