// The tests' surroundings on Linux.
#include <stdio.h>
#include <stdlib.h>

#include "board.h"

void say(const char *text) { fputs(text, stdout); }

void halt(bool passed) { exit(!passed); }
