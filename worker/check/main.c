/* main.c - traind-check: test, stage by stage, that this machine can train. */
#include "common/cleanup.h"
#include "config/config.h"
#include "config/quantity.h"
#include "proto/environment.h"
#include "worker/check/check.h"
#include "worker/check/report.h"
#include "worker/include/traind.h"

#include <err.h>
#include <fcntl.h>
#include <getopt.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

enum {
    EXIT_USAGE = 2,
    MIN_BYTES = 1 << 10,
    DEFAULT_BYTES = 64 << 20,
    MAX_BYTES = 1 << 30
};

static const char usage[] =
    "usage: traind-check [--json] [--timeout T] [--size S]\n"
    "\n"
    "Test that this machine can train. Exits 1 if what it has does not work.\n"
    "\n"
    "  --json        print the report as JSON\n"
    "  --timeout T   how long one step may take (default 60s)\n"
    "  --size S      bytes in each measured transfer (default 64M)\n"
    "\n"
    "`trainctl check` tests a whole pool, by means of:\n"
    "  --job         be a job's one worker on this node, and print findings as lines\n"
    "  --read        make the report from such lines on standard input\n";

struct request {
    bool json, read;
};

static void read_size(const char *text, struct check *check)
{
    int64_t bytes;
    if (!size_parse(text, &bytes) || bytes < MIN_BYTES || bytes > MAX_BYTES)
        errx(EXIT_USAGE, "--size is '%s'; use a size from 1K to 1G", text);
    check->bytes = (size_t)bytes / sizeof(uint32_t) * sizeof(uint32_t);
}

static void read_timeout(const char *text, struct check *check)
{
    struct error err;
    if (duration_parse(text, &check->timeout_ms, &err) < 0 || check->timeout_ms < 1000 ||
        check->timeout_ms > CHECK_MAX_TIMEOUT_S * 1000)
        errx(EXIT_USAGE, "--timeout is '%s'; use a time from 1s to 24h", text);
}

static struct request read_arguments(int argc, char **argv, struct check *check)
{
    static const struct option options[] = {
        {"json", no_argument, NULL, 'j'},
        {"timeout", required_argument, NULL, 't'},
        {"size", required_argument, NULL, 's'},
        {"job", no_argument, NULL, 'w'},
        {"read", no_argument, NULL, 'r'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    struct request request = {0};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        request.json |= option == 'j';
        request.read |= option == 'r';
        check->in_job |= option == 'w';
        if (option == 't')
            read_timeout(optarg, check);
        if (option == 's')
            read_size(optarg, check);
        if (option == 'h')
            exit(fputs(usage, stdout) < 0);
        if (option == '?')
            errx(EXIT_USAGE, "see traind-check --help");
    }
    if (optind < argc)
        errx(EXIT_USAGE, "'%s' is not an option; see traind-check --help", argv[optind]);
    return request;
}

static void run_stages(const struct check *check)
{
    int working = 0;
    if (check->in_job) {
        nodes_listen(check);
        check_system(check);
    }
    bool passed = check_driver(check);
    passed &= check_gpus(check, &working);
    if (working == 0)
        check_cpu(check);
    check_nodes(check, passed && working > 0);
}

int main(int argc, char **argv)
{
    static char host[HOST_NAME_MAX + 1];
    struct check check = {.timeout_ms = CHECK_DEFAULT_TIMEOUT_S * 1000,
                          .bytes = DEFAULT_BYTES,
                          .place = {.size = sizeof check.place, .world_size = 1}};
    struct request request = read_arguments(argc, argv, &check);
    if (request.read)
        return report_print(STDIN_FILENO, request.json) ? EXIT_SUCCESS : EXIT_FAILURE;

    /* A caller that ignores this signal would leave us no child to wait for. */
    signal(SIGCHLD, SIG_DFL);
    gethostname(host, sizeof host - 1);
    check.node = getenv(ENV_NODE) ? getenv(ENV_NODE) : host;
    check.findings_fd = check.in_job ? dup(STDOUT_FILENO) : memfd_create("findings", 0);
    check.machine = mmap(NULL, sizeof *check.machine, PROT_READ | PROT_WRITE,
                         MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (check.findings_fd < 0 || check.machine == MAP_FAILED ||
        fcntl(check.findings_fd, F_SETFL, O_APPEND) < 0)
        err(EXIT_FAILURE, "cannot start");
    if (check.in_job && traind_resolve(NULL, &check.place) < 0)
        errx(EXIT_USAGE, "%s", traind_last_error());

    run_stages(&check);
    /* A worker that exits with a failure would have the pool stop the other nodes' tests. */
    if (check.in_job)
        return EXIT_SUCCESS;
    lseek(check.findings_fd, 0, SEEK_SET);
    return report_print(check.findings_fd, request.json) ? EXIT_SUCCESS : EXIT_FAILURE;
}
