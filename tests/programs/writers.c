// Threads that write a variable a known number of times: the thread named "w7" writes it 7 times.
//
// It prints the variable's address, then obeys a line of input at a time and answers each with the
// number of parked threads. Arguments are obeyed first, in the same way.
//
//   short N   start threads 1 to N, a few at a time; each writes and exits
//   tree N    the same, but thread i starts threads 2i and 2i + 1, and they write in turn
//   park N    start N more threads that wait
//   churn N   park N threads little by little, from threads that come and go, and answer at once
//   write     each parked thread writes, one after the other
//   brood N   each parked thread starts N short threads in turn, named "child", that write 3 times
//   leave     the parked threads exit
//   burn N    a thread named "burner" uses N ms of CPU time and exits
//   main N    the main thread writes N times
//   fork N    a child process renames itself, writes N times and runs `true`
//   exec      a thread other than the first writes 5 times and runs `true`
// flags: -no-pie
#include "burn.h"

#include <pthread.h>
#include <semaphore.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <time.h>

enum { MOST = 8192, BATCH = 2, CHURNERS = 3 };

static volatile long watched[4];
static long limit, brood, started, parked;
static enum { WRITE, BROOD, LEAVE } order;
static pthread_t parked_threads[MOST];
static sem_t wake[MOST], done;
static pthread_mutex_t one_writer = PTHREAD_MUTEX_INITIALIZER;

// A function to probe.
FN void write_once(void) {
    watched[0] = 1;
}

static void name(long number) {
    char text[16];
    snprintf(text, sizeof text, "w%d", (int)number);
    prctl(PR_SET_NAME, text);
}

static void write_times(long times) {
    while (times-- > 0) write_once();
}

static pthread_t start(void *(*body)(void *), long number) {
    pthread_attr_t small;
    pthread_t thread;
    pthread_attr_init(&small);
    pthread_attr_setstacksize(&small, 128 * 1024);
    MUST(pthread_create(&thread, &small, body, (void *)number) == 0);
    return thread;
}

static void *brief(void *number) {
    name((long)number);
    write_times((long)number);
    return NULL;
}

static void *branch(void *number) {
    pthread_t children[2];
    int count = 0;
    for (long child = 2 * (long)number; child <= limit && count < 2; child++)
        children[count++] = start(branch, child);
    pthread_mutex_lock(&one_writer);
    brief(number);
    pthread_mutex_unlock(&one_writer);
    while (count > 0) pthread_join(children[--count], NULL);
    return NULL;
}

static void *child(void *unused) {
    prctl(PR_SET_NAME, "child");
    write_times(3);
    return unused;
}

static void *wait_for_orders(void *argument) {
    long number = (long)argument;
    name(number);
    for (;;) {
        sem_post(&done);
        while (sem_wait(&wake[number]) != 0) {}
        if (order == LEAVE) return NULL;
        if (order == WRITE) write_times(number);
        for (long i = 0; order == BROOD && i < brood; i++) pthread_join(start(child, 0), NULL);
    }
}

static int park_one(void) {
    long number = __atomic_add_fetch(&started, 1, __ATOMIC_SEQ_CST);
    if (number > limit) return 0;
    sem_init(&wake[number], 0, 0);
    parked_threads[number] = start(wait_for_orders, number);
    return 1;
}

// Hands over to a successor, so that threads are forever being started by new threads.
static void *churner(void *argument) {
    long turn = (long)argument;
    pthread_detach(pthread_self());
    usleep(50);
    if (turn % 8 != 0 || park_one()) start(churner, turn + 1);
    return NULL;
}

static void await_parked(void) {
    for (; parked < limit; parked++) sem_wait(&done);
}

static void give(int next) {
    await_parked();
    order = next;
    // Only broods are meant to meet. Thousands of threads at once would starve the machine.
    for (long number = 1; number <= parked; number++) {
        sem_post(&wake[number]);
        if (next == LEAVE) pthread_join(parked_threads[number], NULL);
        if (next == WRITE) sem_wait(&done);
    }
    for (long number = 1; next == BROOD && number <= parked; number++) sem_wait(&done);
}

static void *burner(void *milliseconds) {
    struct timespec used;
    prctl(PR_SET_NAME, "burner");
    do clock_gettime(CLOCK_THREAD_CPUTIME_ID, &used);
    while (used.tv_sec * 1000 + used.tv_nsec / 1000000 < (long)milliseconds);
    return NULL;
}

static void *run_true(void *times) {
    brief(times);
    MUST(execlp("true", "true", NULL) == 0);
    return NULL;
}

static void obey(const char *line) {
    char verb[16] = "";
    long count = 0;
    sscanf(line, "%15s %ld", verb, &count);
    if (!strcmp(verb, "short")) {
        for (long next = 1; next <= count;) {
            pthread_t batch[BATCH];
            int size = 0;
            while (size < BATCH && next <= count) batch[size++] = start(brief, next++);
            while (size > 0) pthread_join(batch[--size], NULL);
        }
    } else if (!strcmp(verb, "tree")) {
        limit = count;
        pthread_join(start(branch, 1), NULL);
        limit = 0;
    } else if (!strcmp(verb, "park")) {
        started = limit;
        limit += count;
        for (; park_one(); parked++) sem_wait(&done);
    } else if (!strcmp(verb, "churn")) {
        limit = count;
        for (int i = 0; i < CHURNERS; i++) start(churner, i);
    } else if (!strcmp(verb, "write")) {
        give(WRITE);
    } else if (!strcmp(verb, "brood")) {
        brood = count;
        give(BROOD);
    } else if (!strcmp(verb, "leave")) {
        give(LEAVE);
        parked = limit = 0;
    } else if (!strcmp(verb, "burn")) {
        pthread_join(start(burner, count), NULL);
    } else if (!strcmp(verb, "main")) {
        write_times(count);
    } else if (!strcmp(verb, "fork")) {
        int status;
        pid_t pid = fork();
        if (pid == 0) run_true((void *)count);
        MUST(pid > 0 && waitpid(pid, &status, 0) == pid && status == 0);
    } else {
        MUST(!strcmp(verb, "exec"));
        pthread_join(start(run_true, 5), NULL);
    }
}

int main(int count, char **arguments) {
    char line[64];
    sem_init(&done, 0, 0);
    setvbuf(stdout, NULL, _IOLBF, 0);
    printf("%p\n", (void *)watched);
    for (int i = 1; i < count; i++) obey(arguments[i]);
    while (count == 1 && fgets(line, sizeof line, stdin)) {
        obey(line);
        printf("%ld\n", parked);
    }
    return 0;
}
