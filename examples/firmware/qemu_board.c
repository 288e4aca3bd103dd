/* QEMU's Cortex-M4 board. Its microphone is a file on the host, which semihosting reads. */

#include <stdio.h>
#include <stdlib.h>

#include "microphone.h"

bool microphone_read(int16_t *sample)
{
    static FILE *samples;
    if (!samples && !(samples = fopen("samples.raw", "rb"))) {
        perror("samples.raw");
        exit(EXIT_FAILURE);
    }
    return fread(sample, sizeof *sample, 1, samples) == 1;
}

void _start(void); /* the C library's, which clears memory and calls main */

static void reset(void)
{
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* switch the FPU on */
    __asm__ volatile("dsb\nisb");
    _start();
}

__attribute__((used, section(".vectors"))) static const struct {
    uint32_t stack_top;
    void (*handlers[3])(void);
} vectors = {0x20400000, {reset, abort, abort}};
