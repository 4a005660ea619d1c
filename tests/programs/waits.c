// Computes for 300 ms, sleeps for 500 ms and waits 200 ms for a lock, each in its own function.
// It prints how long each took by the wall clock, in nanoseconds, how often the kernel put the
// computation to sleep, as it may to move a page, and for how long that waited for a CPU.
// flags: -fomit-frame-pointer -fno-optimize-sibling-calls
#include "burn.h"
#include "run_queue.h"

#include <pthread.h>
#include <semaphore.h>
#include <sys/prctl.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sem_t held, wanted;

static void *holder(void *unused) {
    prctl(PR_SET_NAME, "holder");
    pthread_mutex_lock(&lock);
    sem_post(&held);
    sem_wait(&wanted);
    usleep(200000);
    pthread_mutex_unlock(&lock);
    return unused;
}

FN static void computes(void) {
    BURN(300);
}

FN static void sleeps(void) {
    usleep(500000);
}

FN static void locks(void) {
    sem_post(&wanted);
    pthread_mutex_lock(&lock);
}

static long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000L + time.tv_nsec;
}

int main(void) {
    pthread_t thread;
    MUST(pthread_create(&thread, NULL, holder, NULL) == 0);
    sem_wait(&held);
    long start = now(), asleep_before = times_asleep(), queued = -time_on_run_queue();
    computes();
    queued += time_on_run_queue();
    long naps = times_asleep() - asleep_before;
    long computed = now();
    sleeps();
    long slept = now();
    locks();
    printf("%ld %ld %ld %ld %ld\n", computed - start, slept - computed, now() - slept, naps, queued);
    return pthread_join(thread, NULL);
}
