/* Repeat Intel IPP's FIR without the interpreter. peers.py finds the functions at run time. */
#include <stdint.h>

typedef int (*fir)(const void *x, void *y, int n, void *spec, const void *in, void *out, void *buffer);
typedef int (*widen)(const int16_t *x, float *y, int n);
typedef int (*narrow)(const float *x, int16_t *y, int n, int rounding, int scale);

enum { ROUND_TO_NEAREST = 1 };

void repeat_16sc(long count, fir filter, const void *x, void *y, long n, void *spec, void *history,
                 void *next, void *buffer) {
    while (count--) filter(x, y, (int)n, spec, history, next, buffer);
}

void repeat_32fc(long count, fir filter, const void *x, void *y, long n, void *spec, void *history,
                 void *next, void *buffer, widen to_float, narrow to_int, float *in, float *out) {
    while (count--) {
        to_float(x, in, 2 * (int)n);
        filter(in, out, (int)n, spec, history, next, buffer);
        to_int(out, y, 2 * (int)n, ROUND_TO_NEAREST, 0);
    }
}
