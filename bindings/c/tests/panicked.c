// For builds with suites beside Ascon, whose libraries have checks that the compiler cannot remove.
#include "board.h"

void sealmq_panicked(void) { say("the library panicked\n"), halt(false); }
