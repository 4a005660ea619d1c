// Takes the signals that were pending when it started, with their default actions. It fails if there were none.
#define _GNU_SOURCE
#include <signal.h>
#include <stddef.h>

int main(void) {
    sigset_t pending, none;
    sigemptyset(&pending);
    sigemptyset(&none);
    sigpending(&pending);
    sigprocmask(SIG_SETMASK, &none, NULL);
    return sigisemptyset(&pending);
}
