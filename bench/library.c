/* Calls into an exported library in a loop, so that library.py times no interpreter. */
#include <tvmkern.h>

/* Null taps keep the channel's; others are set again before every block. */
int stream(tvmkern_channel *channel, const int16_t *const *in, int16_t *const *out, size_t n,
           const float *taps, int n_taps, int repeats)
{
    int code = TVMKERN_OK;
    while (repeats-- > 0 && code == TVMKERN_OK) {
        if (taps)
            code = tvmkern_channel_set_taps(channel, taps, NULL, n_taps);
        if (code == TVMKERN_OK)
            code = tvmkern_channel_process(channel, in, out, n);
    }
    return code;
}
