/* wirecost's `llm-step` on MPI's collectives: a scatter, then an all-gather and a reduce-scatter
 * of f32 sums around both the attention and the MLP of each layer.
 *
 * Usage: mpirun llm_step_mpi VECTOR_BYTES LAYERS SECONDS CPU,CPU,...
 */
#define _GNU_SOURCE
#include <err.h>
#include <mpi.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Open MPI connects on first use, and the time of these steps says how many fit the window. */
enum { WARM_UP_STEPS = 10 };

struct model {
    int layers, block_elements;
    float *vector, *block;
};

static void pin(char *cpu_list, int rank) {
    char *cpu = strtok(cpu_list, ",");
    while (cpu && rank-- > 0) cpu = strtok(NULL, ",");
    if (!cpu) errx(2, "there are fewer CPUs than ranks");
    cpu_set_t cpus;
    CPU_ZERO(&cpus);
    CPU_SET(atoi(cpu), &cpus);
    if (sched_setaffinity(0, sizeof cpus, &cpus) < 0) err(1, "pin to CPU %s", cpu);
}

static void step(const struct model *m) {
    int count = m->block_elements;
    MPI_Scatter(m->vector, count, MPI_FLOAT, m->block, count, MPI_FLOAT, 0, MPI_COMM_WORLD);
    for (int half = 0; half < 2 * m->layers; half++) {
        MPI_Allgather(m->block, count, MPI_FLOAT, m->vector, count, MPI_FLOAT, MPI_COMM_WORLD);
        MPI_Reduce_scatter_block(m->vector, m->block, count, MPI_FLOAT, MPI_SUM, MPI_COMM_WORLD);
    }
}

static double seconds_per_step(const struct model *model, int steps) {
    MPI_Barrier(MPI_COMM_WORLD);
    double began_s = MPI_Wtime();
    for (int done = 0; done < steps; done++) step(model);
    return (MPI_Wtime() - began_s) / steps;
}

int main(int argc, char **argv) {
    if (argc != 5) errx(2, "usage: llm_step_mpi VECTOR_BYTES LAYERS SECONDS CPU,CPU,...");
    int rank, ranks;
    MPI_Init(NULL, NULL);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    pin(argv[4], rank);

    int block_elements = atoi(argv[1]) / sizeof(float) / ranks;
    struct model model = {
        .layers = atoi(argv[2]),
        .block_elements = block_elements,
        .vector = calloc(block_elements * ranks, sizeof(float)),
        .block = calloc(block_elements, sizeof(float)),
    };
    if (!model.vector || !model.block) err(1, "allocate the vector");

    step(&model);
    int steps = 1 + atoi(argv[3]) / seconds_per_step(&model, WARM_UP_STEPS);
    MPI_Bcast(&steps, 1, MPI_INT, 0, MPI_COMM_WORLD);
    double step_s = seconds_per_step(&model, steps);
    if (rank == 0) printf("step_us=%f\n", step_s * 1e6);
    MPI_Finalize();
    return 0;
}
