/* Check the library against sums in double, on whatever CPU runs this, and print the ISA.
 *
 * Every buffer touches an unreadable page. Every call runs under an unusual rounding mode with a
 * flag raised, which must neither change nor matter. Two threads run the cases side by side.
 *
 * With EVERY_KERNEL, one thread runs cases that reach the whole library, and prints their kernels.
 * With ONLY_VNNI too, it leaves out those that VNNI does not change.
 */
#define _GNU_SOURCE
#include <complex.h>
#include <fenv.h>
#include <math.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <tvmkern.h>

enum { MOST = 8, LENGTH = 1500, MOST_TAPS = 64 };

static const struct trial {
    int rx, tx, taps, reach; /* a reach of 0 is dense */
    const char *method;
} TRIALS[] = {
    {1, 1, 1, 0, "direct"},   {1, 1, 16, 0, "direct"}, {2, 2, 2, 0, "direct"},
    {4, 4, 8, 0, "direct"},   {8, 8, 1, 0, "auto"},    {4, 2, 5, 700, "direct"},
    {3, 5, 3, 90, "direct"},  {2, 3, 4, 30, "auto"},   {5, 1, 7, 0, "direct"},
    {2, 2, 60, 0, "fft"},     {3, 2, 9, 200, "fft"},   {1, 1, 33, 0, "fft"},
};
static const size_t BLOCKS[] = {1, 0, 7, 96, 211, 1024, 161}; /* LENGTH in all */

#define REQUIRE(claim)                                                                       \
    do {                                                                                     \
        if (!(claim)) {                                                                      \
            fprintf(stderr, "line %d, %dx%d with %d taps, %s: not %s\n", __LINE__, trial->rx, \
                    trial->tx, trial->taps, trial->method, #claim);                          \
            exit(1);                                                                         \
        }                                                                                    \
    } while (0)

/* The modes that <fenv.h> does not show too, such as flushing to zero. */
static unsigned long float_state(void)
{
#if defined(__x86_64__)
    return __builtin_ia32_stmxcsr();
#elif defined(__aarch64__)
    unsigned long control, status;
    __asm__ volatile("mrs %0, fpcr; mrs %1, fpsr" : "=r"(control), "=r"(status));
    return control << 32 | status;
#else
    return (unsigned long)fegetround() << 16 | (unsigned long)fetestexcept(FE_ALL_EXCEPT);
#endif
}

#define CALL(call)                            \
    do {                                      \
        feclearexcept(FE_ALL_EXCEPT);         \
        feraiseexcept(FE_DIVBYZERO);          \
        fesetround(FE_UPWARD);                \
        unsigned long before = float_state(); \
        REQUIRE((call) == TVMKERN_OK);        \
        REQUIRE(float_state() == before);     \
        fesetround(FE_TONEAREST);             \
    } while (0)

enum { ROOM = 65536 }; /* a whole number of pages of any size */

static char *fenced(void)
{
    char *all = mmap(NULL, 3 * ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (all == MAP_FAILED || mprotect(all + ROOM, ROOM, PROT_READ | PROT_WRITE) != 0)
        abort();
    return all + ROOM;
}

static double uniform(unsigned *seed)
{
    return 2.0 * rand_r(seed) / RAND_MAX - 1;
}

struct bench {
    char *rooms[2][MOST];
    double complex x[MOST][LENGTH];
    float complex taps[MOST * MOST * MOST_TAPS];
    int32_t delays[MOST_TAPS];
};

static double complex exact(const struct trial *trial, const struct bench *b, int r, size_t n)
{
    double complex sum = 0;
    for (int t = 0; t < trial->tx; t++)
        for (int k = 0; k < trial->taps; k++)
            if ((size_t)b->delays[k] <= n)
                sum += b->taps[(r * trial->tx + t) * trial->taps + k] * b->x[t][n - b->delays[k]];
    return sum;
}

/* The noise is too weak to matter, but sends the sums through the kernels that add it. Large taps,
 * on a signal as much smaller, take four products; with noise too, the general kernel. Fixed taps are
 * made so coarse that they need no rounding, and their results must be exact. */
enum twist { PLAIN, NOISE, LARGE_TAPS, BOTH, FIXED };

static const char *check(const struct trial *trial, struct bench *b, bool floats, enum twist twist)
{
    double gain = twist & LARGE_TAPS ? 1024 : 1, level = 32767 / gain;
    unsigned seed = 1;
    for (int t = 0; t < trial->tx; t++)
        for (int n = 0; n < LENGTH; n++)
            b->x[t][n] = CMPLX(rint(level * uniform(&seed)), rint(level * uniform(&seed)));
    /* The split form's error is largest when the low bytes are all 0, or all 255. */
    for (int t = 0; t < trial->tx && gain == 1; t++)
        for (int i = 2 * 400; i < 2 * 800; i++) {
            double *part = (double *)b->x[t] + i;
            *part = floor(*part / 256) * 256 + (i < 2 * 600 ? 0 : 255);
        }
    int reach = trial->reach ? trial->reach : trial->taps - 1;
    tvmkern_channel *channel;
    REQUIRE(tvmkern_channel_create_with(&channel, trial->rx, trial->tx, trial->taps, reach, NULL,
                                        trial->method) == TVMKERN_OK);
    CALL(tvmkern_channel_set_noise(channel, twist & NOISE ? 1e-3f : 0, 1));
    CALL(tvmkern_channel_set_arithmetic(channel, twist == FIXED ? "fixed" : "auto"));

    size_t done = 0, word = floats ? 8 : 4;
    for (size_t block = 0; block < sizeof BLOCKS / sizeof *BLOCKS; done += BLOCKS[block++]) {
        size_t n = BLOCKS[block];
        for (int k = 0; k < trial->taps; k++)
            b->delays[k] = trial->reach ? rand_r(&seed) % (reach + 1) : k;
        for (int i = 0; i < trial->rx * trial->tx * trial->taps; i++) /* some sums saturate */
            b->taps[i] =
                gain * CMPLX(uniform(&seed), uniform(&seed)) / sqrt(trial->tx * trial->taps);
        for (int i = 0; twist == FIXED && i < 2 * trial->rx * trial->tx * trial->taps; i++)
            ((float *)b->taps)[i] = (2 * floorf(((float *)b->taps)[i] * 256) + 1) / 512;
        CALL(tvmkern_channel_set_taps(channel, (float *)b->taps, b->delays, trial->taps));

        void *in[MOST], *out[MOST];
        for (int i = 0; i < MOST; i++) {
            size_t offset = (i + block) % 2 ? 0 : ROOM - n * word;
            in[i] = b->rooms[0][i] + offset;
            out[i] = block % 3 == 1 ? in[i] : b->rooms[1][i] + offset;
        }
        for (int t = 0; t < trial->tx; t++)
            for (size_t i = 0; i < 2 * n; i++) {
                double value = ((double *)&b->x[t][done])[i];
                if (floats)
                    ((float *)in[t])[i] = (float)value;
                else
                    ((int16_t *)in[t])[i] = (int16_t)value;
            }
        CALL(floats ? tvmkern_channel_process_cf32(channel, (void *)in, (void *)out, n)
                    : tvmkern_channel_process(channel, (void *)in, (void *)out, n));
        REQUIRE(trial->method[0] != 'f' || strstr(tvmkern_channel_kernel(channel), "fft"));
#ifdef EVERY_KERNEL
        puts(tvmkern_channel_kernel(channel));
#endif

        for (int r = 0; r < trial->rx; r++)
            for (size_t i = 0; i < n; i++) {
                double complex sum = exact(trial, b, r, done + i);
                double parts[2] = {creal(sum), cimag(sum)};
                for (int c = 0; c < 2; c++)
                    if (floats)
                        REQUIRE(fabs(((float *)out[r])[2 * i + c] - parts[c]) <= 1e-5 * 32768);
                    else if (twist == FIXED)
                        REQUIRE(((int16_t *)out[r])[2 * i + c] ==
                                fmin(fmax(floor(parts[c] + 0.5), -32768), 32767));
                    else
                        REQUIRE(fabs(((int16_t *)out[r])[2 * i + c] -
                                     fmin(fmax(parts[c], -32768), 32767)) <= 1);
            }
    }
    const char *isa = tvmkern_channel_isa(channel);
    tvmkern_channel_destroy(channel);
    return isa;
}

static void check_ties_and_saturation(void)
{
    static const struct {
        float tap;
        int16_t in[4], out[4];
    } cases[] = {
        {0.5f, {1, 3, 5, -1}, {0, 2, 2, 0}},
        {1e6f, {32767, -32768, 1, 0}, {32767, -32768, 32767, 0}},
        {-1, {-32768, 32767, 0, 1}, {32767, -32767, 0, -1}},
    };
    const struct trial *trial = &TRIALS[0];
    tvmkern_channel *channel;
    REQUIRE(tvmkern_channel_create_with(&channel, 1, 1, 1, 0, NULL, "direct") == TVMKERN_OK);
    for (size_t i = 0; i < sizeof cases / sizeof *cases; i++) {
        int16_t out[4];
        CALL(tvmkern_channel_set_taps(channel, ((float[]){cases[i].tap, 0}), NULL, 1));
        const int16_t *in = cases[i].in;
        CALL(tvmkern_channel_process(channel, &in, &(int16_t *){out}, 2));
        REQUIRE(memcmp(out, cases[i].out, sizeof out) == 0);
    }
    tvmkern_channel_destroy(channel);
}

static void *check_all(void *floats)
{
    struct bench *b = malloc(sizeof *b);
    for (int i = 0; i < 2 * MOST; i++)
        b->rooms[i % 2][i / 2] = fenced();
    const char *isa = NULL;
#ifdef EVERY_KERNEL
    for (enum twist twist = PLAIN; twist <= FIXED && !floats; twist += FIXED) {
        for (int side = 1; side <= MOST; side *= 2)
            isa = check(&(struct trial){side, side, 1, 0, "direct"}, b, floats, twist);
        check(&(struct trial){1, 1, 2, 0, "direct"}, b, floats, twist);
        for (int rx = 1; rx <= 4; rx++) {
            check(&(struct trial){rx, 3, 3, 300, "direct"}, b, floats, twist);
            check(&(struct trial){rx, 1, 2, 5000, "direct"}, b, floats, twist);
        }
    }
#endif
#if defined ONLY_VNNI
    for (int rx = 1; rx <= 4; rx++)
        check(&(struct trial){rx, 2, 19, 90, "direct"}, b, floats, PLAIN);
#elif defined EVERY_KERNEL
    for (int side = 1; side <= MOST; side *= 2)
        for (int taps = 1; taps <= 16; taps *= 2)
            isa = check(&(struct trial){side, side, taps, 0, "direct"}, b, floats, PLAIN);
    for (int rx = 1; rx <= 4; rx++) {
        for (enum twist twist = PLAIN; twist <= BOTH; twist++) {
            check(&(struct trial){rx, 1, 2, 900, "direct"}, b, floats, twist);
            check(&(struct trial){rx, 2, 3, 1200, "direct"}, b, floats, twist);
        }
        for (enum twist twist = PLAIN; twist <= NOISE; twist++) {
            check(&(struct trial){rx, 1, 2, 60, "direct"}, b, floats, twist);
            check(&(struct trial){rx, 1 + rx % 2, 9, 5 << 2 * rx, "fft"}, b, floats, twist);
        }
    }
#else
    for (size_t i = 0; i < sizeof TRIALS / sizeof *TRIALS; i++)
        for (enum twist twist = PLAIN; twist <= NOISE; twist++)
            isa = check(&TRIALS[i], b, floats, twist);
    for (size_t i = 0; i < sizeof TRIALS / sizeof *TRIALS && !floats; i++)
        if (TRIALS[i].method[0] != 'f')
            check(&TRIALS[i], b, floats, FIXED);
#endif
    free(b);
    return (void *)isa;
}

int main(void)
{
    check_ties_and_saturation();
#ifdef EVERY_KERNEL
#ifndef ONLY_VNNI
    check_all("floats");
#endif
    const char *isa = check_all(NULL);
#else
    pthread_t other;
    if (pthread_create(&other, NULL, check_all, "floats") != 0)
        abort();
    const char *isa = check_all(NULL);
    pthread_join(other, NULL);
#endif
    puts(isa);
    return 0;
}
