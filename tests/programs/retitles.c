// Overwrites its arguments with a title, as setproctitle does, and gives that name to its thread.
// Then it says so, and works until its input ends. Arguments: TITLE and words to make room.
#include "burn.h"

#include <poll.h>
#include <string.h>
#include <sys/prctl.h>

int main(int argc, char **argv) {
    MUST(argc > 2);
    char *title = strdup(argv[1]);
    MUST(title);
    memset(argv[0], 0, argv[argc - 1] + strlen(argv[argc - 1]) - argv[0]);
    strcpy(argv[0], title);
    MUST(prctl(PR_SET_NAME, title) == 0);
    puts("ready");
    fflush(stdout);
    while (poll(&(struct pollfd){.events = POLLIN}, 1, 0) == 0)
        BURN(1);
}
