// Arm's MPS2 AN386 board, with no C library. Its serial port is the link to the gateway. It has no
// flash to write and no random generator, so the debugger's (semihosting) files stand in for those.
#include "board.h"

#define REGISTER(address) (*(volatile uint32_t *)(address))
#define COPROCESSOR_ACCESS REGISTER(0xe000ed88)
#define UART_DATA REGISTER(0x40004000)
#define UART_STATE REGISTER(0x40004004)
#define UART_CONTROL REGISTER(0x40004008)
#define UART_DIVIDER REGISTER(0x40004010)
#define COUNTER_100_HZ REGISTER(0x40028014)
#define COUNTER_25_MHZ REGISTER(0x40028018)

enum { SYS_OPEN = 1, SYS_CLOSE, SYS_WRITE0 = 4, SYS_WRITE, SYS_READ, SYS_EXIT = 0x18 };

extern uint8_t bss_start[], bss_end[];
int main(void);

static int debugger(int operation, const void *argument) {
    register int r0 __asm__("r0") = operation;
    register const void *r1 __asm__("r1") = argument;
    __asm__ volatile("bkpt 0xab" : "+r"(r0) : "r"(r1) : "memory");
    return r0;
}

static bool transfer(const char *path, uintptr_t mode, int operation, uintptr_t at, size_t len) {
    int file = debugger(SYS_OPEN, (uintptr_t[]){(uintptr_t)path, mode, strlen(path)});
    if (file < 0) {
        return false;
    }
    CHECK(debugger(operation, (uintptr_t[]){(uintptr_t)file, at, len}) == 0);
    return debugger(SYS_CLOSE, &file) == 0;
}

bool board_load(const char *path, uint8_t *bytes, size_t len) {
    return transfer(path, 1, SYS_READ, (uintptr_t)bytes, len);
}

void board_store(const char *path, const uint8_t *bytes, size_t len) {
    CHECK(transfer(path, 5, SYS_WRITE, (uintptr_t)bytes, len));
}

void say(const char *text) { debugger(SYS_WRITE0, text); }

void halt(bool passed) {
    for (;;) {
        debugger(SYS_EXIT, (void *)(passed ? 0x20026 : 0x20023));
    }
}

uint32_t board_millis(void) { return 10 * COUNTER_100_HZ; }

uint32_t board_cycles(void) { return COUNTER_25_MHZ; }

void board_send(uint8_t byte) {
    while (UART_STATE & 1) {
    }
    UART_DATA = byte;
}

uint8_t board_receive(void) {
    while (!(UART_STATE & 2)) {
    }
    return (uint8_t)UART_DATA;
}

void reset(void) {
    COPROCESSOR_ACCESS |= 0xf << 20;
    __asm__ volatile("dsb; isb");
    memset(bss_start, 0, (size_t)(bss_end - bss_start));
    UART_DIVIDER = 16;
    UART_CONTROL = 3;
    // QEMU looks for input only when this register is read.
    (void)UART_DATA;
    halt(main() == 0);
}

static void fault(void) { say("the processor faulted\n"), halt(false); }

__attribute__((section(".vectors"), used)) static void (*const vectors[])(void) = {
    reset, fault, fault, fault, fault, fault,
};
