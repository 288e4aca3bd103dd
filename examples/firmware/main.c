/* Print each digit that is spoken, with its time. */

#include <inttypes.h>
#include <stdio.h>

#include "digits.h"
#include "microphone.h"

static const char *const words[] = DIGITS_CLASS_NAMES;
static digits_stream stream;

int main(void)
{
    int16_t sample;
    for (uint64_t heard = 1; microphone_read(&sample); heard++) {
        const int word = digits_stream_push(&stream, sample);
        if (word >= 0) {
            const uint64_t spoken = heard > DIGITS_STREAM_DELAY ? heard - DIGITS_STREAM_DELAY : 0;
            const uint32_t tenths = (uint32_t)(10 * spoken / DIGITS_SAMPLE_RATE);
            printf("%3" PRIu32 ".%" PRIu32 " s  %s\n", tenths / 10, tenths % 10, words[word]);
        }
    }
    return 0;
}
