// Burns CPU time in phases, each in its own function. A line of input or an argument names the
// next phase; after each it prints "done".
//
//   first, second   burn 100 ms in that function
//   thread          a new thread, named "late one", burns 100 ms in `second`
//   child           a forked child burns 100 ms in `second`
//   rename          the main thread takes the name "renamed"
//   bystander       start a thread that burns in `second` until the process ends
//   forever         burn in `first` until the process is ended
//   crash           die of SIGSEGV
//   fail            exit with status 7
// flags: -fomit-frame-pointer -fno-optimize-sibling-calls
#include "burn.h"

#include <pthread.h>
#include <signal.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>

FN static void first(void) {
    BURN(100);
}

FN static void second(void) {
    BURN(100);
}

FN static void *late(void *forever) {
    prctl(PR_SET_NAME, "late one");
    do second();
    while (forever);
    return NULL;
}

FN static void obey(const char *phase) {
    pthread_t thread;
    if (!strcmp(phase, "first")) first();
    if (!strcmp(phase, "second")) second();
    if (!strcmp(phase, "rename")) prctl(PR_SET_NAME, "renamed");
    if (!strcmp(phase, "bystander")) MUST(pthread_create(&thread, NULL, late, "") == 0);
    if (!strcmp(phase, "fail")) exit(7);
    if (!strcmp(phase, "thread")) {
        MUST(pthread_create(&thread, NULL, late, NULL) == 0);
        pthread_join(thread, NULL);
    }
    if (!strcmp(phase, "child")) {
        if (fork() == 0) {
            second();
            _exit(0);
        }
        wait(NULL);
    }
    if (!strcmp(phase, "crash")) {
        setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
        raise(SIGSEGV);
    }
    while (!strcmp(phase, "forever")) first();
    puts("done");
    fflush(stdout);
}

int main(int count, char **arguments) {
    char phase[32];
    for (int i = 1; i < count; i++) obey(arguments[i]);
    while (count == 1 && scanf("%31s", phase) == 1) obey(phase);
    return 0;
}
