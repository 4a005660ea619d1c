// two_cores BIG SMALL: runs for BIG milliseconds on CPU 0, and then for SMALL on CPU 1.
#include "burn.h"

#include <sched.h>

int main(int argc, char **argv) {
    for (int cpu = 0; cpu + 1 < argc; cpu++) {
        int milliseconds = atoi(argv[cpu + 1]);
        if (!milliseconds) continue;
        cpu_set_t set;
        CPU_ZERO(&set);
        CPU_SET(cpu, &set);
        MUST(sched_setaffinity(0, sizeof set, &set) == 0);
        BURN(milliseconds);
    }
    return 0;
}
