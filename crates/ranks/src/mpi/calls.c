// MPI's constants and handles are macros and opaque types, which only a C compiler can read. Each function
// returns MPI's error code, where 0 is success. A request is passed as MPI's integer form of it.

#include <mpi.h>
#include <stdint.h>

int ettin_mpi_start(int *rank, int *ranks) {
    int provided, code = MPI_Init_thread(0, 0, MPI_THREAD_FUNNELED, &provided);
    if (code) return code;
    if (provided < MPI_THREAD_FUNNELED) return MPI_ERR_OTHER;
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    MPI_Comm_rank(MPI_COMM_WORLD, rank);
    return MPI_Comm_size(MPI_COMM_WORLD, ranks);
}

int ettin_mpi_finish(void) { return MPI_Finalize(); }

int ettin_mpi_send(const uint32_t *words, int len, int rank, int tag, int *request) {
    MPI_Request own;
    int code = MPI_Isend(words, len, MPI_UINT32_T, rank, tag, MPI_COMM_WORLD, &own);
    if (!code) *request = MPI_Request_c2f(own);
    return code;
}

// Sets `len` to that of a message that is waiting, or else to -1.
int ettin_mpi_probe(int rank, int tag, int *len) {
    MPI_Status status;
    int found, code = MPI_Iprobe(rank, tag, MPI_COMM_WORLD, &found, &status);
    *len = -1;
    return code || !found ? code : MPI_Get_count(&status, MPI_UINT32_T, len);
}

int ettin_mpi_receive(uint32_t *words, int len, int rank, int tag, int *request) {
    MPI_Request own;
    int code = MPI_Irecv(words, len, MPI_UINT32_T, rank, tag, MPI_COMM_WORLD, &own);
    if (!code) *request = MPI_Request_c2f(own);
    return code;
}

// A request that is done is freed.
int ettin_mpi_test(int request, int *is_done) {
    MPI_Request own = MPI_Request_f2c(request);
    return MPI_Test(&own, is_done, MPI_STATUS_IGNORE);
}
