/* Forks two ranks, which sum a vector and swap their numbers. */
#include <interlock/interlock.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static void check(interlockResult_t result) {
  if (result == interlockSuccess) return;
  fprintf(stderr, "%s: %s\n", interlockGetErrorString(result), interlockGetLastError());
  exit(1);
}

int main(void) {
  interlockUniqueId id;
  check(interlockGetLocalUniqueId(&id));
  const pid_t child = fork();
  if (child < 0) return 1;
  const int rank = child == 0;

  interlockComm_t comm;
  check(interlockCommInitRank(&comm, 2, id, rank));
  float values[3] = {1, 2, rank};
  check(interlockAllReduce(values, values, 3, interlockFloat, interlockSum, comm));

  int other = -1;
  check(interlockGroupStart());
  check(interlockSend(&rank, 1, interlockInt, 1 - rank, comm));
  check(interlockRecv(&other, 1, interlockInt, 1 - rank, comm));
  check(interlockGroupEnd());
  check(interlockCommDestroy(comm));

  printf("rank %d: sums %g %g %g, heard from rank %d\n", rank, values[0], values[1], values[2], other);
  int status = 0;
  if (child > 0) waitpid(child, &status, 0);
  return status != 0;
}
