// Maps rings on itself until its user's shared allowance of locked memory is gone, prints "ready",
// and holds them until its input ends.
#include "burn.h"

#include <linux/perf_event.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/syscall.h>

int main(void) {
    struct perf_event_attr attr = {.type = PERF_TYPE_SOFTWARE,
                                   .size = sizeof attr,
                                   .config = PERF_COUNT_SW_DUMMY,
                                   .exclude_kernel = 1};
    MUST(setrlimit(RLIMIT_MEMLOCK, &(struct rlimit){0, 0}) == 0);
    for (long pages = 128, mapped = 0; pages >= 0;) {
        int event = syscall(SYS_perf_event_open, &attr, 0, -1, -1, 0);
        MUST(event >= 0 && mapped++ < 4096);
        if (mmap(0, (pages + 1) * getpagesize(), PROT_READ, MAP_SHARED, event, 0) == MAP_FAILED)
            pages = pages ? pages / 2 : -1;
        close(event);
    }
    puts("ready");
    fflush(stdout);
    getchar();
}
