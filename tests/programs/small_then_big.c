// Starts on CPU 1 and works on CPU 0, which are a small and a big core on a simulated hybrid.
// Arguments: MILLISECONDS of CPU time for `real_work`. `startup` takes 60.
#include "burn.h"

#include <sched.h>

FN void startup(void) { BURN(60); }

FN void real_work(long ms) { BURN(ms); }

static void move_to(int cpu) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(cpu, &set);
    MUST(sched_setaffinity(0, sizeof set, &set) == 0);
}

int main(int argc, char **argv) {
    MUST(argc == 2);
    move_to(1);
    startup();
    move_to(0);
    real_work(atol(argv[1]));
}
