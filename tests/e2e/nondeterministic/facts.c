// Prints one line for each thing that differs from run to run. It is linked statically.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/auxv.h>
#include <sys/random.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

int main(void) {
  uint64_t word = 0;
  if (getrandom(&word, sizeof word, 0) != sizeof word) return 1;
  printf("getrandom %lx\n", word);
  printf("at_random %lx\n", *(uint64_t*)getauxval(AT_RANDOM));
  struct timespec fine;
  struct timeval coarse;
  clock_gettime(CLOCK_REALTIME, &fine);
  gettimeofday(&coarse, NULL);
  printf("time %ld.%09ld %ld %ld %ld\n", fine.tv_sec, fine.tv_nsec, coarse.tv_usec, time(NULL), clock());
  printf("address %p %p %p\n", (void*)&word, malloc(1), malloc(1 << 24));
  return 0;
}
