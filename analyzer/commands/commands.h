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
int run_command(int argc, char **argv);
int collect_command(int argc, char **argv);
int doctor_command(int argc, char **argv);

/* Exits with STATUS_USAGE. */
_Noreturn void refuse_usage(const char *format, ...) G_GNUC_PRINTF(1, 2);

/* Exits if getopt found -h, or an option that it has complained of. */
void answer_help(int option, const char *usage);

/* The one that was installed with this program. NULL, with the reason on stderr, if it is gone. */
char *find_shim(void);

/* For LD_PRELOAD: the shim's path, or a link that lasts until it is forgotten. */
char *name_for_loader(const char *shim);
void forget_name_for_loader(void);

#endif
