/* The commands, and what they share. */
#ifndef COMMANDS_COMMANDS_H
#define COMMANDS_COMMANDS_H

#include "common/common.h"

enum status {
    STATUS_OK = 0,
    STATUS_FAULT = 1,
    STATUS_USAGE = 2,
    STATUS_INCONCLUSIVE = 3,
};

int report_command(int argc, char **argv);
int dump_command(int argc, char **argv);

#endif
