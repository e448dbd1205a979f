/* A stand-in for libnvidia-ml.so.1, with the calls that gridden makes and the layouts that pynvml expects.
 *
 * Every call reads the file named by $STAND_IN_NVML again, so a test can change the hardware under a running agent:
 *
 *   device UUID PARENT BUS MIG TOTAL_MIB RESERVED_MIB USE_PERCENT MODEL   PARENT is - for a card
 *   process UUID LISTS PID MIB   LISTS: any of c(ompute), g(raphics), m(ps), or - for none; with ? its size is hidden
 *   fault UUID FUNCTION CODE     both are patterns; code -1 hangs until the line has gone
 *   ecc UUID COUNT               uncorrected errors
 *   xid UUID CODE                told once to each process that has registered for the card's errors
 *
 * Each process that has the library open leaves a file STAND_IN_NVML.open.PID.
 * A card's minor number is its bus, and a slice's GPU instance is its handle.
 * A handle is a device's place in the file, from 1.
 */
#include <fnmatch.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { HANG = -1, OK, INVALID_ARGUMENT = 2, NOT_SUPPORTED, NOT_FOUND = 6, INSUFFICIENT_SIZE, TIMEOUT = 10, WRONG_VERSION = 25 };
enum { MOST = 64, TEXT = 96, MIB = 1 << 20, MEMORY_V2 = 0x02000028, XID_EVENT = 8 };

typedef uintptr_t Handle;
typedef unsigned long long Bytes;
typedef struct { char legacy_id[16]; unsigned domain, bus, device, device_id, subsystem_id; char id[32]; } Pci;
typedef struct { Bytes total, free, used; } Memory;
typedef struct { unsigned version; Bytes total, reserved, free, used; } MemoryV2;
typedef struct { unsigned gpu, memory; } Utilization;
typedef struct { unsigned pid; Bytes used; unsigned gpu_instance, compute_instance; } ProcessInfo;
typedef struct { Handle device; Bytes type, data; unsigned gpu_instance, compute_instance; } Event;

typedef struct { char uuid[TEXT], parent[TEXT], model[TEXT]; unsigned bus, mig, use; Bytes total, reserved; } Device;
typedef struct { char uuid[TEXT], lists[TEXT]; unsigned pid; Bytes mib; } Process;
typedef struct { char uuid[TEXT], function[TEXT]; int code; } Fault;
typedef struct { char uuid[TEXT]; unsigned number; } Error;

/* Each array ends at its first empty uuid. devices[0] stands for the host. */
static __thread struct { Device devices[MOST]; Process processes[MOST]; Fault faults[MOST]; Error eccs[MOST], xids[MOST]; } host;
static char registered[MOST], told[MOST];

static void load(void) {
    memset(&host, 0, sizeof host);
    strcpy(host.devices[0].uuid, "host");
    Device *d = host.devices + 1;
    Process *p = host.processes;
    Fault *f = host.faults;
    Error *ecc = host.eccs, *xid = host.xids;
    char line[512];
    FILE *file = fopen(getenv("STAND_IN_NVML"), "r");
    while (file && fgets(line, sizeof line, file)) {
        d += sscanf(line, "device %95s %95s %u %u %llu %llu %u %95[^\n]", d->uuid, d->parent, &d->bus, &d->mig,
                    &d->total, &d->reserved, &d->use, d->model) > 0;
        p += sscanf(line, "process %95s %95s %u %llu", p->uuid, p->lists, &p->pid, &p->mib) > 0;
        f += sscanf(line, "fault %95s %95s %d", f->uuid, f->function, &f->code) > 0;
        ecc += sscanf(line, "ecc %95s %u", ecc->uuid, &ecc->number) > 0;
        xid += sscanf(line, "xid %95s %u", xid->uuid, &xid->number) > 0;
    }
    if (file) fclose(file);
}

static int fault(Handle handle, const char *function) {
    for (;; usleep(20000)) {
        load();
        if (handle >= MOST || !*host.devices[handle].uuid) return INVALID_ARGUMENT;
        Fault *f = host.faults;
        while (*f->uuid && (fnmatch(f->uuid, host.devices[handle].uuid, 0) || fnmatch(f->function, function, 0))) f++;
        if (f->code != HANG) return f->code;
    }
}

/* Opens a call: fails or hangs as the file says, and else names the device `d`. */
#define ENTER_AS(handle, function) \
    int code = fault(handle, function); \
    if (code) return code; \
    __attribute__((unused)) Device *d = host.devices + (handle)
#define ENTER(handle) ENTER_AS(handle, __func__)

/* The index-th device under this parent, or 0. */
static Handle child(const char *parent, unsigned index) {
    for (Handle at = 1; *host.devices[at].uuid; at++)
        if (!strcmp(host.devices[at].parent, parent) && !index--) return at;
    return 0;
}

static Bytes allocated(const Device *d) {
    Bytes mib = 0;
    for (Process *p = host.processes; *p->uuid; p++)
        if (!strcmp(p->uuid, d->uuid)) mib += p->mib;
    return mib * MIB;
}

static int list(Handle handle, const char *function, char kind, unsigned *count, ProcessInfo *infos) {
    ENTER_AS(handle, function);
    unsigned room = *count;
    *count = 0;
    for (Process *p = host.processes; *p->uuid; p++)
        if (!strcmp(p->uuid, d->uuid) && strchr(p->lists, kind) && ++*count <= room)
            infos[*count - 1] = (ProcessInfo){p->pid, strchr(p->lists, '?') ? -1ULL : p->mib * MIB, 0, 0};
    return *count > room ? INSUFFICIENT_SIZE : OK;
}

static const char *mark(void) {
    static char path[4096];
    snprintf(path, sizeof path, "%s.open.%d", getenv("STAND_IN_NVML"), getpid());
    return path;
}

int nvmlInitWithFlags(unsigned flags) {
    ENTER(0);
    fclose(fopen(mark(), "w"));
    return OK;
}

int nvmlShutdown(void) {
    unlink(mark());
    return OK;
}

int nvmlEventSetCreate(Handle *set) {
    ENTER(0);
    *set = 1;
    return OK;
}

int nvmlDeviceGetSupportedEventTypes(Handle handle, Bytes *types) {
    ENTER(handle);
    *types = XID_EVENT;
    return OK;
}

int nvmlDeviceRegisterEvents(Handle handle, Bytes types, Handle set) {
    ENTER(handle);
    registered[handle] = 1;
    return types == XID_EVENT ? OK : NOT_SUPPORTED;
}

int nvmlEventSetWait_v2(Handle set, Event *event, unsigned timeout_ms) {
    ENTER(0);
    for (int at = 0; *host.xids[at].uuid; at++)
        for (Handle card = 1; *host.devices[card].uuid; card++)
            if (registered[card] && !told[at] && !strcmp(host.devices[card].uuid, host.xids[at].uuid)) {
                told[at] = 1;
                *event = (Event){card, XID_EVENT, host.xids[at].number};
                return OK;
            }
    return TIMEOUT;
}

int nvmlDeviceGetTotalEccErrors(Handle handle, unsigned uncorrected, unsigned aggregate, Bytes *count) {
    ENTER(handle);
    *count = uncorrected && !aggregate ? 0 : 99;
    for (Error *ecc = host.eccs; *ecc->uuid; ecc++)
        if (!strcmp(ecc->uuid, d->uuid)) *count += ecc->number;
    return OK;
}

int nvmlDeviceGetMinorNumber(Handle handle, unsigned *minor) {
    ENTER(handle);
    *minor = d->bus;
    return OK;
}

int nvmlDeviceGetGpuInstanceId(Handle handle, unsigned *id) {
    ENTER(handle);
    *id = handle;
    return OK;
}

int nvmlDeviceGetComputeInstanceId(Handle handle, unsigned *id) {
    ENTER(handle);
    *id = 0;
    return OK;
}

int nvmlDeviceGetCount_v2(unsigned *count) {
    ENTER(0);
    for (*count = 0; child("-", *count);) ++*count;
    return OK;
}

int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *handle) {
    load();
    return (*handle = child("-", index)) ? fault(*handle, __func__) : INVALID_ARGUMENT;
}

int nvmlDeviceGetUUID(Handle handle, char *text, unsigned size) {
    ENTER(handle);
    snprintf(text, size, "%s", d->uuid);
    return OK;
}

int nvmlDeviceGetName(Handle handle, char *text, unsigned size) {
    ENTER(handle);
    snprintf(text, size, "%s", d->model);
    return OK;
}

int nvmlDeviceGetPciInfo_v3(Handle handle, Pci *pci) {
    ENTER(handle);
    *pci = (Pci){.bus = d->bus};
    return OK;
}

int nvmlDeviceGetMigMode(Handle handle, unsigned *current, unsigned *pending) {
    ENTER(handle);
    *current = *pending = d->mig;
    return OK;
}

int nvmlDeviceGetMaxMigDeviceCount(Handle handle, unsigned *count) {
    ENTER(handle);
    *count = d->mig ? 7 : 0;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(Handle handle, unsigned index, Handle *slice) {
    ENTER(handle);
    return (*slice = child(d->uuid, index)) ? fault(*slice, __func__) : NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(Handle handle, Utilization *use) {
    ENTER(handle);
    if (d->mig || strcmp(d->parent, "-")) return NOT_SUPPORTED;
    *use = (Utilization){.gpu = d->use};
    return OK;
}

int nvmlDeviceGetMemoryInfo(Handle handle, Memory *memory) {
    ENTER(handle);
    Bytes used = d->reserved * MIB + allocated(d);
    *memory = (Memory){d->total * MIB, d->total * MIB - used, used};
    return OK;
}

int nvmlDeviceGetMemoryInfo_v2(Handle handle, MemoryV2 *memory) {
    ENTER(handle);
    if (memory->version != MEMORY_V2) return WRONG_VERSION;
    Bytes used = allocated(d);
    *memory = (MemoryV2){MEMORY_V2, d->total * MIB, d->reserved * MIB, (d->total - d->reserved) * MIB - used, used};
    return OK;
}

int nvmlDeviceGetComputeRunningProcesses_v3(Handle handle, unsigned *count, ProcessInfo *infos) {
    return list(handle, __func__, 'c', count, infos);
}

int nvmlDeviceGetGraphicsRunningProcesses_v3(Handle handle, unsigned *count, ProcessInfo *infos) {
    return list(handle, __func__, 'g', count, infos);
}

int nvmlDeviceGetMPSComputeRunningProcesses_v3(Handle handle, unsigned *count, ProcessInfo *infos) {
    return list(handle, __func__, 'm', count, infos);
}
