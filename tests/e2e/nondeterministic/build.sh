#!/bin/bash
# Builds a program, and prints one line for each result that differs from run to run.
set -e
cd "$(mktemp -d)"
echo 'const char* built = __DATE__ __TIME__ __TIMESTAMP__; int main(void) { return !built; }' >main.c
gcc -g -flto -c main.c
gcc -g -flto main.o -o main
ar rcU main.a main.o
sha256sum main.o main main.a | while read -r sum file; do echo "$file $sum"; done
