/* replay.h - `traind replay`: run a trace of jobs through the pool's own scheduler. */
#pragma once

/* Gets the arguments from its own name on, and gives the exit status. */
int replay_main(int argc, char **argv);
