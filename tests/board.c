/* All that a bare Cortex-M or RISC-V board in QEMU needs round main: start, print and exit. */

#include <stdint.h>

enum { WRITE_CHARACTER = 0x03, EXIT = 0x20, FINISHED = 0x20026, FAULT_STATUS = 99 };

int main(void);

static void semihost(uint32_t operation, const void *argument)
{
#ifdef __riscv
    register uint32_t first __asm__("a0") = operation;
    register const void *second __asm__("a1") = argument;
    __asm__ volatile(".balign 16\n.option push\n.option norvc\n"
                     "slli zero, zero, 31\nebreak\nsrai zero, zero, 7\n.option pop"
                     : "+r"(first) : "r"(second) : "memory");
#else
    register uint32_t first __asm__("r0") = operation;
    register const void *second __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xAB" : "+r"(first) : "r"(second) : "memory");
#endif
}

int putchar(int character)
{
    semihost(WRITE_CHARACTER, &character);
    return character;
}

static void finish(int status)
{
    const uint32_t reason[] = {FINISHED, (uint32_t)status};
    semihost(EXIT, reason);
}

__attribute__((used, aligned(4))) static void fault(void) { finish(FAULT_STATUS); }

#ifdef __riscv

__attribute__((used)) static void start(void) { finish(main()); }

__asm__(".section .start, \"ax\"\n.option arch, +zicsr\n"
        "la sp, stack_top\n"
        "la t0, fault\ncsrw mtvec, t0\n"
#ifdef __riscv_flen
        "li t0, 0x2000\ncsrs mstatus, t0\n" /* switch the FPU on */
#endif
        "tail start\n.text");

#else

static void start(void)
{
#ifdef __ARM_FP
    *(volatile uint32_t *)0xE000ED88 |= 0xF << 20; /* switch the FPU on */
#endif
    *(volatile uint32_t *)0xE000ED14 |= 8; /* fault on unaligned access */
    __asm__ volatile("dsb\nisb");
    finish(main());
}

extern char stack_top[];
__attribute__((used, section(".start"))) static const struct {
    void *stack;
    void (*handlers[3])(void);
} vectors = {stack_top, {start, fault, fault}};

#endif
