// Overflow notifications, by each of the three ways.
#include "check.h"

#include <poll.h>

static sampan_notifier_options every(uint64_t period) {
    return (sampan_notifier_options){
        .size = sizeof(sampan_notifier_options), .events = writes(), .period = period};
}

static void stop_after_delivering(sampan_notifier *notifier, uint64_t overflows) {
    NEW(sampan_notifier_totals, totals);
    OK(sampan_notifier_stop(notifier, &totals));
    CHECK(totals.delivered == overflows && totals.lost == 0);
}

static void check_named(const sampan_overflow *overflow, void *calls) {
    NEW(sampan_overflow_info, info);
    NEW(sampan_frame, frame);
    uint64_t value;
    OK(sampan_overflow_describe(overflow, &info));
    CHECK(info.tid == getpid() && info.tid != gettid() && !info.ucontext && info.frame_count > 2);
    CHECK(info.data_address == (uintptr_t)&watched && info.quality == SAMPAN_STACK_COMPLETE);
    OK(sampan_overflow_get_value(overflow, 0, &value));
    CHECK(value == 10u * ++*(unsigned *)calls);
    OK(sampan_overflow_get_frame(overflow, 0, &frame));
    SAME(frame.function, "write_watched");
    CHECK(strstr(frame.file, "main.c") && frame.line > 0);
    CHECK(sampan_overflow_get_frame(overflow, info.frame_count, &frame) == SAMPAN_END);
}

TEST(a_callback_gets_each_overflow_with_its_named_stack) {
    unsigned calls = 0;
    sampan_notifier_options options = every(10);
    options.callback = check_named;
    options.context = &calls;
    options.stacks = 1;
    sampan_notifier *notifier;
    const char *name;
    int32_t fd;
    OK(sampan_notifier_start_with(&options, &notifier));
    write_watched(35);
    OK(sampan_notifier_flush(notifier));
    CHECK(calls == 3);
    FAILS(sampan_notifier_fd(notifier, &fd), SAMPAN_ERROR_INVALID_INPUT, "callback");
    stop_after_delivering(notifier, 3);
    FAILS(sampan_notifier_pause(notifier), SAMPAN_ERROR_FINISHED, "stopped");
    OK(sampan_notifier_get_event(notifier, 0, &name));
    CHECK(strstr(name, "mem:") == name);
    OK(sampan_notifier_free(notifier));
}

TEST(queued_overflows_wake_a_poll_and_end_after_the_stop) {
    sampan_notifier_options options = every(10);
    sampan_notifier *notifier;
    sampan_overflow *overflow;
    struct pollfd ready = {.events = POLLIN};
    OK(sampan_notifier_start_with(&options, &notifier));
    OK(sampan_notifier_fd(notifier, &ready.fd));
    CHECK(sampan_notifier_next(notifier, 1, &overflow) == SAMPAN_TIMEOUT && !overflow);
    write_watched(20);
    CHECK(poll(&ready, 1, -1) == 1);
    OK(sampan_notifier_pause(notifier));
    write_watched(50);
    OK(sampan_notifier_set_period(notifier, 0, 4));
    OK(sampan_notifier_resume(notifier));
    write_watched(4);
    stop_after_delivering(notifier, 3);
    uint64_t expected[] = {10, 20, 24}, value;
    for (int i = 0; i < 3; i++) {
        OK(sampan_notifier_next(notifier, -1, &overflow));
        OK(sampan_overflow_get_value(overflow, 0, &value));
        CHECK(value == expected[i]);
        OK(sampan_overflow_free(overflow));
    }
    CHECK(sampan_notifier_next(notifier, -1, &overflow) == SAMPAN_END);
    OK(sampan_notifier_free(notifier));
}

static volatile int hooked, allocations;
static __thread volatile int is_writing;
int __sanitizer_install_malloc_and_free_hooks(void (*)(const volatile void *, size_t),
                                              void (*)(const volatile void *));
static void on_malloc(const volatile void *block, size_t size) {
    if (is_writing && (block || size)) allocations++;
}
static void on_free(const volatile void *block) { on_malloc(block, 0); }

static void hook(const sampan_overflow *overflow, void *context) {
    NEW(sampan_overflow_info, info);
    NEW(sampan_frame, frame);
    uint64_t value;
    OK(sampan_overflow_describe(overflow, &info));
    OK(sampan_overflow_get_value(overflow, 0, &value));
    OK(sampan_overflow_get_frame(overflow, 0, &frame));
    CHECK(!context && info.tid == gettid() && info.ucontext && frame.address == info.ip);
    CHECK(sampan_overflow_get_value(overflow, 1, &value) == SAMPAN_END);
    OK(sampan_overflow_rearm(overflow));
    hooked++;
}

TEST(a_signal_hook_runs_on_the_thread_itself_and_allocates_nothing) {
    sampan_notifier_options options = every(10);
    options.callback = hook;
    options.in_signal_handler = options.stacks = 1;
    sampan_notifier *notifier;
    OK(sampan_notifier_start_with(&options, &notifier));
    CHECK(__sanitizer_install_malloc_and_free_hooks(on_malloc, on_free));
    is_writing = 1;
    write_watched(100);
    is_writing = 0;
    CHECK(hooked == 10 && allocations == 0);
    stop_after_delivering(notifier, 10);
    OK(sampan_notifier_free(notifier));
}

TEST(a_member_stops_until_it_is_rearmed) {
    sampan_notifier_options options = every(10);
    options.stop_after = 1;
    sampan_notifier *notifier;
    OK(sampan_notifier_start_with(&options, &notifier));
    for (int round = 0; round < 2; round++) {
        sampan_overflow *overflow;
        NEW(sampan_overflow_info, info);
        write_watched(50);
        OK(sampan_notifier_next(notifier, -1, &overflow));
        OK(sampan_overflow_describe(overflow, &info));
        CHECK(info.last);
        OK(round ? sampan_overflow_rearm(overflow) : sampan_notifier_rearm(notifier));
        OK(sampan_overflow_free(overflow));
    }
    write_watched(50);
    stop_after_delivering(notifier, 3);
    OK(sampan_notifier_free(notifier));
}

static void *join_and_write(void *notifier) {
    sampan_registration *registration;
    OK(sampan_notifier_register_thread(notifier, &registration));
    write_watched(20);
    OK(sampan_registration_free(registration));
    write_watched(20);
    return NULL;
}

TEST(a_thread_is_covered_while_it_is_registered) {
    sampan_notifier_options options = every(10);
    sampan_notifier *notifier;
    pthread_t thread;
    OK(sampan_notifier_start_with(&options, &notifier));
    CHECK(pthread_create(&thread, NULL, join_and_write, notifier) == 0 && pthread_join(thread, NULL) == 0);
    stop_after_delivering(notifier, 2);
    OK(sampan_notifier_free(notifier));
}

static sampan_notifier *slow_notifier;

// Stays until the notifier is being freed, and then longer than the second that Rust's drop waits.
static void linger(const sampan_overflow *overflow, void *returned) {
    NEW(sampan_notifier_totals, totals);
    (void)overflow;
    while (sampan_notifier_progress(slow_notifier, &totals) == SAMPAN_OK) usleep(1000);
    usleep(1200000);
    *(int *)returned = 1;
}

TEST(freeing_waits_for_a_callback_that_uses_its_notifier) {
    int returned = 0;
    sampan_notifier_options options = every(10);
    options.callback = linger;
    options.context = &returned;
    OK(sampan_notifier_start_with(&options, &slow_notifier));
    write_watched(10);
    OK(sampan_notifier_free(slow_notifier));
    CHECK(returned);
}
