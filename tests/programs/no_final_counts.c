// A library to preload. It makes any kernel act like Linux 5.13 to 6.18, which accept attr.inherit_stat
// but write no PERF_RECORD_READ when a thread exits.
// flags: -shared -fPIC -ldl
#define _GNU_SOURCE
#include <dlfcn.h>
#include <linux/perf_event.h>
#include <stdarg.h>
#include <sys/syscall.h>
#include <unistd.h>

long syscall(long number, ...) {
    long a[6];
    va_list list;
    va_start(list, number);
    for (int i = 0; i < 6; i++) a[i] = va_arg(list, long);
    va_end(list);
    if (number == SYS_perf_event_open) ((struct perf_event_attr *)a[0])->inherit_stat = 0;
    static long (*real)(long, ...);
    if (!real) real = dlsym(RTLD_NEXT, "syscall");
    return real(number, a[0], a[1], a[2], a[3], a[4], a[5]);
}
