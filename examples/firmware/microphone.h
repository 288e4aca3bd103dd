#ifndef MICROPHONE_H
#define MICROPHONE_H

#include <stdbool.h>
#include <stdint.h>

/* Wait for the next sample, at DIGITS_SAMPLE_RATE. Returns false if there will be no more. */
bool microphone_read(int16_t *sample);

#endif
