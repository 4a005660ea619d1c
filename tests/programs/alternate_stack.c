// Works in a signal handler that runs on a stack of its own: in the data segment, below the
// thread's, or far up the thread's own stack.
//
// Usage: alternate_stack below|above MILLISECONDS
#include "burn.h"
#include <signal.h>
#include <string.h>

enum { SIZE = 1 << 16 };

static long milliseconds;

FN static void handler(int signal) {
    BURN(milliseconds);
}

FN static void interrupted(void) {
    char distance[4 * SIZE];
    KEEP(distance);
    raise(SIGUSR1);
    KEEP(distance);
}

int main(int argc, char **argv) {
    MUST(argc == 3);
    milliseconds = atol(argv[2]);
    static char below[SIZE];
    char above[SIZE];
    stack_t stack = {.ss_sp = strcmp(argv[1], "above") == 0 ? above : below, .ss_size = SIZE};
    struct sigaction action = {.sa_handler = handler, .sa_flags = SA_ONSTACK};
    MUST(sigaltstack(&stack, 0) == 0 && sigaction(SIGUSR1, &action, 0) == 0);
    interrupted();
    return 0;
}
