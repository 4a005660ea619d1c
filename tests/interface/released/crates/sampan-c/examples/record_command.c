// Records a command into perf.data and flame.svg, and prints its top functions.
//
//     cc record_command.c $(pkg-config --cflags --libs sampan) && ./a.out gzip -k big.log
#include <inttypes.h>
#include <sampan.h>
#include <stdio.h>

int main(int argc, char **argv) {
    if (argc < 2) {
        fprintf(stderr, "usage: record_command COMMAND...\n");
        return 2;
    }
    sampan_command *command = NULL;
    sampan_recorder *recorder = NULL;
    sampan_profile *profile = NULL;
    sampan_target target = SAMPAN_INIT(sampan_target);
    sampan_recorder_options options = SAMPAN_INIT(sampan_recorder_options);
    sampan_function function = SAMPAN_INIT(sampan_function);
    int wait_status, failed = 1;

    // The command waits until it is released, so the recording has its first instruction.
    if (sampan_command_new((const char *const *)argv + 1, &command) < 0) goto end;
    target.kind = SAMPAN_TARGET_COMMAND;
    target.command = command;
    options.target = &target;
    options.output = "perf.data";
    if (sampan_recorder_start_with(&options, &recorder) < 0) goto end;
    if (sampan_command_release(command) < 0) goto end;
    if (sampan_command_wait(command, &wait_status) < 0) goto end;
    if (sampan_recorder_stop(recorder, &profile) < 0) goto end;
    if (sampan_profile_save(profile, "flame.svg") < 0) goto end;

    for (size_t i = 0; i < 5 && sampan_profile_get_function(profile, i, &function) == SAMPAN_OK; i++)
        printf("%8" PRIu64 "  %s (%s)\n", function.self_samples, function.name, function.module_name);
    failed = 0;
end:
    if (failed) fprintf(stderr, "record_command: %s\n", sampan_error_message());
    sampan_profile_free(profile);
    sampan_recorder_free(recorder);
    sampan_command_free(command);
    return failed;
}
