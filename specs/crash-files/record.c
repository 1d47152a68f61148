/* Prints the name in a record, which is one digit for its length, then the name. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(void) {
    char input[64];
    size_t size = fread(input, 1, sizeof input, stdin);
    if (size == 0) return 2;
    char *record = memcpy(malloc(size), input, size);
    size_t length = (unsigned char)(record[0] - '0');
    if (length >= size) {
        fputs("the record is cut short\n", stderr);
        return 2;
    }
    for (size_t at = 1; at <= length; at++) putchar(record[at]);
    free(record);
    return 0;
}
