/* MPI's communicators and waits, for Open MPI and for MPICH and the libraries that share its ABI.
 * Handles travel as words: they are pointers in the first, and ints in the second. */
#ifndef NW_MPI_H
#define NW_MPI_H

#include "base/base.h"

typedef uintptr_t nw_mpi_word;

void nw_mpi_after_fork(void);

/* `site` is the caller of MPI_Init, whose library is the one that is watched. */
void nw_mpi_init_begin(const void *site);
void nw_mpi_init_end(int result);
void nw_mpi_finalize_begin(void);
void nw_mpi_finalize_end(void);

/* Each of these three is followed by nw_mpi_end(), unless an exception passes instead. */
void nw_mpi_collective_begin(nw_mpi_word comm, struct nw_args args);
void nw_mpi_transfer_begin(nw_mpi_word comm, uint16_t call, int peer, bool sends);
void nw_mpi_wait_begin(uint16_t call, int count, const void *requests);
void nw_mpi_end(void);

/* For a collective on the communicator of this thread's last one. On any other communicator the
 * first does nothing, and returns NULL. */
struct nw_comm *nw_mpi_short_path_begin(nw_mpi_word comm, struct nw_args args);
void nw_mpi_short_path_end(struct nw_comm *entry);

void nw_mpi_polls(void);

/* These take the address at which MPI has put a handle. */
void nw_mpi_posted(nw_mpi_word comm, const void *request, int peer, bool sends);
void nw_mpi_comm_made(nw_mpi_word parent, uint16_t call, const void *comm);
void nw_mpi_comm_ends(const void *comm);

#endif
