// Reads the description of the machine that `simulate` wrote.
#include "simulator.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

static struct pmu pmus[128];
static struct alias aliases[2048];
static unsigned real_types[16];
static size_t pmu_count, alias_count, real_count;

void load_machine(void) {
    if (pmu_count) return;
    FILE *file = fopen(STATE "pmus", "re");
    if (!file) abort();
    for (char line[256], driver[32]; fgets(line, sizeof line, file);) {
        struct pmu *pmu = &pmus[pmu_count];
        struct alias *alias = &aliases[alias_count];
        if (sscanf(line, "pmu %47s %u %31s %d %d %127s", pmu->name, &pmu->type, driver, &pmu->cpu,
                   &pmu->counters, pmu->features) == 6) {
            pmu->init = driver_named(driver);
            pmu_count++;
        } else if (sscanf(line, "alias %47s %u %" SCNu64 " %" SCNu64 " %" SCNu64, alias->name, &alias->type,
                          &alias->config, &alias->code, &alias->extra) == 5) {
            alias->pmu = pmu - 1;
            alias_count++;
        } else if (sscanf(line, "real %u", &real_types[real_count]) == 1) {
            real_count++;
        } else {
            abort();
        }
    }
    fclose(file);
}

const struct pmu *pmu_at(size_t index) { return index < pmu_count ? &pmus[index] : NULL; }

const struct pmu *pmu_of_type(unsigned type) {
    for (size_t i = 0; i < pmu_count; i++)
        if (pmus[i].type == type) return &pmus[i];
    return NULL;
}

const struct alias *generic_alias(const struct pmu *pmu, unsigned type, uint64_t config) {
    for (const struct alias *it = aliases; it < aliases + alias_count; it++)
        if (it->pmu == pmu && it->type == type && it->config == config) return it;
    return NULL;
}

const struct alias *named_alias(const struct pmu *pmu, const char *name) {
    for (const struct alias *it = aliases; it < aliases + alias_count; it++)
        if (it->pmu == pmu && !strcasecmp(it->name, name)) return it;
    return NULL;
}

bool has_feature(const struct pmu *pmu, const char *feature) {
    char word[40];
    snprintf(word, sizeof word, ",%s,", feature);
    return strstr(pmu->features, word);
}

bool is_real_type(unsigned type) {
    for (size_t i = 0; i < real_count; i++)
        if (real_types[i] == type) return true;
    return false;
}

int kernel_setting(const char *name) {
    char path[80];
    int value = 0;
    snprintf(path, sizeof path, "/proc/sys/kernel/%s", name);
    FILE *file = fopen(path, "re");
    if (!file) return 0;
    if (fscanf(file, "%d", &value) != 1) value = 0;
    fclose(file);
    return value;
}
