#include "common/address.h"
#include "tests/unit/config/fixture.h"

static void empty_file_gives_the_defaults(void **state)
{
    (void)state;
    struct cluster_spec cluster = good_cluster("# nothing\n");
    assert_string_equal(cluster.name, "traind");
    assert_int_equal(cluster.node_timeout_ms, 30000);
    assert_int_equal(cluster.output_limit, 1 << 30);
    assert_contains(cluster_error("output_limit: 63K"), "from 64K");
}

static void node_names_expand_and_are_unique_and_safe(void **state)
{
    (void)state;
    struct cluster_spec cluster = good_cluster("nodes:\n- name: gpu[01-12,15]\n- r[1-2]n[1-2]");
    assert_int_equal(cluster.node_count, 17);
    assert_string_equal(cluster.nodes[0].name, "gpu01");
    assert_string_equal(cluster.nodes[12].name, "gpu15");
    assert_string_equal(cluster.nodes[16].name, "r2n2");
    assert_int_equal(cluster.nodes[16].max_workers, 256);
    assert_contains(cluster_error("nodes:\n- n[1-2]\n- n2"), "line 2 and line 3");
    assert_contains(cluster_error("nodes:\n- ../n"), "nodes.name is '../n'");
    assert_contains(cluster_error("nodes:\n- n[2-1]"), "rising");
    assert_contains(cluster_error("nodes:\n- n[1-999999999]"), "limit of 16384");
}

static void topology_gives_links_and_gpus(void **state)
{
    (void)state;
    const char *text =
        "nodes: [{name: a, simulate: {gpus: 1}}, {name: b, simulate: {topology: t}}]";
    save("t", "\t\033[4mGPU0\tGPU1\tGPU2\tNIC0\033[0m\r\nGPU0\t X \tNV2\tSYS\tPIX\r\n"
              "GPU1  NV2  X  PXB  SYS\r\nGPU2\tSYS\tPXB\t X \tSYS\r\n\r\nLegend:\r\n");
    struct simulated_spec node = good_cluster(text).nodes[1].simulate;
    assert_int_equal(node.gpus, 3);
    assert_int_equal(node.links.items[1], LINK_NVLINK + 1);
    assert_int_equal(node.links.items[7], LINK_PXB);
    assert_contains(cluster_error("nodes: [{name: b, simulate: {gpus: 4, topology: t}}]"),
                    "has 3 GPUs");
    save("t", "GPU0 GPU1\nGPU0 X NV1\n");
    assert_contains(cluster_error(text), "row of GPU1 is missing");
}

static void listen_takes_a_host_and_a_port(void **state)
{
    (void)state;
    struct address address;
    assert_int_equal(address_split(good_cluster("listen: '[::1]:7000'").listen, &address, &err), 0);
    assert_string_equal(address.host, "::1");
    assert_int_equal(address.port, 7000);
    assert_contains(cluster_error("listen: head1"),
                    "c.yaml:1: listen: the address 'head1' has no port");
    assert_contains(cluster_error("listen: [::1]:7000"), "quote");
}

static void validate_tells_the_kinds_apart(void **state)
{
    (void)state;
    enum config_kind kind;
    save("a.yaml", "node_timeout: 5s");
    assert_int_equal(config_validate("a.yaml", &kind, &err), 0);
    assert_int_equal(kind, CONFIG_CLUSTER);
    save("a.yaml", "time_limit: 5s");
    assert_true(config_validate("a.yaml", &kind, &err) < 0);
    assert_contains(err.message, "a.yaml: the job has no command");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(empty_file_gives_the_defaults),
        cmocka_unit_test(node_names_expand_and_are_unique_and_safe),
        cmocka_unit_test(topology_gives_links_and_gpus),
        cmocka_unit_test(listen_takes_a_host_and_a_port),
        cmocka_unit_test(validate_tells_the_kinds_apart),
    };
    return cmocka_run_group_tests(tests, enter_directory, leave_directory);
}
