// faults_per_instruction FAULTS STEPS: two functions that each take that many page faults. `dense` loops for that
// many steps after each, and `sparse` for three times as many. A step is two instructions on aarch64.
#include "burn.h"

#include <sys/mman.h>

static long pages, steps;

#ifdef __aarch64__
#define SPIN(left) __asm__ volatile("1: subs %0, %0, #1\n b.ne 1b" : "+r"(left) : : "cc")
#else
#define SPIN(left) while (--left) __asm__ volatile("" : "+r"(left))
#endif

#define JOB(name, factor)                                 \
    FN void name(volatile char *memory, long page) {      \
        for (long index = 0; index < pages; index++) {    \
            memory[index * page] = 1;                     \
            long left = factor * steps;                   \
            SPIN(left);                                   \
        }                                                 \
    }

JOB(dense, 1)
JOB(sparse, 3)

int main(int argc, char **argv) {
    MUST(argc == 3);
    pages = atol(argv[1]), steps = atol(argv[2]);
    long page = sysconf(_SC_PAGESIZE), size = 2 * pages * page;
    char *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    MUST(memory != MAP_FAILED);
    // A huge page would take one fault for all. Not every kernel has them, so this may fail.
    madvise(memory, size, MADV_NOHUGEPAGE);
    dense(memory, page);
    sparse(memory + pages * page, page);
}
