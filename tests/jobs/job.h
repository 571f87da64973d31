/* A rank that does what its arguments say, on the simulator or on a GPU:
 *
 *     job "init" "allreduce count=1024 repeat=3" "sync" "destroy"
 *
 * RANK and WORLD_SIZE say who it is, and JOB_DIR is where ranks leave files for each other. */
#ifndef JOB_H
#define JOB_H

#include "gpu_api.h"

#pragma GCC visibility push(hidden)

/* A step returns an NCCL or CUDA result, which must be the step's `expect` (0 by default). */
struct step {
    const char *name;
    int (*run)(void);
};

extern const struct step nccl_steps[];
extern const struct step gpu_steps[];
extern int job_rank;
extern int job_size;

/* The current step's name and key=value options. */
const char *step_name(void);
bool has_option(const char *key);
const char *text_option(const char *key, const char *fallback);
double number_option(const char *key, double fallback);
int int_option(const char *key, int fallback);

/* A place for a handle, by its kind and the name in the option `key`. */
void **named(const char *kind, const char *key);
void **named_as(const char *kind, const char *own_name);

void publish(const char *name, const void *data, size_t size);
void await(const char *name, void *data, size_t size);
void must(int result, const char *what);

struct gpu {
    nw_context context;
    void *send;
    void *recv;
};

/* Makes the step's `device` current, and starts it the first time. */
struct gpu *use_gpu(void);
nw_stream step_stream(void);

#pragma GCC visibility pop

int main(int argc, char **argv);

#endif
