// For WASI: copies a file in upper case, and says what it sees of its surroundings.
#include <ctype.h>
#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

int main(int argc, char** argv) {
  if (argc == 2 && strcmp(argv[1], "spin") == 0) {
    for (volatile int turn = 0;; ++turn) {
    }
  }
  if (argc == 2 && strcmp(argv[1], "hoard") == 0) {
    for (char* volatile block; (block = malloc(1 << 20)) != NULL;) memset(block, 1, 1 << 20);
    return 9;
  }
  FILE* from = fopen(argv[1], "r");
  if (from == NULL) return printf("%s\n", strerror(errno)), 2;
  mkdir("made", 0777);
  FILE* to = fopen("made/draft", "w");
  for (int letter; (letter = fgetc(from)) != EOF;) fputc(toupper(letter), to);
  fclose(to);
  rename("made/draft", argv[2]);
  to = fopen(argv[2], "a");
  for (char line[64]; fgets(line, sizeof line, stdin) != NULL;) fputs(line, to);
  fclose(to);

  struct stat status;
  stat(argv[2], &status);
  printf("%d %s %lld %ld\n", argc, getenv("GREETING"), (long long)status.st_size, (long)(time(NULL) / 1000000000));
  DIR* here = opendir(".");
  for (struct dirent* entry; (entry = readdir(here)) != NULL;) printf("%s ", entry->d_name);
  usleep(1000);
  return 3;
}
