#include "daemon/head/options.h"

#include "common/text.h"

#include <getopt.h>
#include <limits.h>
#include <stdio.h>

static const char usage[] =
    "Usage: traind head --state DIR [OPTION...]\n"
    "\n"
    "Keep a pool's queue, and place its jobs.\n"
    "\n"
    "  --state DIR      Where the store and the logs are kept\n"
    "  --config FILE    The cluster file; SIGHUP reads it again\n"
    "  --socket PATH    The socket for local clients and agents (default: DIR/socket)\n"
    "  --personal       Serve only this user, who may stop the pool with `trainctl down`\n"
    "  --reload         Check the cluster file, then have the running head read it\n"
    "  --ready-fd N     Write \"ready\" or the failure to this descriptor\n"
    "  --lifeline-fd N  Cancel all jobs and stop the pool when this pipe closes\n"
    "  --help           Show this text\n";

static bool take_descriptor(int *descriptor)
{
    int64_t number;

    if (!text_to_integer(optarg, 0, INT_MAX, &number))
        return false;
    *descriptor = (int)number;
    return true;
}

int head_options_parse(int argc, char **argv, struct head_options *options)
{
    static const struct option known[] = {
        {"state", required_argument, NULL, 's'},
        {"config", required_argument, NULL, 'c'},
        {"socket", required_argument, NULL, 'k'},
        {"personal", no_argument, NULL, 'p'},
        {"reload", no_argument, NULL, 'r'},
        {"ready-fd", required_argument, NULL, 'f'},
        {"lifeline-fd", required_argument, NULL, 'l'},
        {"help", no_argument, NULL, 'h'},
        {0},
    };
    bool good = true;

    *options = (struct head_options){.ready_fd = -1, .lifeline_fd = -1};
    for (int letter; good && (letter = getopt_long(argc, argv, "h", known, NULL)) != -1;) {
        switch (letter) {
        case 's':
            options->state = optarg;
            break;
        case 'c':
            options->config = optarg;
            break;
        case 'k':
            options->socket = optarg;
            break;
        case 'p':
            options->personal = true;
            break;
        case 'r':
            options->reload = true;
            break;
        case 'f':
            good = take_descriptor(&options->ready_fd);
            break;
        case 'l':
            good = take_descriptor(&options->lifeline_fd);
            break;
        case 'h':
            return fputs(usage, stdout) < 0;
        default:
            good = false;
        }
    }
    if (good && options->state && optind == argc)
        return -1;
    fputs(usage, stderr);
    return 2;
}
