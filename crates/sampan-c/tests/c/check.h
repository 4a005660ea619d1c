// What the C tests share. Each runs in a process of its own, chosen by the variable CASE.
#include "burn.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <math.h>
#include <pthread.h>
#include <sampan.h>
#include <string.h>
#include <sys/wait.h>

#define CHECK(condition)                                                                      \
    do {                                                                                      \
        if (!(condition)) {                                                                   \
            fprintf(stderr, "%s:%d: %s\nlast message: %s\n", __FILE__, __LINE__, #condition,  \
                    sampan_error_message());                                                  \
            _exit(1);                                                                         \
        }                                                                                     \
    } while (0)
#define OK(call) CHECK((call) == SAMPAN_OK)
#define FAILS(call, status, words) CHECK((call) == (status) && strstr(sampan_error_message(), words))
#define SAME(left, right) CHECK(strcmp(left, right) == 0)
#define SKIP(reason) exit((puts(reason), 77))
#define NEW(type, name) type name = SAMPAN_INIT(type)

// A line `TEST(name) {` is a test.
#define TEST(name)                                                                  \
    static void name(void);                                                         \
    __attribute__((constructor)) static void offer_##name(void) {                   \
        const char *wanted = getenv("CASE");                                        \
        if (wanted && strcmp(wanted, #name) == 0) chosen = name;                    \
    }                                                                               \
    static void name(void)

extern void (*chosen)(void);

// A variable, the name of a breakpoint on it, and a function that writes it.
extern volatile uint64_t watched;
const char *writes(void);
void write_watched(int times);

// Options that take a sample at each write by this thread.
sampan_recorder_options each_write(void);
// The profile of that many writes, with single samples.
sampan_profile *profile_of_writes(int times, const char *output);
uint64_t samples_in(const sampan_profile *profile);
