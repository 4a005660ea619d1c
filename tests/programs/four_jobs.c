// Causes a known number of page faults in four functions, so that no clock enters its profile.
// Arguments: ROUNDS PERCENT. Each round gives `parse` PERCENT of its usual work.
#include "burn.h"

#include <sys/mman.h>

#define PAGES 400

static volatile char *memory;
static long page;

#define JOB(name)                                                        \
    FN void name(long faults) {                                          \
        for (long index = 0; index < faults; index++)                    \
            memory[index * page] = 1;                                    \
        MUST(madvise((void *)memory, PAGES * page, MADV_DONTNEED) == 0); \
    }

JOB(load)
JOB(parse)
JOB(check)
JOB(store)

int main(int argc, char **argv) {
    MUST(argc == 3);
    page = sysconf(_SC_PAGESIZE);
    memory = mmap(NULL, PAGES * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(memory != MAP_FAILED);
    // A huge page would take one fault for all. Not every kernel has them, so this may fail.
    madvise((void *)memory, PAGES * page, MADV_NOHUGEPAGE);
    for (long round = atol(argv[1]); round > 0; round--) {
        load(200);
        parse(3 * atol(argv[2]));
        check(300);
        store(200);
    }
}
