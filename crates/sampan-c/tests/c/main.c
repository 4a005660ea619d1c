// Runs one C test, and holds what check.h declares.
#include "check.h"

void (*chosen)(void);
volatile uint64_t watched;

const char *writes(void) {
    static char name[64];
    if (!*name) snprintf(name, sizeof name, "mem:%#" PRIxPTR "/8:w", (uintptr_t)&watched);
    return name;
}

FN void write_watched(int times) {
    for (int i = 0; i < times; i++) watched = 1;
}

sampan_recorder_options each_write(void) {
    static sampan_target target = {.size = sizeof target, .kind = SAMPAN_TARGET_THIS_THREAD};
    NEW(sampan_recorder_options, options);
    options.target = &target;
    options.events = writes();
    // So small that a ring holds every sample of a test, however late it is drained.
    options.stack_copy_size = 4096;
    options.ring_size = 256 << 10;
    return options;
}

FN sampan_profile *profile_of_writes(int times, const char *output) {
    sampan_recorder_options options = each_write();
    options.output = output;
    options.keep_samples = 1;
    options.title = "some writes";
    sampan_recorder *recorder;
    sampan_profile *profile;
    OK(sampan_recorder_start_with(&options, &recorder));
    write_watched(times);
    OK(sampan_recorder_stop(recorder, &profile));
    OK(sampan_recorder_free(recorder));
    return profile;
}

uint64_t samples_in(const sampan_profile *profile) {
    NEW(sampan_profile_info, info);
    OK(sampan_profile_describe(profile, &info));
    return info.samples;
}

int main(void) {
    CHECK(chosen);
    chosen();
    return 0;
}
