// What the kernel and each PMU's driver refuse. Every rule names its source in Linux 6.12.
#include "simulator.h"

#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static uint64_t general(const struct event *event) { return (1ULL << event->pmu->counters) - 1; }
static bool has_branch_stack(const struct event *event) { return event->attr.sample_type & PERF_SAMPLE_BRANCH_STACK; }
static bool is_generic(unsigned type) { return type == PERF_TYPE_HARDWARE || type == PERF_TYPE_HW_CACHE; }

// kernel/events/core.c, perf_try_init_event, for a PMU with PERF_PMU_CAP_NO_EXCLUDE.
static bool excludes(const struct event *event) {
    const struct perf_event_attr *attr = &event->attr;
    return attr->exclude_user || attr->exclude_kernel || attr->exclude_hv || attr->exclude_idle ||
           attr->exclude_guest || attr->exclude_host;
}

// x86_pmu_event_init and armpmu_event_init: a CPU outside `supported_cpus`.
static bool on_other_core_type(const struct event *event) {
    return event->cpu != -1 && event->pmu->cpu != -1 && event->cpu != event->pmu->cpu;
}

// x86_setup_perfctr, set_ext_hw_attr and armpmu_map_event: a generic event that has no entry.
static int map_event(struct event *event) {
    if (!is_generic(event->attr.type)) {
        event->code = event->attr.config;
        event->extra = event->attr.config1;
        return 0;
    }
    if (event->attr.type == PERF_TYPE_HARDWARE && event->attr.config >= PERF_COUNT_HW_MAX) return EINVAL;
    const struct alias *alias = generic_alias(event->pmu, event->attr.type, event->attr.config);
    if (!alias) return ENOENT;
    event->code = alias->code;
    event->extra = alias->extra;
    return 0;
}

// arch/x86/events/core.c, x86_pmu_event_init and x86_pmu_hw_config.
static int x86(struct event *event) {
    const struct perf_event_attr *attr = &event->attr;
    if ((attr->type != event->pmu->type && !is_generic(attr->type)) || on_other_core_type(event)) return ENOENT;
    if (attr->precise_ip && !has_feature(event->pmu, "pebs")) return EOPNOTSUPP;
    if (attr->precise_ip && !is_sampling(event)) return EINVAL;
    // intel/core.c, glc_limit_period.
    if (attr->precise_ip == 3 && !attr->freq && attr->sample_period < 128) return EINVAL;
    return map_event(event);
}

enum { SLOTS = 0x400, MEM_LOADS = 0x1cd, MEM_LOADS_AUX = 0x8203 };

static bool is_intel(const struct event *event, unsigned code) { return event->pmu && (event->code & 0xffff) == code; }

// intel/core.c, intel_glc_event_constraints and intel_grt_event_constraints.
static uint64_t intel_constraint(const struct event *event) {
    uint64_t code = event->code, select = code & 0xff, any = general(event);
    if (code == 0x100) return FIXED(0);
    if (code == 0x300) return FIXED(2);
    if (code == SLOTS && has_feature(event->pmu, "perf-metrics")) return FIXED(3);
    // glc_get_event_constraints and tnt_get_event_constraints: precise distribution.
    if (event->attr.precise_ip == 3) return code == 0xc0 ? FIXED(0) : 1;
    if (code == 0xc0) return FIXED(0) | any;
    if (code == 0x3c) return FIXED(1) | any;
    if (code == 0x13c) return FIXED(2) | any;
    if (!has_feature(event->pmu, "golden-cove") || select == 0x2e || select == 0x3c) return any;
    code &= 0xffff;
    if (code == 0x4a4 || code == 0x8a4 || code == 0x2cd || select == 0xce) return 1;
    bool lower_half = select < 0x90 || (select >= 0xd0 && select <= 0xdf);
    return lower_half || code == 0x1a3 || code == 0x2a3 || code == 0x8a3 ? 0xf : any;
}

// intel/core.c, intel_pmu_hw_config.
static int intel(struct event *event) {
    const struct perf_event_attr *attr = &event->attr;
    int error = x86(event);
    if (error) return error;
    // intel/lbr.c, intel_pmu_setup_lbr_filter.
    if (has_branch_stack(event) && !has_feature(event->pmu, "lbr")) return EOPNOTSUPP;
    event->constraint = intel_constraint(event);
    if (is_generic(attr->type)) return 0;

    // intel/core.c, intel_pmu_hw_config: counting both threads of a core needs perf_allow_cpu.
    if (attr->config & 1 << 21 && geteuid() && kernel_setting("perf_event_paranoid") > 0) return EACCES;

    unsigned metric = (event->code >> 8 & 0xff) - 0x80;
    bool is_metric = (event->code & 0xff) == 0 && metric < 8;
    if (has_feature(event->pmu, "perf-metrics") && (is_metric || is_intel(event, SLOTS))) {
        if (attr->config1 || attr->config2 || attr->config >> 16) return EINVAL;
        if (is_metric && (is_sampling(event) || !is_intel(event->leader, SLOTS) || is_sampling(event->leader)))
            return EINVAL;
        if (is_metric) event->constraint = METRIC(metric);
    }
    if (has_feature(event->pmu, "golden-cove") && attr->sample_type & PERF_SAMPLE_DATA_SRC &&
        is_intel(event, MEM_LOADS)) {
        bool has_aux = false;
        FOR_GROUP(member, event->leader) has_aux |= is_intel(member, MEM_LOADS_AUX);
        if (!has_aux) return ENODATA;
    }
    return 0;
}

// amd/ibs.c, forward_event_to_ibs: ENOENT makes the kernel try again with the new type.
static int forward_to_ibs(struct event *event) {
    struct perf_event_attr *attr = &event->attr;
    if (attr->precise_ip > 2) return EOPNOTSUPP;
    bool cycles = attr->type == PERF_TYPE_HARDWARE ? attr->config == 0 : attr->type == PERF_TYPE_RAW && attr->config == 0x76;
    bool ops = attr->type == PERF_TYPE_RAW && attr->config == 0xc1;
    for (size_t i = 0; (cycles || ops) && pmu_at(i); i++) {
        if (strcmp(pmu_at(i)->name, "ibs_op")) continue;
        attr->type = pmu_at(i)->type;
        attr->config = (uint64_t)ops << 19;
    }
    return ENOENT;
}

// amd/core.c, amd_pmu_hw_config.
static int amd(struct event *event) {
    const struct perf_event_attr *attr = &event->attr;
    bool brs = has_feature(event->pmu, "brs");
    if (attr->precise_ip) return forward_to_ibs(event);
    int error = x86(event);
    if (error) return error;
    event->constraint = general(event);
    if (!has_branch_stack(event)) return 0;
    // amd/lbr.c, amd_pmu_lbr_setup_filter: LbrExtV2 keeps no call stack.
    if (!brs) return attr->branch_sample_type & PERF_SAMPLE_BRANCH_CALL_STACK ? EOPNOTSUPP : 0;
    // amd/brs.c, amd_brs_hw_config and amd_brs_setup_filter.
    if (event->code != 0xc4 || attr->freq || attr->sample_period <= 16) return EINVAL;
    return (attr->branch_sample_type & ~PERF_SAMPLE_BRANCH_PLM_ALL) == PERF_SAMPLE_BRANCH_ANY ? 0 : EINVAL;
}

// amd/ibs.c, perf_ibs_init. Since Linux 6.14 it filters by privilege if `swfilt` is set.
static int ibs(struct event *event) {
    const struct perf_event_attr *attr = &event->attr;
    if (attr->type != event->pmu->type) return ENOENT;
    if (has_branch_stack(event)) return EOPNOTSUPP;
    if (!is_sampling(event) || (!attr->freq && attr->sample_period & 0xf)) return EINVAL;
    bool filters = has_feature(event->pmu, "swfilt") && attr->config2 & 1;
    if (filters ? attr->exclude_host || attr->exclude_guest || attr->exclude_idle : excludes(event)) return EINVAL;
    event->code = attr->config;
    event->constraint = 1;
    return 0;
}

// drivers/perf/arm_pmu.c, armpmu_event_init.
static int arm_pmu(struct event *event) {
    unsigned type = event->attr.type;
    if (on_other_core_type(event)) return ENOENT;
    if (has_branch_stack(event)) return EOPNOTSUPP;
    if (type != event->pmu->type && type != PERF_TYPE_RAW && !is_generic(type)) return ENOENT;
    int error = map_event(event);
    event->code &= 0xffff;
    event->extra = 0;
    event->constraint = general(event);
    return error;
}

// drivers/perf/arm_pmuv3.c.
static int pmuv3(struct event *event) {
    int error = arm_pmu(event);
    if (error) return error;
    // __armv8_pmuv3_map_event: CHAIN, and `rdpmc` without a task.
    if (event->code == 0x1e || (event->attr.config1 & 2 && event->pid == -1)) return EINVAL;
    // armv8pmu_set_event_filter.
    if (event->attr.exclude_idle) return EOPNOTSUPP;
    // armv8pmu_get_event_idx.
    if (event->code == 0x11) event->constraint |= FIXED(0);
    return 0;
}

// drivers/perf/apple_m1_cpu_pmu.c, m1_pmu_set_event_filter and m1_pmu_event_affinity.
static int apple(struct event *event) {
    int error = arm_pmu(event);
    if (error) return error;
    if (!event->attr.exclude_guest) return EOPNOTSUPP;
    if (event->code == 0x02) event->constraint |= FIXED(0);
    if (event->code == 0x8c) event->constraint = FIXED(1) | 1 << 5;
    return 0;
}

// uncore_pmu_event_init, amd_uncore_event_init, rapl_pmu_event_init and hisi_uncore_pmu_event_init.
// All have PERF_PMU_CAP_NO_EXCLUDE, and perf_invalid_context, which refuses a task.
static int uncore(struct event *event) {
    if (event->attr.type != event->pmu->type) return ENOENT;
    if (is_sampling(event) || event->pid != -1) return has_feature(event->pmu, "hisi") ? EOPNOTSUPP : EINVAL;
    if (event->cpu < 0 || excludes(event)) return EINVAL;
    // hisi_pcie_pmu_valid_filter: a root port, or a device beneath one. Here those have buses 1 to 15.
    uint64_t port = event->attr.config2 & 0xffff, bus = event->attr.config2 >> 24 & 0xff;
    if (has_feature(event->pmu, "pcie") && !port && (bus < 1 || bus > 15)) return EINVAL;
    event->constraint = general(event);
    return map_event(event);
}

// arch/x86/events/msr.c, msr_event_init.
static int msr(struct event *event) {
    if (event->attr.type != event->pmu->type) return ENOENT;
    if (is_sampling(event) || excludes(event) || event->attr.config > 2) return EINVAL;
    return map_event(event);
}

driver *driver_named(const char *name) {
    static const struct { const char *name; driver *init; } all[] = {
        {"intel", intel}, {"amd", amd},       {"ibs", ibs}, {"pmuv3", pmuv3},
        {"apple", apple}, {"uncore", uncore}, {"msr", msr},
    };
    for (size_t i = 0; i < sizeof all / sizeof *all; i++)
        if (!strcmp(all[i].name, name)) return all[i].init;
    abort();
}

static int try_init(const struct pmu *pmu, struct event *event) {
    event->pmu = pmu;
    int error = pmu->init(event);
    // Each driver's validate_group; and perf_event_open itself refuses a group of two hardware PMUs.
    return error ? error : group_fits(event) ? 0 : EINVAL;
}

// kernel/events/core.c, perf_init_event.
int init_event(struct event *event) {
    unsigned type = event->attr.type;
    bool extended = is_generic(type) && event->attr.config >> PERF_PMU_TYPE_SHIFT;
    if (is_generic(type)) type = extended ? event->attr.config >> PERF_PMU_TYPE_SHIFT : PERF_TYPE_RAW;
    if (extended) event->attr.config &= PERF_HW_EVENT_MASK;
    for (const struct pmu *pmu; (pmu = pmu_of_type(type)); type = event->attr.type) {
        // Only hybrid x86 and Arm's PMUs have PERF_PMU_CAP_EXTENDED_HW_TYPE.
        if (extended && type != PERF_TYPE_RAW && pmu->cpu == -1 && pmu->init != pmuv3) return ENOENT;
        int error = try_init(pmu, event);
        if (error != ENOENT || event->attr.type == type || extended) return error;
    }
    for (size_t i = 0; pmu_at(i); i++) {
        int error = try_init(pmu_at(i), event);
        if (error != ENOENT) return error;
    }
    event->pmu = NULL;
    return ENOENT;
}
