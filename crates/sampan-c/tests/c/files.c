// Batches, and reading and writing perf.data.
#include "check.h"

#include <linux/perf_event.h>

static void *copy_batches(void *recorder) {
    sampan_writer *writer;
    sampan_batch *batch;
    sampan_status status;
    NEW(sampan_record, record);
    NEW(sampan_branch, branch);
    uintptr_t samples = 0;
    int has_libc = 0;
    OK(sampan_writer_create("copy.data", &writer));
    while ((status = sampan_recorder_next_batch(recorder, -1, &batch)) == SAMPAN_OK) {
        for (size_t i = 0; sampan_batch_get(batch, i, &record) == SAMPAN_OK; i++) {
            has_libc |= record.kind == SAMPAN_RECORD_MAPPING && strstr(record.name, "/libc.so");
            if (record.kind != SAMPAN_RECORD_SAMPLE) continue;
            const char *event;
            OK(sampan_batch_get_event(batch, record.event, &event));
            CHECK(strstr(event, "mem:") && record.tid == getpid() && record.call_chain_length > 3);
            CHECK(record.call_chain[0] == (uint64_t)PERF_CONTEXT_USER && record.call_chain[1] == record.ip);
            CHECK(sampan_batch_get_branch(batch, i, 0, &branch) == SAMPAN_END);
            samples++;
        }
        OK(sampan_writer_add_batch(writer, batch));
        OK(sampan_batch_free(batch));
    }
    CHECK(status == SAMPAN_END && has_libc);
    OK(sampan_writer_finish(writer));
    FAILS(sampan_writer_flush(writer), SAMPAN_ERROR_FINISHED, "finished");
    OK(sampan_writer_free(writer));
    return (void *)samples;
}

TEST(another_thread_writes_the_batches_as_they_come) {
    sampan_recorder_options options = each_write();
    options.batches = 1;
    sampan_recorder *recorder;
    sampan_profile *profile;
    pthread_t copier;
    void *samples;
    OK(sampan_recorder_start_with(&options, &recorder));
    CHECK(pthread_create(&copier, NULL, copy_batches, recorder) == 0);
    write_watched(30);
    OK(sampan_recorder_stop(recorder, &profile));
    CHECK(pthread_join(copier, &samples) == 0 && (uintptr_t)samples == 30);
    OK(sampan_recorder_free(recorder));
    OK(sampan_profile_free(profile));

    sampan_read_options reading = {.size = sizeof reading, .keep_samples = 1};
    NEW(sampan_function, function);
    NEW(sampan_sample, sample);
    OK(sampan_profile_open_with("copy.data", &reading, &profile));
    OK(sampan_profile_get_function(profile, 0, &function));
    CHECK(strcmp(function.name, "write_watched") == 0 && function.self_samples == 30);
    OK(sampan_profile_get_sample(profile, 29, &sample));
    OK(sampan_profile_free(profile));
}

static sampan_record next_of(sampan_reader *reader, sampan_record_kind kind) {
    NEW(sampan_record, record);
    do OK(sampan_reader_next(reader, &record));
    while (record.kind != kind);
    return record;
}

TEST(a_reader_names_each_sample_of_a_recording) {
    OK(sampan_profile_free(profile_of_writes(4, "perf.data")));
    sampan_reader *reader;
    NEW(sampan_frame, frame);
    NEW(sampan_field, field);
    OK(sampan_reader_open("perf.data", &reader));
    CHECK(sampan_reader_get_frame(reader, 0, &frame) == SAMPAN_END);
    for (int i = 0; i < 4; i++) {
        sampan_record sample = next_of(reader, SAMPAN_RECORD_SAMPLE);
        SAME(sample.name, "cases");
        OK(sampan_reader_get_frame(reader, 0, &frame));
        CHECK(strcmp(frame.function, "write_watched") == 0 && frame.address == sample.ip);
        OK(sampan_reader_get_frame(reader, 1, &frame));
        SAME(frame.function, "profile_of_writes");
        CHECK(sampan_reader_get_field(reader, 0, &field) == SAMPAN_END);
    }
    NEW(sampan_record, record);
    while (sampan_reader_next(reader, &record) == SAMPAN_OK) CHECK(record.kind != SAMPAN_RECORD_SAMPLE);
    CHECK(sampan_reader_next(reader, &record) == SAMPAN_END);
    OK(sampan_reader_free(reader));
}

TEST(a_reader_gives_the_fields_of_a_tracepoint) {
    sampan_recorder_options options = each_write();
    options.events = "syscalls:sys_enter_close";
    options.filter = "fd == 12345";
    options.output = "perf.data";
    sampan_counters *trial;
    if (sampan_counters_start(options.events, &trial) < 0) SKIP(sampan_error_message());
    OK(sampan_counters_free(trial));
    sampan_recorder *recorder;
    OK(sampan_recorder_start_with(&options, &recorder));
    close(12344), close(12345);
    OK(sampan_recorder_free(recorder));

    sampan_reader *reader;
    NEW(sampan_field, field);
    OK(sampan_reader_open("perf.data", &reader));
    CHECK(next_of(reader, SAMPAN_RECORD_SAMPLE).raw_length > 0);
    size_t index = 0;
    do OK(sampan_reader_get_field(reader, index++, &field));
    while (strcmp(field.name, "fd") != 0);
    CHECK(field.kind == SAMPAN_FIELD_UNSIGNED && field.number == 12345 && field.length == 0);
    OK(sampan_reader_free(reader));
}

TEST(damage_is_an_error_or_a_warning) {
    sampan_profile *profile;
    sampan_reader *reader;
    const char *warning;
    NEW(sampan_profile_info, info);
    OK(sampan_profile_free(profile_of_writes(4, "perf.data")));
    FAILS(sampan_reader_open("/proc/self/exe", &reader), SAMPAN_ERROR_INVALID_DATA, "/proc/self/exe");
    CHECK(truncate("perf.data", 1500) == 0);
    OK(sampan_profile_open("perf.data", &profile));
    OK(sampan_profile_describe(profile, &info));
    OK(sampan_profile_get_warning(profile, 0, &warning));
    CHECK(!info.finished && *warning);
    OK(sampan_profile_free(profile));
}

static sampan_writer *writer_of_branches(void) {
    const char *events[] = {"cycles:u"};
    sampan_writer_options options = {
        .size = sizeof options, .events = events, .event_count = 1, .branches = "any", .weights = 1};
    sampan_writer *writer;
    OK(sampan_writer_create_with("own.data", &options, &writer));
    return writer;
}

TEST(branches_that_are_written_come_back_with_their_names) {
    sampan_writer *writer = writer_of_branches();
    uint64_t here = (uintptr_t)samples_in, there = (uintptr_t)write_watched;
    sampan_record sample = {.size = sizeof sample, .kind = SAMPAN_RECORD_SAMPLE, .pid = getpid(),
                            .tid = getpid(), .time_ns = 5, .ip = there, .weight = 77, .branch_count = 2};
    sampan_branch branches[] = {
        {.size = sizeof *branches, .from = here, .to = there, .cycles = 9, .kind = PERF_BR_CALL, .mispredicted = 1},
        {.size = sizeof *branches, .from = 0x10, .to = 0x20}};
    struct { size_t size; uint64_t from, to; } older[] = {{24, 1, 2}, {24, 3, 4}};
    OK(sampan_writer_add_process(writer, 0));
    OK(sampan_writer_add_with_branches(writer, &sample, branches));
    sample.time_ns++;
    OK(sampan_writer_add_with_branches(writer, &sample, (const void *)older));
    FAILS(sampan_writer_add(writer, &sample), SAMPAN_ERROR_INVALID_INPUT, "add_with_branches");
    older[1].size = 32;
    FAILS(sampan_writer_add_with_branches(writer, &sample, (const void *)older), SAMPAN_ERROR_INVALID_INPUT, "differ");
    OK(sampan_writer_free(writer));

    sampan_reader *reader;
    NEW(sampan_branch, branch);
    NEW(sampan_frame, from);
    NEW(sampan_frame, to);
    const char *event;
    OK(sampan_reader_open("own.data", &reader));
    sample = next_of(reader, SAMPAN_RECORD_SAMPLE);
    CHECK(sample.branch_count == 2 && sample.period == 1 && sample.weight == 77 && sample.time_ns == 5);
    OK(sampan_reader_get_event(reader, sample.event, &event));
    SAME(event, "cycles:u");
    OK(sampan_reader_get_branch(reader, 0, &branch));
    CHECK(memcmp(&branch, branches, sizeof branch) == 0);
    OK(sampan_reader_get_branch_ends(reader, 0, &from, &to));
    SAME(from.function, "samples_in");
    SAME(to.function, "write_watched");
    next_of(reader, SAMPAN_RECORD_SAMPLE);
    OK(sampan_reader_get_branch(reader, 1, &branch));
    CHECK(branch.from == 3 && branch.to == 4 && branch.cycles == 0);
    CHECK(sampan_reader_get_branch(reader, 2, &branch) == SAMPAN_END);
    OK(sampan_reader_free(reader));
}

TEST(each_kind_of_record_comes_back_as_it_was_written) {
    const uint8_t id[20] = {1, 2, 3, [19] = 4};
    sampan_record records[] = {
        {.kind = SAMPAN_RECORD_FORK, .name = "", .parent_pid = 3, .parent_tid = 4},
        {.kind = SAMPAN_RECORD_EXEC, .name = "app"},
        {.kind = SAMPAN_RECORD_NAME, .name = "caf\xe9"},
        {.kind = SAMPAN_RECORD_MAPPING, .name = "/opt/app", .start = 0x1000, .length = 0x2000,
         .offset = 0x3000, .build_id = id, .build_id_length = sizeof id},
        {.kind = SAMPAN_RECORD_LOST, .name = "", .lost = 12},
        {.kind = SAMPAN_RECORD_EXIT, .name = "", .parent_pid = 3, .parent_tid = 4}};
    const size_t count = sizeof records / sizeof *records;
    sampan_writer *writer = writer_of_branches();
    for (size_t i = 0; i < count; i++) {
        records[i].size = sizeof *records;
        records[i].pid = 7, records[i].tid = 8, records[i].cpu = 1, records[i].time_ns = 10 + i;
        OK(sampan_writer_add(writer, &records[i]));
    }
    NEW(sampan_record, blank);
    FAILS(sampan_writer_add(writer, &blank), SAMPAN_ERROR_INVALID_INPUT, "`kind`");
    blank.kind = SAMPAN_RECORD_MAPPING;
    FAILS(sampan_writer_add(writer, &blank), SAMPAN_ERROR_NULL, "`name`");
    OK(sampan_writer_finish(writer));
    OK(sampan_writer_free(writer));

    sampan_reader *reader;
    OK(sampan_reader_open("own.data", &reader));
    for (size_t i = 0; i < count; i++) {
        sampan_record read = next_of(reader, records[i].kind);
        SAME(read.name, records[i].name);
        CHECK(!read.build_id || memcmp(read.build_id, id, sizeof id) == 0);
        read.name = records[i].name;
        read.build_id = records[i].build_id;
        CHECK(memcmp(&read, &records[i], sizeof read) == 0);
    }
    OK(sampan_reader_free(reader));
}
