// Loads a library of another architecture or system, under an emulator, and calls it on request.
// A request is three 64-bit numbers (kind, address, size) and that many bytes. A reply is a number, a size
// and that many bytes. The other side is ProbeFfi, in ffi.py.
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { OPEN, SYMBOL, CALL, PUT, WRITE, READ, TEXT, FREE, THREADS };
typedef uint64_t word;
typedef word (*function)(word, word, word, word, word, word, word, word);

struct thread;
static void* run_thread(void* thread);

#ifdef _WIN32
#include <fcntl.h>
#include <io.h>
#include <windows.h>

typedef HANDLE native_thread;

static DWORD WINAPI thread_entry(void* thread) { return run_thread(thread) != NULL; }
static void start(native_thread* made, void* thread) { *made = CreateThread(NULL, 0, thread_entry, thread, 0, NULL); }
static void finish(native_thread thread) { WaitForSingleObject(thread, INFINITE); }
static void* find(void* library, const char* name) { return (void*)GetProcAddress(library, name); }

static void* load(const void* path, const char** error) {
  static char message[64];
  void* library = LoadLibraryExW(path, NULL, LOAD_WITH_ALTERED_SEARCH_PATH);
  snprintf(message, sizeof message, "LoadLibrary gave error %lu", GetLastError());
  *error = message;
  return library;
}

static FILE* take_output(void) {
  _setmode(0, _O_BINARY);
  _setmode(1, _O_BINARY);
  FILE* output = _fdopen(_dup(1), "wb");
  _dup2(2, 1);
  return output;
}
#else
#include <dlfcn.h>
#include <pthread.h>
#include <unistd.h>

typedef pthread_t native_thread;

static void start(native_thread* made, void* thread) { pthread_create(made, NULL, run_thread, thread); }
static void finish(native_thread thread) { pthread_join(thread, NULL); }
static void* find(void* library, const char* name) { return dlsym(library, name); }

static void* load(const void* path, const char** error) {
  void* library = dlopen(path, RTLD_NOW);
  *error = library ? "" : dlerror();
  return library;
}

static FILE* take_output(void) {
  FILE* output = fdopen(dup(1), "wb");
  dup2(2, 1);
  return output;
}
#endif

struct thread {
  native_thread native;
  void (*work)(void*);
  void* argument;
};

static word started, joined;

static void* run_thread(void* opaque) {
  struct thread* thread = opaque;
  thread->work(thread->argument);
  return NULL;
}

static void* create_thread(void* options, void (*work)(void*), void* argument) {
  struct thread* thread = calloc(1, sizeof *thread);
  (void)options;
  thread->work = work;
  thread->argument = argument;
  start(&thread->native, thread);
  started++;
  return thread;
}

static void join_thread(struct thread* thread) {
  finish(thread->native);
  free(thread);
  joined++;
}

int main(void) {
  // Whatever the library prints must not land among the replies.
  FILE* output = take_output();
  void* library = NULL;
  word request[3];
  while (fread(request, sizeof request, 1, stdin) == 1) {
    void* address = (void*)request[1];
    // The room to spare ends a text, and stands for the arguments that a call does not have.
    word* given = calloc(1, request[2] + 8 * sizeof(word));
    if (!given || fread(given, 1, request[2], stdin) != request[2]) return 1;
    word reply[2] = {0, 0}, threads[4] = {(word)create_thread, (word)join_thread, started, started - joined};
    const char* bytes = "";
    switch (request[0]) {
      case OPEN:
        reply[0] = (word)(library = load(given, &bytes));
        reply[1] = strlen(bytes);
        break;
      case SYMBOL:
        reply[0] = (word)find(library, (const char*)given);
        break;
      case CALL:
        reply[0] = ((function)address)(given[0], given[1], given[2], given[3], given[4], given[5], given[6], given[7]);
        break;
      case PUT:
        reply[0] = (word)given;
        given = NULL;
        break;
      case WRITE:
        memcpy(address, given, request[2]);
        break;
      case READ:
      case TEXT:
        bytes = address;
        reply[1] = request[0] == READ ? given[0] : strlen(bytes);
        break;
      case FREE:
        free(address);
        break;
      case THREADS:
        bytes = (const char*)threads;
        reply[1] = sizeof threads;
        break;
    }
    fwrite(reply, sizeof reply, 1, output);
    fwrite(bytes, 1, reply[1], output);
    fflush(output);
    free(given);
  }
  return 0;
}
