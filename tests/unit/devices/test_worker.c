#include "common/memory.h"
#include "tests/unit/devices/environment.h"
#include "worker/devices/worker.h"

#include <errno.h>
#include <linux/mempolicy.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

static traind_worker *open_in(const char *settings)
{
    traind_worker *worker;
    environment(settings);
    if (traind_open(NULL, &worker) < 0)
        fail_msg("%s", traind_last_error());
    return worker;
}

/* Send a word to the primary, on to the last peer, and back. */
static int round_trip(traind_worker *worker)
{
    int last = traind_device_count(worker) - 1, sent = 42, received = 0;
    void *near = NULL, *far = NULL;
    bool failed = traind_alloc(worker, 0, sizeof sent, &near) < 0 ||
                  traind_alloc(worker, last, sizeof sent, &far) < 0 ||
                  traind_copy_to_device(worker, 0, near, &sent, sizeof sent) < 0 ||
                  traind_copy_between(worker, last, far, 0, near, sizeof sent) < 0 ||
                  traind_copy_to_host(worker, last, &received, far, sizeof sent) < 0;
    traind_free(worker, 0, near);
    traind_free(worker, last, far);
    return failed ? -1 : received;
}

static void *round_trip_in_thread(void *worker)
{
    return round_trip(worker) == 42 ? worker : NULL;
}

static void a_new_thread_opens_no_context_on_another_workers_gpu(void **state)
{
    (void)state;
    traind_worker *worker = open_in("TRAIND_DEVICES=1,3");
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, round_trip_in_thread, worker);
    pthread_join(thread, &result);
    assert_non_null(result);
    assert_int_equal(cuda_double_state().contexts, 1 << 1 | 1 << 3);
    traind_close(worker);
}

static void the_primary_stays_the_current_device(void **state)
{
    (void)state;
    traind_worker *worker = open_in("TRAIND_DEVICES=2,1");
    assert_int_equal(round_trip(worker), 42);
    assert_int_equal(cuda_double_stream_device(NULL), 2);
    assert_int_equal(cuda_double_stream_device(traind_stream(worker, 1)), 1);
    traind_close(worker);
}

static void peer_access_is_enabled_both_ways_where_it_exists(void **state)
{
    (void)state;
    traind_worker *worker = open_in("TRAIND_DEVICES=0,1,2"), *second;
    struct cuda_double_state now = cuda_double_state();
    assert_memory_equal(now.peers, ((unsigned[]){1 << 1, 1 << 0, 0}), 3 * sizeof(unsigned));
    assert_int_equal(now.misuses, 0);
    assert_int_equal(traind_open(NULL, &second), 0);
    traind_close(second);
    traind_close(worker);
}

static void a_simulated_worker_has_host_devices_and_leaves_cuda_alone(void **state)
{
    (void)state;
    traind_worker *worker = open_in("TRAIND_DEVICES=1,3 TRAIND_SIMULATED=1");
    assert_int_equal(traind_device_count(worker), 2);
    assert_int_equal(traind_device(worker, 1).device_type, kDLCPU);
    assert_int_equal(round_trip(worker), 42);
    assert_int_equal(traind_synchronize(worker, 2), -EINVAL);
    assert_contains(traind_last_error(), "this worker has 2 devices");
    assert_false(cuda_double_state().initialised);
    traind_close(worker);
}

static void a_worker_whose_gpu_is_unusable_says_why(void **state)
{
    (void)state;
    static const char *const cases[][2] = {
        {"TRAIND_DEVICES=0 DOUBLE_DRIVER=missing", "no NVIDIA driver"},
        {"TRAIND_DEVICES=0 DOUBLE_DRIVER=old", "too old: it runs CUDA 11.6"},
        {"TRAIND_DEVICES=0 DOUBLE_DRIVER=mismatch", "reboot"},
        {"TRAIND_DEVICES=0 CUDA_VISIBLE_DEVICES=", "check CUDA_VISIBLE_DEVICES"},
        {"TRAIND_DEVICES=0,2 CUDA_VISIBLE_DEVICES=3", "needs cuda:2, but CUDA sees 1 GPU"},
        {"TRAIND_DEVICES=0,1 DOUBLE_HELD=1", "held by another process"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        traind_worker *worker;
        environment(cases[i][0]);
        assert_true(traind_open(NULL, &worker) < 0);
        assert_contains(traind_last_error(), cases[i][1]);
        assert_null(worker);
        assert_int_equal(cuda_double_state().live, 0);
    }
}

static void failing_each_cuda_call_gives_an_error_and_no_leak(void **state)
{
    (void)state;
    int errors = 0;
    for (long nth = 1; nth == 1 || cuda_double_state().failed; nth++) {
        traind_worker *worker;
        environment("TRAIND_DEVICES=0,1");
        cuda_double_fail(nth);
        int result = traind_open(NULL, &worker);
        assert_int_equal(result < 0, cuda_double_state().failed);
        if (result == 0)
            result = round_trip(worker);
        traind_close(worker);
        if (result < 0)
            assert_contains(traind_last_error(), "CUDA error 999");
        else
            assert_int_equal(result, 42);
        errors += result < 0;
        assert_int_equal(cuda_double_state().live + cuda_double_state().misuses, 0);
    }
    assert_true(errors > 40);
}

static bool count_call(void *calls)
{
    ++*(int *)calls;
    return true;
}

static void the_double_does_only_the_work_that_is_waited_for(void **state)
{
    (void)state;
    traind_worker *worker = open_in("TRAIND_DEVICES=0,1");
    int calls[2] = {0};
    for (int i = 0; i < 2; i++)
        assert_true(cuda_double_enqueue(traind_stream(worker, i), count_call, &calls[i]));
    assert_int_equal(traind_synchronize(worker, 1), 0);
    assert_memory_equal(calls, ((int[]){0, 1}), sizeof calls);
    traind_close(worker);
}

/* A machine of two sockets, one CPU each. GPU 0 hangs from the second, whose memory is node 0. */
static void write_topology(int fd, int far_cpu, int near_cpu)
{
    unsigned cpus[] = {1U << far_cpu, 1U << near_cpu};
#define SETS "cpuset=\"0x%x\" complete_cpuset=\"0x%x\" nodeset=\"0x%x\" complete_nodeset=\"0x%x\""
    dprintf(fd, "<topology version=\"2.0\">\n<object type=\"Machine\" os_index=\"0\" " SETS ">\n",
            cpus[0] | cpus[1], cpus[0] | cpus[1], 3, 3);
    for (int i = 0; i < 2; i++) {
        unsigned cpu = cpus[i], node = 2 >> i;
        dprintf(fd, "<object type=\"Package\" os_index=\"%d\" " SETS ">\n", i, cpu, cpu, node,
                node);
        dprintf(fd, "<object type=\"NUMANode\" os_index=\"%d\" " SETS "/>\n", 1 - i, cpu, cpu, node,
                node);
        dprintf(fd, "<object type=\"PU\" os_index=\"%d\" " SETS "/>\n", i ? near_cpu : far_cpu, cpu,
                cpu, node, node);
        if (i == 1)
            dprintf(fd, "<object type=\"PCIDev\" pci_busid=\"0000:1a:00.0\" "
                        "pci_type=\"0302 [10de:0000] [0000:0000] 00\"/>\n");
        dprintf(fd, "</object>\n");
    }
    dprintf(fd, "</object>\n</topology>\n");
}

/* Start on the CPUs in the mask, open a worker, and give the mask that it ends up with. */
static unsigned cpus_after_opening(unsigned allowed, int keep_cpus)
{
    traind_options options = {.size = sizeof options, .keep_cpus = keep_cpus};
    traind_worker *worker;
    cpu_set_t set = {{allowed}};
    assert_int_equal(sched_setaffinity(0, sizeof set, &set), 0);
    assert_int_equal(traind_open(&options, &worker), 0);
    traind_close(worker);
    sched_getaffinity(0, sizeof set, &set);
    return (unsigned)set.__bits[0];
}

static void a_worker_moves_near_its_primary_within_its_own_cpus(void **state)
{
    (void)state;
    cpu_set_t set;
    sched_getaffinity(0, sizeof set, &set);
    unsigned usable = (unsigned)set.__bits[0];
    if (__builtin_popcount(usable) < 2)
        skip();
    unsigned far = usable & -usable, near = (usable - far) & -(usable - far);
    char settings[128];
    int fd = memfd_create("topology", 0), policy = MPOL_DEFAULT;
    write_topology(fd, __builtin_ctz(far), __builtin_ctz(near));
    snprintf(settings, sizeof settings,
             "TRAIND_DEVICES=0 HWLOC_THISSYSTEM=1 HWLOC_PLUGINS_PATH= "
             "HWLOC_XMLFILE=/proc/self/fd/%d",
             fd);
    environment(settings);

    assert_int_equal(cpus_after_opening(far | near, 1), far | near);
    assert_int_equal(cpus_after_opening(far, 0), far);
    assert_int_equal(cpus_after_opening(far | near, 0), near);
    unsigned long nodes[16] = {0};
    /* Containers may forbid memory policies. */
    if (syscall(SYS_get_mempolicy, &policy, nodes, sizeof nodes * 8, NULL, 0) == 0) {
        assert_int_not_equal(policy, MPOL_DEFAULT);
        assert_int_not_equal(policy, MPOL_BIND);
        assert_int_equal(nodes[0], 1);
    }
    close(fd);
}

int main(void)
{
    /* The first must come before any worker has had cuda:0, and the last moves the process. */
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_new_thread_opens_no_context_on_another_workers_gpu),
        cmocka_unit_test(the_primary_stays_the_current_device),
        cmocka_unit_test(peer_access_is_enabled_both_ways_where_it_exists),
        cmocka_unit_test(a_simulated_worker_has_host_devices_and_leaves_cuda_alone),
        cmocka_unit_test(a_worker_whose_gpu_is_unusable_says_why),
        cmocka_unit_test(failing_each_cuda_call_gives_an_error_and_no_leak),
        cmocka_unit_test(the_double_does_only_the_work_that_is_waited_for),
        cmocka_unit_test(a_worker_moves_near_its_primary_within_its_own_cpus),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
