# A script that runs before the link. It writes a linker script, OUTPUT, which gives each symbol of upstream's
# version script, SYMBOLS, a second name under each of VERSIONS.

file(READ "${SYMBOLS}" script)
string(REGEX MATCHALL "[ \t]Ort[A-Za-z0-9_]+" symbols "${script}")
if(NOT symbols)
  message(FATAL_ERROR "error: ${SYMBOLS} names none of the C API.")
endif()
list(TRANSFORM symbols STRIP)
string(REPLACE "," ";" versions "${VERSIONS}")
set(text "")
foreach(version IN LISTS versions)
  string(APPEND text "VERSION { VERS_${version} {}; }\n")
  foreach(symbol IN LISTS symbols)
    string(APPEND text "\"${symbol}@VERS_${version}\" = ${symbol};\n")
  endforeach()
endforeach()
file(WRITE "${OUTPUT}" "${text}")
