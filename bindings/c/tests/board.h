// What the tests need of whatever runs them: board.c on a Cortex-M4, and host.c on Linux.
#ifndef BOARD_H
#define BOARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include <sealmq.h>

void say(const char *text);
_Noreturn void halt(bool passed);

// Only on the Cortex-M4.
uint32_t board_millis(void);
uint32_t board_cycles(void);
void board_send(uint8_t byte);
uint8_t board_receive(void);
bool board_load(const char *path, uint8_t *bytes, size_t len);
void board_store(const char *path, const uint8_t *bytes, size_t len);

int memcmp(const void *a, const void *b, size_t len);
void *memcpy(void *to, const void *from, size_t len);
void *memset(void *to, int byte, size_t len);
size_t strlen(const char *text);

static inline void say_number(uint32_t value) {
    char digits[12] = {0}, *first = digits + 11;
    do {
        *--first = (char)('0' + value % 10);
    } while (value /= 10);
    say(first);
}

static inline void report(const char *name, uint32_t value) {
    say(name), say(" "), say_number(value), say("\n");
}

static inline void check(bool holds, const char *text, uint32_t line) {
    if (!holds) {
        say(text), report(": failed at line", line), halt(false);
    }
}

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call) check((call) == SEALMQ_OK, #call, __LINE__)

#endif
