// The part of jni.h that depends on the target. A JDK has only the one for its own platform.
#pragma once

#include <stdint.h>

#ifdef _WIN32
#define JNIEXPORT __declspec(dllexport)
#define JNIIMPORT __declspec(dllimport)
#define JNICALL __stdcall
#else
#define JNIEXPORT __attribute__((visibility("default")))
#define JNIIMPORT JNIEXPORT
#define JNICALL
#endif

typedef int8_t jbyte;
typedef int32_t jint;
typedef int64_t jlong;
