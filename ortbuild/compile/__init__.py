"""Drive CMake and Ninja, with unity batches, precompiled headers and a compiler cache.

Upstream's CMake project configures. We read its compile commands (units), group the files that have the same
flags into batches (members, batches), and write a Ninja file in which those take the place of its objects
(graph). CMake's own rules still generate sources, archive and link.

- Only C++ files of one project share a batch. Objective-C++ files, and those that `tuning.toml` lists as
  slow, are compiled alone. Its unused sources are compiled only if the link fails without them.
- A batch can change what a file means with no error, so files are scanned first (scan). The scan does not see
  names that macros paste together, `using namespace` in a source file, or an overload that only another
  file's headers bring in. Those nearly always fail to compile.
- When a batch fails, its first faulty file is compiled alone. If that fails too, the error is real. Otherwise
  the batch is split (splits).
- In MinSizeRel each CMake target has a goal: `speed`, `loops` or `size` (tuning, optimization). No rule names
  a kernel or a file, so a fork's own get the same treatment.
- Commands hold only relative paths, so ccache gives hits in any folder. Where compilers write absolute ones,
  the builds for one target take turns in one work folder (workspace).
- Providers and `static` reuse the objects of the default build. `minimal`, `simd`, `threads`, `jsep` and the
  kind of exceptions each change nearly every object.
"""
