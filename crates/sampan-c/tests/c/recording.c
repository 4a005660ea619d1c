// Recording, profiles, reports and snapshots.
#include "check.h"

#include <sys/resource.h>
#include <signal.h>

TEST(a_profile_has_each_sample_with_its_named_stack) {
    sampan_profile *profile = profile_of_writes(25, NULL);
    NEW(sampan_profile_info, info);
    NEW(sampan_sampled_event, event);
    NEW(sampan_function, function);
    NEW(sampan_stack, stack);
    NEW(sampan_sample, sample);
    NEW(sampan_frame, frame);
    OK(sampan_profile_describe(profile, &info));
    CHECK(info.samples == 25 && info.period == 25 && info.kept_sample_count == 25 && info.lost == 0);
    CHECK(info.event_count == 1 && info.stack_count == 1 && info.finished && !info.whole_machine);
    SAME(info.title, "some writes");
    OK(sampan_profile_get_event(profile, 0, &event));
    CHECK(event.name == info.event && event.samples == 25 && event.unit == SAMPAN_UNIT_COUNT);
    CHECK(isnan(event.running_share));
    OK(sampan_profile_get_function(profile, 0, &function));
    SAME(function.name, "write_watched");
    CHECK(function.self_samples == 25 && function.total_samples == 25 && function.code == SAMPAN_CODE_USER);

    OK(sampan_profile_get_stack(profile, 0, &stack));
    CHECK(stack.samples == 25 && stack.tid == gettid() && stack.quality == SAMPAN_STACK_COMPLETE);
    const char *names[] = {"write_watched", "profile_of_writes", __func__, "main"};
    for (size_t depth = 0; depth < 4; depth++) {
        OK(sampan_profile_get_frame(profile, stack.id, depth, &frame));
        SAME(frame.function, names[depth]);
        CHECK(frame.line > 0 && frame.module_address > 0 && *frame.module_path == '/');
    }
    uint64_t before = 0;
    for (size_t i = 0; i < 25; i++, before = sample.time_ns) {
        OK(sampan_profile_get_sample(profile, i, &sample));
        CHECK(sample.stack_id == stack.id && sample.time_ns > before && sample.pid == getpid());
    }
    CHECK(sampan_profile_get_sample(profile, 25, &sample) == SAMPAN_END);
    CHECK(sampan_profile_get_stack(profile, 1, &stack) == SAMPAN_END);
    CHECK(sampan_profile_get_frame(profile, SIZE_MAX, 0, &frame) == SAMPAN_END);
    OK(sampan_profile_free(profile));
}

static uint64_t samples_from(sampan_status (*get)(sampan_recorder *, sampan_profile **),
                             sampan_recorder *recorder) {
    sampan_profile *profile;
    OK(get(recorder, &profile));
    uint64_t samples = samples_in(profile);
    OK(sampan_profile_free(profile));
    return samples;
}

TEST(a_recorder_is_paused_reset_and_emptied_while_it_runs) {
    sampan_recorder_options options = each_write();
    options.paused = 1;
    sampan_recorder *recorder;
    NEW(sampan_recorder_totals, totals);
    OK(sampan_recorder_start_with(&options, &recorder));
    write_watched(1);
    OK(sampan_recorder_resume(recorder));
    write_watched(2);
    CHECK(samples_from(sampan_recorder_profile, recorder) == 2);
    do OK(sampan_recorder_progress(recorder, &totals));
    while (totals.samples != 2 && usleep(1000) == 0);
    OK(sampan_recorder_reset(recorder));
    write_watched(4);
    CHECK(samples_from(sampan_recorder_take_profile, recorder) == 4);
    write_watched(8);
    OK(sampan_recorder_pause(recorder));
    write_watched(16);
    CHECK(samples_from(sampan_recorder_stop, recorder) == 8);
    CHECK(samples_from(sampan_recorder_profile, recorder) == 8);
    FAILS(sampan_recorder_resume(recorder), SAMPAN_ERROR_FINISHED, "stopped");
    OK(sampan_recorder_free(recorder));
}

static int asked, stopped;

static void *ask_until_stopped(void *recorder) {
    for (int last = 0; !last; usleep(100)) {
        last = __atomic_load_n(&stopped, __ATOMIC_SEQ_CST);
        CHECK(samples_from(sampan_recorder_profile, recorder) == 5);
        __atomic_store_n(&asked, 1, __ATOMIC_SEQ_CST);
    }
    return NULL;
}

TEST(a_profile_is_given_before_during_and_after_another_threads_stop) {
    sampan_recorder_options options = each_write();
    sampan_recorder *recorder;
    pthread_t asker;
    OK(sampan_recorder_start_with(&options, &recorder));
    write_watched(5);
    CHECK(pthread_create(&asker, NULL, ask_until_stopped, recorder) == 0);
    while (!__atomic_load_n(&asked, __ATOMIC_SEQ_CST)) usleep(100);
    CHECK(samples_from(sampan_recorder_stop, recorder) == 5);
    __atomic_store_n(&stopped, 1, __ATOMIC_SEQ_CST);
    CHECK(pthread_join(asker, NULL) == 0);
    OK(sampan_recorder_free(recorder));
}

TEST(a_save_gives_a_finished_file_of_a_series) {
    sampan_recorder_options options = each_write();
    options.output = "series.data";
    options.switch_output = 1;
    sampan_recorder *recorder;
    sampan_profile *profile;
    const char *path;
    OK(sampan_recorder_start_with(&options, &recorder));
    write_watched(6);
    OK(sampan_recorder_save(recorder, &path));
    OK(sampan_profile_open(path, &profile));
    CHECK(samples_in(profile) == 6);
    OK(sampan_profile_free(profile));
    OK(sampan_recorder_free(recorder));
}

TEST(the_profile_survives_a_file_that_cannot_be_written) {
    sampan_recorder_options options = each_write();
    options.output = "perf.data";
    sampan_recorder *recorder;
    sampan_profile *profile;
    struct rlimit limit, none;
    OK(sampan_recorder_start_with(&options, &recorder));
    signal(SIGXFSZ, SIG_IGN);
    CHECK(getrlimit(RLIMIT_FSIZE, &limit) == 0);
    none = (struct rlimit){0, limit.rlim_max};
    CHECK(setrlimit(RLIMIT_FSIZE, &none) == 0);
    write_watched(9);
    sampan_status status = sampan_recorder_stop(recorder, &profile);
    CHECK(setrlimit(RLIMIT_FSIZE, &limit) == 0);
    FAILS(status, SAMPAN_ERROR_IO, "perf.data");
    CHECK(!profile && samples_from(sampan_recorder_profile, recorder) == 9);
    OK(sampan_recorder_free(recorder));
}

TEST(profiles_are_filtered_and_merged) {
    sampan_profile *profile = profile_of_writes(5, NULL), *twice, *part;
    NEW(sampan_query, query);
    NEW(sampan_function, function);
    OK(sampan_profile_merge(profile, profile, &twice));
    OK(sampan_profile_free(profile));
    query.hide = "write_*";
    query.tid = gettid();
    OK(sampan_profile_filter(twice, &query, &part));
    OK(sampan_profile_get_function(part, 0, &function));
    SAME(function.name, "profile_of_writes");
    CHECK(function.self_samples == 10);
    OK(sampan_profile_free(part));
    query.until_ns = 1;
    OK(sampan_profile_filter(twice, &query, &part));
    CHECK(samples_in(part) == 2);
    OK(sampan_profile_free(part));
    query.event = "cycles";
    FAILS(sampan_profile_filter(twice, &query, &part), SAMPAN_ERROR_INVALID_INPUT, "no event");
    OK(sampan_profile_free(twice));
}

TEST(a_profile_is_written_in_every_format) {
    const char *formats[][2] = {
        {"text", "write_watched"}, {"tree", "write_watched"}, {"callers", "write_watched"},
        {"folded", ";profile_of_writes;write_watched 5\n"}, {"svg", "<svg"}, {"html", "<html"},
        {"json", "\"write_watched\""}, {"csv", "write_watched,"}, {"pprof", "\x1f\x8b"},
        {"firefox", "\"threads\""}, {"speedscope", "speedscope"}, {"info", "mem:"},
        {"info-json", "\"samples\""}};
    sampan_profile *profile = profile_of_writes(5, NULL), *again;
    NEW(sampan_report_options, options);
    char *report;
    size_t length;
    for (size_t i = 0; i < sizeof formats / sizeof *formats; i++) {
        options.format = formats[i][0];
        OK(sampan_profile_render(profile, &options, &report, &length));
        CHECK(report[length] == 0 && strstr(report, formats[i][1]));
        int fd = open("report", O_WRONLY | O_CREAT | O_TRUNC, 0600);
        OK(sampan_profile_write(profile, &options, fd));
        CHECK(lseek(fd, 0, SEEK_CUR) == (off_t)length && close(fd) == 0);
        free(report);
    }
    OK(sampan_profile_save(profile, "caf\xe9.folded"));
    OK(sampan_profile_open("caf\xe9.folded", &again));
    NEW(sampan_function, function);
    NEW(sampan_sample, sample);
    OK(sampan_profile_get_function(again, 0, &function));
    CHECK(strcmp(function.name, "write_watched") == 0 && function.self_period == 5);
    FAILS(sampan_profile_get_sample(again, 0, &sample), SAMPAN_ERROR_INVALID_INPUT, "keep_samples");

    FAILS(sampan_profile_save(profile, "perf.data"), SAMPAN_ERROR_INVALID_INPUT, "no format");
    FAILS(sampan_profile_save(profile, "absent/a.svg"), SAMPAN_ERROR_NOT_FOUND, "absent/a.svg");
    FAILS(sampan_profile_write(profile, &options, -1), SAMPAN_ERROR_INVALID_INPUT, "descriptor");
    FAILS(sampan_profile_write(profile, &options, open("/dev/full", O_WRONLY)), SAMPAN_ERROR_IO, "space");
    CHECK(sampan_error_number() == ENOSPC);
    options.format = "png";
    FAILS(sampan_profile_render(profile, &options, &report, &length), SAMPAN_ERROR_INVALID_INPUT, "svg");
    OK(sampan_profile_free(again));
    OK(sampan_profile_free(profile));
}

static int gate[2];
static pid_t sleeper;

static FN void *wait_at_gate(void *unused) {
    char byte;
    pthread_setname_np(pthread_self(), "sleeper");
    __atomic_store_n(&sleeper, gettid(), __ATOMIC_SEQ_CST);
    CHECK(read(gate[0], &byte, 1) == 0);
    return unused;
}

TEST(a_snapshot_shows_where_a_thread_sleeps) {
    pthread_t other;
    CHECK(pipe(gate) == 0 && pthread_create(&other, NULL, wait_at_gate, NULL) == 0);
    while (!__atomic_load_n(&sleeper, __ATOMIC_SEQ_CST)) usleep(1000);
    sampan_target target = {
        .size = sizeof target, .kind = SAMPAN_TARGET_THREADS, .ids = &sleeper, .id_count = 1};
    sampan_snapshot_options options = {.size = sizeof options, .target = &target, .kernel_frames = SAMPAN_NO};
    sampan_snapshotter *snapshotter;
    sampan_snapshot *snapshot = NULL;
    NEW(sampan_thread, thread);
    NEW(sampan_frame, frame);
    OK(sampan_snapshotter_new_with(&options, &snapshotter));
    do {
        sampan_snapshot_free(snapshot);
        OK(sampan_snapshotter_take(snapshotter, &snapshot));
        OK(sampan_snapshot_get_thread(snapshot, 0, &thread));
    } while (strcmp(thread.system_call, "read") != 0);
    OK(sampan_snapshotter_free(snapshotter));
    SAME(thread.name, "sleeper");
    CHECK(thread.tid == sleeper && thread.pid == getpid() && thread.activity == SAMPAN_THREAD_SLEEPING);
    size_t depth = 0;
    do {
        OK(sampan_snapshot_get_frame(snapshot, 0, depth++, &frame));
        CHECK(frame.code == SAMPAN_CODE_USER);
    } while (strcmp(frame.function, "wait_at_gate") != 0);
    CHECK(sampan_snapshot_get_frame(snapshot, 1, 0, &frame) == SAMPAN_END);

    const char *text;
    sampan_profile *profile;
    OK(sampan_snapshot_text(snapshot, &text));
    CHECK(strstr(text, "wait_at_gate"));
    OK(sampan_snapshot_profile(snapshot, &profile));
    OK(sampan_snapshot_free(snapshot));
    CHECK(samples_in(profile) == 1);
    OK(sampan_profile_free(profile));
    CHECK(close(gate[1]) == 0 && pthread_join(other, NULL) == 0);
}
